"""A run's checkpoints and its final model, in `Trainer`'s layout. The recipe and the sweep resume each other's.

A checkpoint is written under a temporary name and then renamed. It holds the sizes of its files and their digest, so
one that was damaged later is passed over for the one before it. A folder without that list is not ours, and is kept.
"""

import contextlib
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import TrainerState

from hf_diversity.core.digests import digest_of_files
from hf_diversity.core.files import PARTIAL, unwritable
from hf_diversity.core.runs import Run

PREFIX, STAGING = "checkpoint-", f"checkpoint{PARTIAL}"
SIZES, DIGEST, STATE, OPTIMIZER, SCHEDULER = (
    "sizes.json",
    "digest.txt",
    "trainer_state.json",
    "optimizer.pt",
    "scheduler.pt",
)


class Snapshot(NamedTuple):
    """One run after a step."""

    save_model: Callable[[Path], None]
    states: tuple[dict[str, Any], dict[str, Any]] | None
    """The optimiser's and the scheduler's, if the run may go on."""


def last_step(run: Run, limit: float = float("inf")) -> int:
    """The step of the run's newest whole checkpoint up to `limit`, or 0."""
    steps = sorted((step for step in _steps(run) if step <= limit), reverse=True)
    return next((step for step in steps if _is_whole(folder(run, step))), 0)


def folder(run: Run, step: int) -> Path:
    return run.path / f"{PREFIX}{step}"


def save(run: Run, step: int, snapshot: Snapshot, losses: list[float]) -> None:
    """The run then holds this checkpoint and the one before it. `losses` are those of the last few steps."""
    _remove_checkpoints(run, keep=last_step(run, step - 1))
    if folder(run, step).exists():
        print(f"{folder(run, step)} is not this run's, so step {step} is not saved.", file=sys.stderr)
        return
    with _staged(run, step, snapshot, losses) as partial:
        files = sorted(partial.iterdir())
        (partial / DIGEST).write_text(digest_of_files(files))
        (partial / SIZES).write_text(json.dumps({path.name: path.stat().st_size for path in files}))
        partial.rename(folder(run, step))


def finish(run: Run, step: int, snapshot: Snapshot, losses: list[float]) -> None:
    """A finished run is itself a model folder, and needs no checkpoint."""
    _remove_checkpoints(run, keep=last_step(run))
    with _staged(run, step, snapshot, losses) as partial:
        for path in list(partial.iterdir()):
            if path.name != "README.md" or not (run.path / path.name).exists():  # PEFT writes a model card
                path.replace(run.path / path.name)
    run.end("finished", step)
    _remove_checkpoints(run)


def load_states(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    return torch.load(path / OPTIMIZER, "cpu"), torch.load(path / SCHEDULER, "cpu")


def load_losses(path: Path) -> list[float]:
    history = TrainerState.load_from_json(path / STATE).log_history if (path / STATE).exists() else []
    return [entry["loss"] for entry in history]


@contextlib.contextmanager
def _staged(run: Run, step: int, snapshot: Snapshot, losses: list[float]) -> Iterator[Path]:
    partial = run.path / STAGING
    history = [{"loss": loss, "step": at} for at, loss in enumerate(losses, step + 1 - len(losses))]
    try:
        snapshot.save_model(partial)
        for name, state in zip((OPTIMIZER, SCHEDULER), snapshot.states or (), strict=False):
            torch.save(state, partial / name)
        TrainerState(global_step=step, log_history=history).save_to_json(partial / STATE)
        yield partial
    except Exception as error:  # torch, safetensors and tokenizers each have their own class for a failed write
        raise unwritable(run.path, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _steps(run: Run) -> list[int]:
    """Of our own checkpoints. A user's copy of one, under another number, says another step than its name."""
    steps = []
    for path in run.path.glob(f"{PREFIX}*"):
        if (name := path.name.removeprefix(PREFIX)).isdecimal() and (path / SIZES).exists():
            with contextlib.suppress(OSError, ValueError, KeyError):
                if json.loads((path / STATE).read_bytes())["global_step"] != int(name) and _is_whole(path):
                    continue
            steps.append(int(name))
    return steps


def _is_whole(path: Path) -> bool:
    """A checkpoint of format version 1 has no digest."""
    try:
        sizes = json.loads((path / SIZES).read_bytes())
        return all((path / name).stat().st_size == size for name, size in sizes.items()) and (
            not (path / DIGEST).exists()
            or (path / DIGEST).read_text() == digest_of_files(path / name for name in sizes)
        )
    except (FileNotFoundError, ValueError):
        return False


def _remove_checkpoints(run: Run, keep: int = 0) -> None:
    """Each is renamed first, so that a kill leaves no part of one."""
    shutil.rmtree(run.path / STAGING, ignore_errors=True)
    for step in set(_steps(run)) - {keep}:
        shutil.rmtree(folder(run, step).rename(run.path / STAGING))
