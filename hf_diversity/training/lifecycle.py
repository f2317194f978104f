"""The life of a run: resume, step, log, score, save and finish. The recipes and the sweep both go through it.

Under a launcher every process takes part in each of these, and only the first writes.
"""

import contextlib
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import ANALYSIS, Run, SplitScores
from hf_diversity.data import tables
from hf_diversity.data.folders import TRAIN
from hf_diversity.training import checkpoints, hardware
from hf_diversity.training.assembly import Placement, new_learner
from hf_diversity.training.config import RunConfig
from hf_diversity.training.options import TrainingLaunch

COMPLETIONS = "completions"
LOSS_WINDOW = 20  # the training loss is the mean over the last tenth of the steps so far, and over at most this many


class Start(NamedTuple):
    step: int
    folder: Path | None
    """It holds the weights after that step."""


def evaluation_steps(max_steps: int, num_evals: int) -> set[int]:
    """Log-spaced, rounded to two digits, and ending with the last step."""
    steps = np.geomspace(max_steps, max(1, max_steps / 5_000), num_evals)
    return {max_steps} | {min(max_steps, round(float(f"{step:.2g}"))) for step in steps[1:]}


def is_done(config: RunConfig, run: Run) -> bool:
    return run.status == "diverged" or (run.status == "finished" and config.max_steps in run.scores)


def start_of(config: RunConfig, run: Run) -> Start:
    """The newest weights that do not lie beyond a score which was lost."""
    if run.status == "finished":
        return Start(run.record["step"], run.path)
    recorded = max(run.scores, default=0)
    missing = (step for step in evaluation_steps(config.max_steps, config.num_evals) if step > recorded)
    step = checkpoints.last_step(run, limit=min(missing, default=config.max_steps))
    return Start(step, checkpoints.folder(run, step) if step else None)


class Lifecycle:
    """Of the runs of one learner. They are locked, and start from one step."""

    def __init__(self, job: Mapping[RunConfig, Run], launch: TrainingLaunch, placement: Placement) -> None:
        self.configs, self.runs, self.is_main = list(job), list(job.values()), placement.rank == 0
        self.training = self.configs[0].training
        starts = [start_of(config, run) for config, run in job.items()]
        self.start, self.folders = starts[0].step, [start.folder for start in starts]
        self.has_finished = [run.status == "finished" for run in self.runs]
        self.scored_steps = evaluation_steps(self.training.max_steps, self.training.num_evals)
        self.scored_steps |= {0} if self.configs[0].is_pretrained else set()
        self.owes_scores = self.start in self.scored_steps and any(self.start not in run.scores for run in self.runs)
        self.save_steps = launch.save_steps or max(100, self.training.max_steps // 5)
        self.live = dict(enumerate(self.runs))
        self.losses: deque[Tensor] = deque(maxlen=LOSS_WINDOW)
        self.learner = new_learner(self.configs, self.folders, launch, placement)

    def begin(self) -> None:
        """Take up the stored state, open the runs, and make up for scores that are missing at their first step."""
        folders, goes_on = [folder for folder in self.folders if folder], self.start < self.training.max_steps
        if folders:
            histories = [checkpoints.load_losses(folder) for folder in folders]
            count = min(map(len, histories))
            earlier = torch.tensor([history[len(history) - count :] for history in histories])
            self.losses.extend(earlier.T.to(self.learner.device))
        if folders and goes_on:
            self.learner.load_states([checkpoints.load_states(folder) for folder in folders])
        if goes_on and any(self.has_finished):
            self._reopen()
        for config, run in zip(self.configs, self.runs, strict=True) if self.is_main and goes_on else ():
            run.start(config.identity, hardware.device_name(self.learner.device), self.start)
        if self.owes_scores:
            self._score(self.start)

    def after_step(self, step: int, losses: Tensor) -> list[SplitScores]:
        """Returns each run's scores, if this step has any. A run that has diverged leaves `live`."""
        self.losses.append(losses)
        is_last, saves = step == self.training.max_steps, step % self.save_steps == 0
        if not (saves or step in self.scored_steps):
            return []
        for index in set((~self.learner.is_finite()).nonzero()[:, 0].tolist()) & self.live.keys():
            run = self.live.pop(index)
            if self.is_main:
                run.end("diverged", step)
        if not self.live:
            return []
        scores = self._score(step) if step in self.scored_steps else []
        if saves or is_last:
            snapshot = self.learner.snapshots(with_states=not is_last or self.training.can_go_on)
            for index, run in self._written:
                (checkpoints.finish if is_last else checkpoints.save)(run, step, snapshot(index), self._history(index))
        return scores

    def training_losses(self, step: int) -> list[float]:
        recent = list(self.losses)[-math.ceil(step / 10) :]
        return torch.stack(recent).double().mean(0).tolist() if recent else []

    @property
    def _written(self) -> Sequence[tuple[int, Run]]:
        return list(self.live.items()) if self.is_main else []

    def _history(self, index: int) -> list[float]:
        return torch.stack(list(self.losses))[:, index].tolist() if self.losses else []

    def _score(self, step: int) -> list[SplitScores]:
        results, losses = self.learner.evaluate(step), self.training_losses(step)
        scores = [dict(each.scores) for each in results]
        for own, loss in zip(scores, losses, strict=False):
            own[TRAIN] = {"loss": loss} | own.get(TRAIN, {})
        for index, run in self._written:
            if step == self.training.max_steps or self.configs[0].is_pretrained:
                for split, verdicts in results[index].completions().items():
                    tables.write_rows(run.path / COMPLETIONS / f"{split}-step{step}.jsonl", verdicts, overwrite=True)
            run.add_scores(step, scores[index])
        return scores

    def _reopen(self) -> None:
        """A finished run's model becomes a checkpoint, and the analyses of that model are set aside."""
        snapshot = self.learner.snapshots(with_states=True)
        for index, run in self._written:
            checkpoints.save(run, self.start, snapshot(index), self._history(index))
            if (run.path / ANALYSIS).exists():
                (run.path / ANALYSIS).rename(run.path / f"{ANALYSIS}-step{self.start}")


def tell(notes: Sequence[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr, flush=True)


def lacks_weights(run: Run) -> str | None:
    if run.status == "finished" and not any(run.path.glob("*.safetensors")):
        return f"{run.path} has its scores, but its weights are gone; delete the folder to train it again"
    return None


@contextlib.contextmanager
def explaining_memory(config: RunConfig) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not hardware.is_out_of_memory(error):
            raise
        names = ("batch_size", "num_facts", "seq_len", "test_size", "hidden_size", "num_layers", "max_length")
        sizes = ", ".join(f"{name}={config.options[name]}" for name in names if config.options.get(name))
        more = ", or use --load_in_4bit" * config.is_pretrained
        raise InputError(f"the run needs more memory than there is; lower one of {sizes}{more}") from None
