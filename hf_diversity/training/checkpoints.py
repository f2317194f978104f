"""A run's checkpoints and its final model. The layout is `Trainer`'s, so the recipe and the sweep resume each other.

A checkpoint is written under a temporary name and then renamed. It lists the sizes of its files, so one that was cut
off later, by a power cut or a broken copy, is passed over for the one before it.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model
from transformers import TrainerState

from hf_diversity.core.files import PARTIAL, unwritable
from hf_diversity.core.runs import Run
from hf_diversity.training.options import RecipeLaunch

PREFIX, STAGING, SIZES = "checkpoint-", f"checkpoint{PARTIAL}", "sizes.json"


def last_step(run: Run) -> int:
    """The step from which the run goes on: that of its newest whole checkpoint, or 0."""
    return max((step for step in _steps(run) if _is_whole(folder(run, step))), default=0)


def folder(run: Run, step: int) -> Path:
    return run.path / f"{PREFIX}{step}"


def save(run: Run, step: int, model: Any, tokenizer: Any, optimizer: dict[str, Any], scheduler: dict[str, Any]) -> None:
    """The run then holds this checkpoint and the one before it."""
    _remove_checkpoints(run, keep=last_step(run))
    state = TrainerState(
        global_step=step, train_batch_size=run.config["batch_size"], logging_steps=RecipeLaunch().logging_steps
    )
    with _staged(run, model, tokenizer) as partial:
        torch.save(optimizer, partial / "optimizer.pt")
        torch.save(scheduler, partial / "scheduler.pt")
        state.save_to_json(partial / "trainer_state.json")
        (partial / SIZES).write_text(json.dumps({path.name: path.stat().st_size for path in partial.iterdir()}))
        partial.rename(folder(run, step))


def load(run: Run, step: int, model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Fill `model`, and return the states of the optimiser and the scheduler."""
    load_model(model, folder(run, step) / "model.safetensors")
    return load_states(folder(run, step))


def load_states(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    return torch.load(path / "optimizer.pt", "cpu"), torch.load(path / "scheduler.pt", "cpu")


def finish(run: Run, step: int, model: Any, tokenizer: Any) -> None:
    """A finished run is itself a model folder, and needs no checkpoint."""
    _remove_checkpoints(run, keep=last_step(run))
    with _staged(run, model, tokenizer) as partial:
        for path in list(partial.iterdir()):
            path.replace(run.path / path.name)
    run.end("finished", step)
    _remove_checkpoints(run)


@contextlib.contextmanager
def _staged(run: Run, model: Any, tokenizer: Any) -> Iterator[Path]:
    """A temporary folder that holds the model."""
    partial = run.path / STAGING
    try:
        model.save_pretrained(partial)
        tokenizer.save_pretrained(partial)
        yield partial
    except Exception as error:  # torch, safetensors and tokenizers each have their own class for a failed write
        raise unwritable(run.path, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _steps(run: Run) -> list[int]:
    names = (path.name.removeprefix(PREFIX) for path in run.path.glob(f"{PREFIX}*"))
    return [int(name) for name in names if name.isdecimal()]


def _is_whole(path: Path) -> bool:
    try:
        sizes = json.loads((path / SIZES).read_bytes())
        return all((path / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, ValueError):
        return False


def _remove_checkpoints(run: Run, keep: int = 0) -> None:
    shutil.rmtree(run.path / STAGING, ignore_errors=True)
    for step in set(_steps(run)) - {keep}:
        shutil.rmtree(folder(run, step))
