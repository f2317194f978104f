"""The settings of a run. A `RunConfig` holds all that decides the result; `Launch` holds how it is carried out."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from hf_diversity.core.options import Options
from hf_diversity.models.options import ModelOptions
from hf_diversity.ssdm.options import WorldOptions


class RunConfig(Options):
    TASK_CLASS: ClassVar[str] = ""  # a small model's `Task`; such runs are trained by `trainer` or in stacks
    TRAINER: ClassVar[str] = "hf_diversity.training.trainer"  # the module that trains a run without a TASK_CLASS
    PRESET: ClassVar[str] = ""  # where a run of this task starts from when it names no preset
    NAMED_BY: ClassVar[tuple[str, ...]]  # the options that every run folder's name shows
    STACKS_OVER: ClassVar[tuple[str, ...]] = ()  # the options that change neither a tensor's shape nor the optimiser

    seed: int = Field(0, ge=0)
    """Seed of the data and the initial weights."""
    max_steps: int = Field(3_000, ge=1, le=10**8)
    """Optimiser steps."""
    batch_size: int = Field(64, ge=1, le=65_536)
    """Rows in a step, over all processes."""
    optim: Annotated[
        Literal["adamw", "muon", "sgd"],
        BeforeValidator(lambda name: str(name).lower().removesuffix("_fused").removesuffix("_torch")),
    ] = "adamw"
    """The optimiser: adamw; muon on the blocks' matrices, with AdamW on the rest; or sgd, without momentum."""
    learning_rate: float = Field(3e-3, gt=0)
    """AdamW's learning rate."""
    lr_scheduler_type: Literal["constant", "linear", "cosine"] = "constant"
    """How the rate falls after the warm-up."""
    warmup_steps: int = Field(0, ge=0)
    """Steps over which the rate rises from 0."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's decay, on the weights of linear layers."""
    adam_beta1: float = Field(0.9, ge=0, lt=1)
    """Decay of AdamW's mean gradient."""
    adam_beta2: float = Field(0.999, ge=0, lt=1)
    """Decay of AdamW's mean squared gradient."""
    max_grad_norm: float = Field(0.0, ge=0)
    """Clip the gradient's norm to this; 0 is no clipping."""
    num_evals: int = Field(24, ge=1, le=10_000)
    """Evaluations, at log-spaced steps that end with the last."""

    @property
    def stack_key(self) -> tuple[object, ...]:
        """Runs with equal keys can be trained as one stack."""
        return tuple(
            value
            for name, value in self
            if name not in ("seed", "initializer_range", "init_from", "init_parts", *self.STACKS_OVER)
        )


class ExamOptions(WorldOptions):
    test_size: int = Field(256, ge=1, le=1_000_000)
    """Prompts scored in each test split."""
    greedy: bool = False
    """Complete the prompts greedily, not by sampling at temperature 1."""


class SSDMRun(RunConfig, ModelOptions, ExamOptions):
    TASK_CLASS = "hf_diversity.training.ssdm_task:SSDMTask"
    PRESET = "quick"
    NAMED_BY = ("structure", "div", "seed")
    STACKS_OVER = tuple(WorldOptions.model_fields.keys() - {"num_facts", "num_generic", "seq_len"})

    task: Literal["ssdm"] = "ssdm"
    """What is trained on what."""


class Launch(Options):
    output_dir: Path | None = None
    """Where the results go. Default: a folder under runs/ that is named after the settings."""
    save_steps: int | None = Field(None, ge=1)
    """Steps between checkpoints. Default: a fifth of the run."""
    use_cpu: bool = False
    """Train on the CPU even if there is a GPU."""
    fast: bool = True
    """Use the fast kernels. false runs transformers' own operations, in float32."""
    disable_tqdm: bool = False
    """Show no progress bar."""

    def steps_between_saves(self, config: RunConfig) -> int:
        return self.save_steps or max(100, config.max_steps // 5)


class RecipeLaunch(Launch):
    report_to: str = "none"
    """Trackers for Trainer, such as tensorboard or wandb, with commas between."""
    run_name: str | None = None
    """The run's name in those trackers."""
    logging_steps: int = Field(100, ge=1)
    """Steps between logs of the training loss."""


class SweepLaunch(Launch):
    shard: str | None = None
    """i/n trains share i of n, counted from 0, for job arrays. Default: this process's share under accelerate."""
    stack_size: int | None = Field(None, ge=1)
    """The most runs that are trained as one stack. Default: 1 on a CPU; on a GPU 128, or fewer if memory needs it."""
    num_workers: int | None = Field(None, ge=1)
    """Processes that train runs side by side on a CPU. Default: one per core, as far as memory allows."""
