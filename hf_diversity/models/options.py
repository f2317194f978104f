"""The settings of a model that is trained from scratch."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import InputError, Options, unknown
from hf_diversity.models.fields import OPTION_FIELDS, canonical_overrides, read_config_file

PARTS = ("embeddings", "attention", "mlp", "head")
MAX_WEIGHTS = 2 * 10**9
FACTORY = re.compile(r"[\w.]+:[\w.]+")


def _read_parts(given: Any) -> str:
    """One spelling for each set of parts, as text, so that it can be a table's column and a sweep's axis."""
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given or "")
    names = set(re.findall(r"[^\s,+]+", text.lower())) - {"none"}
    for name in names - {*PARTS, "all"}:
        raise unknown("part", name, PARTS)
    chosen = [part for part in PARTS if part in names or "all" in names]
    return "all" if len(chosen) == len(PARTS) else ",".join(chosen) or "none"


def _read_model_type(given: Any) -> str:
    """A type in lower case, a factory as it is, or a config file's absolute path."""
    text = str(given).strip()
    if FACTORY.fullmatch(text):
        return text
    if isinstance(given, str) and re.fullmatch(r"[\w-]*", text):
        return text.lower()
    path = Path(text).expanduser().resolve()
    return str(path / "config.json" if path.is_dir() else path)


Parts = Annotated[str, BeforeValidator(_read_parts)]


class ModelOptions(Options):
    model_type: Annotated[str, BeforeValidator(_read_model_type)] = "gpt2"
    """The architecture: a causal LM type of transformers such as llama or mamba, bert for the classifier, the path of
    a config file, or package.module:factory."""
    config_overrides: Annotated[str | None, BeforeValidator(canonical_overrides)] = None
    """Further fields of the model's config, or arguments of its factory: a=1,b=2, or a mapping in YAML."""
    positions: Literal["absolute", "relative"] = "absolute"
    """For gpt2: absolute is the stock model; relative is the one that the authors of Stats or Facts trained."""
    num_layers: int = Field(4, ge=1, le=96)
    """Transformer blocks."""
    num_heads: int = Field(4, ge=1)
    """Attention heads in each block."""
    hidden_size: int = Field(32, ge=2, le=8_192)
    """Width of the residual stream."""
    mlp_ratio: float = Field(4.0, gt=0, le=64)
    """Width of the MLP's hidden layer, as a multiple of hidden_size."""
    tie_word_embeddings: bool = False
    """The output layer shares the token embeddings, which helps a model to copy rare words from its prompt."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout wherever the architecture has it: in GPT-2 on embeddings, attention weights and residual branches."""
    initializer_range: float = Field(0.02, gt=0, le=10)
    """Standard deviation of the initial weights."""
    init_from: Path | None = None
    """A finished run, or any folder with a model of this shape, whose weights start this one."""
    init_parts: Parts = "all"
    """What to take from init_from, with commas between: embeddings, attention, mlp, head. The rest starts fresh."""
    freeze: Parts = "none"
    """The parts that are not trained, with commas between."""

    @property
    def config_file(self) -> Path | None:
        """The file that `model_type` names, if it names one."""
        return path if (path := Path(self.model_type)).is_absolute() else None

    @property
    def overrides(self) -> dict[str, Any]:
        return json.loads(self.config_overrides or "{}")

    @property
    def intermediate_size(self) -> int:
        return max(1, round(self.mlp_ratio * self.hidden_size))

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        in_file = read_config_file(self.config_file) if self.config_file and self.config_file.exists() else {}
        for option, names in OPTION_FIELDS.items():  # so that a run's record shows the sizes of its model
            for name in self.overrides.keys() & {*names}:
                raise InputError(f"config_overrides sets {name}, which has an option of its own; use {option}")
            for name in (name for name in names if name in in_file):
                if not isinstance(in_file[name], type(getattr(self, option)) | int) or in_file[name] <= 0:
                    raise InputError(f"{self.config_file} has {name}={in_file[name]!r}; use a positive number")
                self.settle(**{option: in_file[name]})
        if self.positions == "relative" and self.model_type != "gpt2":
            raise InputError(f"positions=relative is a form of GPT-2, not of {self.model_type}; add model_type=gpt2")
        if self.hidden_size % self.num_heads:
            raise InputError(
                f"hidden_size={self.hidden_size} cannot be shared by num_heads={self.num_heads}; use a multiple of it"
            )
        if (
            size := self.num_layers * self.hidden_size * (4 * self.hidden_size + 2 * self.intermediate_size)
        ) > MAX_WEIGHTS:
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
