"""One run from its folder's point of view: begin or resume, score, save, and end. The recipe and the sweep share it.

Every process of a team takes part in each of these, and only the first writes.
"""

import functools
from pathlib import Path
from typing import Any

import torch

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run, SplitScores
from hf_diversity.training import checkpoints, hardware
from hf_diversity.training.finetuning import fused_lora, loading, problems, scoring
from hf_diversity.training.finetuning.data import Data
from hf_diversity.training.finetuning.memory import compute_dtype
from hf_diversity.training.finetuning.options import FinetuneRun
from hf_diversity.training.finetuning.team import Team
from hf_diversity.training.finetuning.tuning import Tuning, load_adapter
from hf_diversity.training.options import Launch
from hf_diversity.training.task import evaluation_steps

COMPLETIONS = "completions"


@functools.lru_cache(maxsize=2)
def _description(name: str, version: object) -> tuple[Any, Any]:
    return loading.load_description(name)


def data_of(config: FinetuneRun) -> Data:
    name = config.model_name_or_path
    if loading.is_adapter(name):
        raise InputError(
            f"model_name_or_path={name!r} is an adapter; give its base, {loading.base_of(name)!r}, "
            "or a model that PEFT's merge_and_unload has made of the two"
        )
    return Data(config, config.splits(), *_description(name, problems.stamp(name)))


class Base:
    """A pretrained model that many runs start from, and its results on the tests that it has sat."""

    def __init__(self, name: str, dtype: torch.dtype, device: torch.device, version: object) -> None:
        self.model = loading.load_model(name, dtype, device)
        self.results: dict[object, scoring.Results] = {}


shared_base = functools.lru_cache(maxsize=1)(Base)


def start_tuning(
    config: FinetuneRun, data: Data, launch: Launch, team: Team, checkpoint: Path | None = None, reuse: bool = False
) -> tuple[Tuning, dict[object, scoring.Results]]:
    """With `reuse`, the base model stays loaded, and unchanged, for the next run. Also returns that model's results."""
    name = config.model_name_or_path
    if checkpoint and not config.use_peft:
        name, reuse = str(checkpoint), False
    dtype = compute_dtype(team.device) if config.use_peft else torch.float32
    device = team.device if config.use_peft and not team.shards else torch.device("cpu")
    base = (shared_base if reuse else Base)(name, dtype, device, problems.stamp(name))
    model = loading.copy_of(base.model, share_weights=config.use_peft) if reuse else base.model
    if config.use_peft:
        model = loading.with_adapter(model, config)
        if checkpoint:
            load_adapter(model, checkpoint)
    else:
        model.requires_grad_(True)
    if launch.fast and not team.shards and fused_lora.has_fast_form(model.config, data.longest):
        fused_lora.make_fast(model)
    tuning = Tuning(config, model, data.splits[problems.TRAIN].rows, team)
    if checkpoint:
        tuning.load_optimizer(checkpoint)
    return tuning, base.results


class Job:
    def __init__(self, config: FinetuneRun, run: Run, launch: Launch, team: Team, reuse: bool = False) -> None:
        self.config, self.run, self.launch, self.team = config, run, launch, team
        self.is_main, self.data = team.rank == 0, data_of(config)
        self.start = checkpoints.last_step(run)
        self.checkpoint = checkpoints.folder(run, self.start) if self.start else None
        self.scored_steps = evaluation_steps(config.max_steps, config.num_evals)
        self.tuning, self._base_results = start_tuning(config, self.data, launch, team, self.checkpoint, reuse)

    def begin(self) -> None:
        """Open the run, and score the model as it was before tuning, unless that is done."""
        is_scored = self.team.gather(self.start or (self.run.exists and 0 in self.run.scores))[0]
        if self.is_main:
            self.data.report_skipped()
            self.run.start(self.config, hardware.device_name(self.team.device), self.start)
        if not is_scored:
            tests = problems.digest_of([name, split.problems] for name, split in self.data.tests.items())
            exam = tests, self.data.max_new_tokens, self.launch.fast
            if exam not in self._base_results:
                self._base_results[exam] = self._score()
            self._record(0, self._base_results[exam])

    def after_step(self, step: int) -> tuple[SplitScores, bool]:
        """Returns this step's scores, if it has any, and whether the run has diverged."""
        saves, scores = step % self.launch.steps_between_saves(self.config) == 0, {}
        if (saves or step in self.scored_steps) and not self.tuning.is_finite():
            if self.is_main:
                self.run.end("diverged", step)
            return {}, True
        if step in self.scored_steps:
            scores = self._record(step, self._score())
        if step == self.config.max_steps:
            weights = self.tuning.weights()
            if self.is_main:
                checkpoints.finish(self.run, step, weights, self.data.tokenizer)
        elif saves:
            weights, states = self.tuning.weights(), self.tuning.optimizer_states()
            if self.is_main:
                checkpoints.save(self.run, step, weights, self.data.tokenizer, *states)
        return scores, False

    def _score(self) -> scoring.Results:
        self.tuning.gradients.release()
        results = scoring.score(self.tuning.model, self.data, self.team, self.launch.disable_tqdm)
        torch.cuda.empty_cache()
        return results

    def _record(self, step: int, results: scoring.Results) -> SplitScores:
        if self.is_main:
            results.write_verdicts(self.run.path / COMPLETIONS, f"-step{step}")
            self.run.add_scores(step, results.scores)
        return results.scores
