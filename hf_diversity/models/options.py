"""The settings of a model that is trained from scratch."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import InputError, Options, unknown

PARTS = ("embeddings", "attention", "mlp", "head")
MAX_WEIGHTS = 2 * 10**9


def _read_parts(given: Any) -> str:
    """One spelling for each set of parts, as text, so that it can be a table's column and a sweep's axis."""
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given or "")
    names = set(re.findall(r"[^\s,+]+", text.lower())) - {"none"}
    for name in names - {*PARTS, "all"}:
        raise unknown("part", name, PARTS)
    chosen = [part for part in PARTS if part in names or "all" in names]
    return "all" if len(chosen) == len(PARTS) else ",".join(chosen) or "none"


Parts = Annotated[str, BeforeValidator(_read_parts)]


class ModelOptions(Options):
    num_layers: int = Field(4, ge=1, le=96)
    """Transformer blocks."""
    num_heads: int = Field(4, ge=1)
    """Attention heads in each block."""
    hidden_size: int = Field(32, ge=2, le=8_192)
    """Width of the residual stream."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on embeddings, attention weights and residual branches."""
    initializer_range: float = Field(0.02, gt=0, le=10)
    """Standard deviation of the initial weights."""
    init_from: Path | None = None
    """A finished run, or any folder with a model of this shape, whose weights start this one."""
    init_parts: Parts = "all"
    """What to take from init_from, with commas between: embeddings, attention, mlp, head. The rest starts fresh."""
    freeze: Parts = "none"
    """The parts that are not trained, with commas between."""

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.hidden_size % self.num_heads:
            raise InputError(
                f"hidden_size={self.hidden_size} cannot be shared by num_heads={self.num_heads}; use a multiple of it"
            )
        if (size := 12 * self.num_layers * self.hidden_size**2) > MAX_WEIGHTS:
            raise InputError(
                f"num_layers={self.num_layers} and hidden_size={self.hidden_size} make {size:,} weights, and the limit "
                f"for a model from scratch is {MAX_WEIGHTS:,}; lower either"
            )
        if self.freeze == "all":
            raise InputError("freeze names every part, so nothing would be trained; leave one out")
        if self.init_from:
            self.settle(init_from=self.init_from.expanduser().resolve())
        elif self.init_parts != "all":
            raise InputError(f"init_parts={self.init_parts} has no model to take them from; give init_from too")
        return self


class DecoderOptions(ModelOptions):
    positions: Literal["absolute", "relative"] = "absolute"
    """absolute is the stock GPT-2; relative is the model that the authors of Stats or Facts trained."""
