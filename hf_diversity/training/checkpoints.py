"""A run's checkpoints and its final model. The layout is `Trainer`'s, so the recipe and the sweep resume each other.

A checkpoint is written under a temporary name and then renamed. Only after that is the one before it removed.
"""

import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model
from transformers import TrainerState

from hf_diversity.runs import PARTIAL, Run
from hf_diversity.training.options import RecipeLaunch

PREFIX = "checkpoint-"


def last_step(run: Run) -> int:
    """The step from which the run goes on: that of its newest checkpoint, or 0."""
    steps = (path.name.removeprefix(PREFIX) for path in run.path.glob(f"{PREFIX}*"))
    return max((int(step) for step in steps if step.isdigit()), default=0)


def folder(run: Run, step: int) -> Path:
    return run.path / f"{PREFIX}{step}"


def save(run: Run, step: int, model: Any, tokenizer: Any, optimizer: dict[str, Any], scheduler: dict[str, Any]) -> None:
    partial = run.path / f"checkpoint{PARTIAL}"
    shutil.rmtree(partial, ignore_errors=True)
    _save_model(partial, model, tokenizer)
    torch.save(optimizer, partial / "optimizer.pt")
    torch.save(scheduler, partial / "scheduler.pt")
    state = TrainerState(
        global_step=step, train_batch_size=run.config["batch_size"], logging_steps=RecipeLaunch().logging_steps
    )
    state.save_to_json(partial / "trainer_state.json")
    _remove_checkpoints(run, keep=partial.rename(folder(run, step)))


def load(run: Run, step: int, model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Fill `model`, and return the states of the optimiser and the scheduler."""
    load_model(model, folder(run, step) / "model.safetensors")
    optimizer, scheduler = (torch.load(folder(run, step) / f"{name}.pt", "cpu") for name in ("optimizer", "scheduler"))
    return optimizer, scheduler


def finish(run: Run, step: int, model: Any, tokenizer: Any) -> None:
    """A finished run is itself a model folder, and needs no checkpoint."""
    _save_model(run.path, model, tokenizer)
    run.end("finished", step)
    _remove_checkpoints(run)


def _save_model(path: Path, model: Any, tokenizer: Any) -> None:
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)


def _remove_checkpoints(run: Run, keep: Path | None = None) -> None:
    for path in [*run.path.glob(f"{PREFIX}*"), *run.path.glob(f"checkpoint{PARTIAL}")]:
        if path != keep:
            shutil.rmtree(path)
