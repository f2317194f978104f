"""How a model is trained. `TrainingOptions` decide the result; a `Launch` says how the work is carried out."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hf_diversity.core.options import FILLED_IN, InputError, Options


class TrainingOptions(Options):
    seed: int = Field(0, ge=0)
    """Seed of the initial weights and of dropout, and by default of the data."""
    data_seed: int | None = Field(None, ge=0)
    """Seed of the data and of its order. Default: that of the init_from run, or else seed."""
    max_steps: int = Field(3_000, ge=1, le=10**8)
    """Optimiser steps."""
    num_train_epochs: float | None = Field(None, gt=0, le=10_000, exclude=True)
    """Passes over the training rows. It sets max_steps, unless that is given."""
    batch_size: int = Field(64, ge=1, le=65_536)
    """Rows in a step, over all processes and passes."""
    optim: Annotated[
        Literal["adamw", "muon", "sgd"],
        BeforeValidator(lambda name: str(name).lower().removesuffix("_fused").removesuffix("_torch")),
    ] = "adamw"
    """The optimiser: adamw; muon on the blocks' matrices, with AdamW on the rest; or sgd, without momentum."""
    learning_rate: float = Field(3e-3, gt=0)
    """The optimiser's learning rate."""
    lr_scheduler_type: Literal["constant", "linear", "cosine"] = "constant"
    """How the learning rate falls after the warm-up."""
    warmup_steps: int = Field(0, ge=0)
    """Steps over which the learning rate rises from 0."""
    weight_decay: float = Field(0.0, ge=0)
    """Decay of the weights of linear layers."""
    adam_beta1: float = Field(0.9, ge=0, lt=1)
    """Decay of the mean gradient."""
    adam_beta2: float = Field(0.999, ge=0, lt=1)
    """Decay of AdamW's mean squared gradient."""
    max_grad_norm: float = Field(0.0, ge=0)
    """Clip the gradient's norm to this; 0 is no clipping."""
    num_evals: int = Field(24, ge=1, le=10_000)
    """Evaluations, at log-spaced steps that end with the last. A pretrained model is also scored at step 0."""

    @property
    def can_go_on(self) -> bool:
        """Whether a longer run takes the same first steps."""
        return self.lr_scheduler_type == "constant"


class TuningOptions(TrainingOptions):
    """The same options, with the defaults for a pretrained model."""

    max_steps: int = Field(FILLED_IN, ge=1, le=10**8)
    num_train_epochs: float | None = Field(3, gt=0, le=10_000, exclude=True)
    batch_size: int = Field(16, ge=1, le=65_536)
    learning_rate: float = Field(2e-4, gt=0)
    lr_scheduler_type: Literal["constant", "linear", "cosine"] = "linear"
    max_grad_norm: float = Field(1.0, ge=0)
    num_evals: int = Field(1, ge=1, le=10_000)


class Launch(Options):
    output_dir: Path | None = None
    """Where the results go. Default: a folder under runs/ that is named after the settings."""
    use_cpu: bool = False
    """Use the CPU even if there is a GPU."""
    fast: bool = True
    """Use the fast paths. false runs transformers' own operations, by default in float32."""
    bf16: bool | None = None
    """Compute in bfloat16, with logits in float32. Default: true for the fast paths on a GPU that has it."""
    trust_remote_code: bool = False
    """Run the code that a pretrained model brings."""
    disable_tqdm: bool = False
    """Show no progress bar."""


class Float16Launch(Launch):
    fp16: bool = False
    """Compute in float16, for a GPU without bfloat16."""

    @model_validator(mode="after")
    def _check_precision(self) -> Self:
        if self.fp16 and self.bf16:
            raise InputError("bf16 and fp16 are both set; give one")
        return self


class TrainingLaunch(Launch):
    save_steps: int | None = Field(None, ge=1)
    """Steps between checkpoints. Default: a fifth of the run."""
    report_to: str = "none"
    """Trackers, such as tensorboard or wandb, with commas between."""


class RecipeLaunch(TrainingLaunch, Float16Launch):
    run_name: str | None = None
    """The run's name in the trackers."""
    logging_steps: int = Field(100, ge=1)
    """Steps between logs of the training loss."""
    gradient_accumulation_steps: int | None = Field(None, ge=1)
    """Cut each step into this many passes. Default: as many as memory needs."""
    gradient_checkpointing: bool = False
    """Recompute activations, to save memory."""
    push_to_hub: bool = False
    """Upload the finished model, without its scores or completions."""
    hub_model_id: str | None = None
    """The repository for that. Default: the name of output_dir."""
    hub_private_repo: bool = True
    """Whether a new repository is private."""


class SweepLaunch(TrainingLaunch):
    shard: str | None = None
    """i/n trains share i of n, counted from 0, for job arrays. Default: this process's share under accelerate."""
    stack_size: int | None = Field(None, ge=1)
    """The most runs that are trained as one stack. Default: 1 on a CPU; on a GPU 128, or fewer if memory needs it."""
    num_workers: int | None = Field(None, ge=1)
    """Processes that train runs side by side on a CPU. Default: one per core, as far as memory allows."""
