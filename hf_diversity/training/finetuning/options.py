"""The settings of a fine-tuning run, with one class for each source of problems. Nothing here imports torch."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.core.options import FILLED_IN, InputError
from hf_diversity.training.finetuning import problems
from hf_diversity.training.finetuning.problems import TEST, TRAIN, Columns, Splits
from hf_diversity.training.options import RunConfig
from hf_diversity.word_problems.options import GSM8KOptions

FULL_TUNING_RATE = 2e-5


class FinetuneRun(RunConfig):
    TRAINER = "hf_diversity.training.finetuning.trainer"
    PRESET = "finetune"

    model_name_or_path: str = Field("HuggingFaceTB/SmolLM2-135M", min_length=1)
    """The causal language model to tune: a Hub id or a folder."""
    use_peft: bool = True
    """Train a LoRA adapter. false tunes every weight, by default at a rate of 2e-5."""
    lora_r: int = Field(16, ge=1, le=4_096)
    """The adapter's rank."""
    lora_alpha: int = Field(32, ge=1)
    """The adapter's output is scaled by lora_alpha / lora_r."""
    lora_target_modules: str = "all-linear"
    """The layers that are adapted, such as q_proj,v_proj."""
    num_train_epochs: float | None = Field(3, gt=0, le=10_000, exclude=True)
    """Passes over the training rows. It sets max_steps, unless that is given."""
    max_steps: int = Field(FILLED_IN, ge=1, le=10**8)
    """Optimiser steps."""
    batch_size: int = Field(16, ge=1, le=65_536)
    """Rows in a step, over all processes. A step that does not fit in memory is cut into several passes."""
    learning_rate: float = Field(2e-4, gt=0)
    """AdamW's learning rate."""
    lr_scheduler_type: Literal["constant", "linear", "cosine"] = "linear"
    """How the rate falls after the warm-up."""
    max_grad_norm: float = Field(1.0, ge=0)
    """Clip the gradient's norm to this; 0 is no clipping."""
    num_evals: int = Field(1, ge=1, le=10_000)
    """Evaluations after the one at step 0, at log-spaced steps that end with the last."""
    max_length: int | None = Field(None, ge=2)
    """The most tokens in a row: prompt, completion and end token. Default: the model's context."""
    long_rows: Literal["refuse", "skip"] = "refuse"
    """What to do if a row is longer: refuse the run, or skip the row and say so. No row is ever cut."""
    max_new_tokens: int | None = Field(None, ge=1)
    """The most tokens generated for a problem. Default: a quarter more than the longest test completion, plus 16."""

    def splits(self) -> Splits:
        """`train`, and the splits that are scored."""
        raise NotImplementedError

    @property
    def num_train_rows(self) -> int:
        return len(self.splits()[TRAIN])

    @classmethod
    def fit_preset(cls, preset: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """A preset names a model and its circuits. With other problems, only the model's part applies."""
        is_own = preset["task"] == cls.model_fields["task"].default
        kept = {name: value for name, value in preset.items() if is_own or name in FinetuneRun.model_fields}
        if str(options.get("use_peft")).lower() in ("false", "no", "off", "0"):
            kept.pop("learning_rate", None)  # an adapter's rate would ruin the weights
        return kept

    @model_validator(mode="before")
    @classmethod
    def _paths_as_text(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: str(value) if isinstance(value, Path) else value for name, value in given.items()}

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        if not self.max_steps:
            self.settle(max_steps=math.ceil((self.num_train_epochs or 1) * self.num_train_rows / self.batch_size))
        if not self.use_peft and "learning_rate" not in self.model_fields_set:
            self.settle(learning_rate=FULL_TUNING_RATE)
        self.settle(num_train_epochs=None)
        return self


class CircuitsFinetune(FinetuneRun, CircuitOptions):
    NAMED_BY = ("num_structures", "num_realizations", "seed")

    task: Literal["circuits"] = "circuits"
    """What a pretrained model is tuned on: circuits, gsm8k, or table, which --dataset implies."""

    def splits(self) -> Splits:
        from hf_diversity.circuits.splits import circuit_splits

        options = CircuitOptions.take(self.model_dump())
        return {
            name: problems.problems_of(table.to_pylist(), Columns(answer="completion"), name)
            for name, table in circuit_splits(options).items()
        }

    @property
    def num_train_rows(self) -> int:
        return self.budget

    @classmethod
    def fit_preset(cls, preset: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """Two of the three counts fix the third, so the preset's give way to the user's, its budget last."""
        counts = ("budget", "num_realizations", "num_structures")
        spare = [name for name in counts if name in preset and name not in options]
        dropped = spare[max(0, 2 - sum(name in options for name in counts)) :]
        return {name: value for name, value in super().fit_preset(preset, options).items() if name not in dropped}


class GSM8KFinetune(FinetuneRun, GSM8KOptions):
    NAMED_BY = ("arm", "budget", "seed")

    task: Literal["gsm8k"] = "gsm8k"
    """What a pretrained model is tuned on."""
    test_size: int | None = Field(None, ge=1)
    """The most problems that are scored in a test split."""
    data_digest: str = ""
    """Filled in from the data, so that a changed file makes another run."""

    def splits(self) -> Splits:
        from hf_diversity.word_problems.arms import gsm8k_splits

        rows = gsm8k_splits(GSM8KOptions.take(self.model_dump()))
        rows[TEST] = rows[TEST][: self.test_size]
        return {name: problems.problems_of(each, Columns(), self.dataset) for name, each in rows.items()}

    @property
    def num_train_rows(self) -> int:
        return self.budget or super().num_train_rows

    @model_validator(mode="after")
    def _note_data(self) -> Self:
        from hf_diversity.word_problems.arms import digest_of_files

        self.settle(data_digest=digest_of_files(self))
        return self


class TableFinetune(FinetuneRun):
    NAMED_BY = ("dataset", "seed")

    task: Literal["table"] = "table"
    """What a pretrained model is tuned on."""
    dataset: str = ""
    """Your own problems: a JSONL, JSON, CSV or Parquet file, a folder of them, or a Hub id."""
    test_dataset: str | None = None
    """The problems to score on. Default: the dataset's test split, or else a tenth of its prompts, held out."""
    test_size: int | None = Field(None, ge=1)
    """The most problems that are scored in a test split."""
    prompt_column: str | None = None
    """Default: prompt, question, problem, instruction or input."""
    completion_column: str | None = None
    """Default: completion, solution, response, output, answer or target."""
    answer_column: str | None = None
    """What a generated completion is judged by. Default: answer, or else the completion."""
    data_digest: str = ""
    """Filled in from the data, so that a changed file makes another run."""

    def splits(self) -> Splits:
        if not self.dataset:
            raise InputError("task='table' needs a dataset; give a file or a Hub id as --dataset")
        columns = Columns(self.prompt_column, self.completion_column, self.answer_column)
        train = problems.read_problems(self.dataset, TRAIN, columns)
        if self.test_dataset or problems.has_split(self.dataset, TEST):
            test = problems.read_problems(self.test_dataset or self.dataset, TEST, columns)
            return {TRAIN: train, TEST: test[: self.test_size]}
        return problems.hold_out(train, self.test_size, self.dataset)

    @model_validator(mode="after")
    def _note_data(self) -> Self:
        self.settle(data_digest=problems.digest_of(self.splits().values()))
        return self


FINETUNE_TASKS: dict[str, type[FinetuneRun]] = {
    "circuits": CircuitsFinetune,
    "gsm8k": GSM8KFinetune,
    "table": TableFinetune,
}


def implied_task(options: Mapping[str, Any], preset_task: str) -> str:
    """The task of a run that names none: a dataset or a pretrained model says that it is fine-tuning."""
    if "dataset" in options:
        return "table"
    if "model_name_or_path" in options and preset_task not in FINETUNE_TASKS:
        return "circuits"
    return preset_task
