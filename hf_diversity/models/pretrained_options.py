"""The settings of a pretrained model. Nothing here imports torch."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import InputError, Options


class PretrainedOptions(Options):
    model_name_or_path: Annotated[
        str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)
    ] = Field("HuggingFaceTB/SmolLM2-135M", min_length=1)
    """The causal language model to tune: a Hub id or a folder."""
    model_revision: str | None = None
    """Its branch, tag or commit on the Hub."""
    load_in_4bit: bool = False
    """Hold its frozen weights in 4 bits (QLoRA), which needs the extra `4bit`."""
    use_peft: bool = True
    """Train a LoRA adapter. false tunes every weight, by default at a learning rate of 2e-5."""
    lora_r: int = Field(16, ge=1, le=4_096)
    """The adapter's rank."""
    lora_alpha: int = Field(32, ge=1)
    """The adapter's output is scaled by lora_alpha / lora_r."""
    lora_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the adapter's inputs. The model's own dropout is off."""
    lora_target_modules: str = "all-linear"
    """The layers that are adapted, such as q_proj,v_proj."""

    @model_validator(mode="after")
    def _check_adapter(self) -> Self:
        if not self.use_peft and (self.load_in_4bit or self.lora_dropout):
            raise InputError("load_in_4bit and lora_dropout are for an adapter; leave them out, or set use_peft=true")
        return self
