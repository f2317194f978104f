"""`Trainer` callbacks that score the model at log-spaced steps and keep the scores in a run folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field
from transformers import TrainerCallback

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run, SplitScores
from hf_diversity.evaluation.rollout import check_fits
from hf_diversity.evaluation.ssdm import EvalSet, apply_single, evaluate
from hf_diversity.ssdm.world import World
from hf_diversity.training import hardware
from hf_diversity.training.options import ExamOptions
from hf_diversity.training.task import evaluation_steps


class ScoreCallback(TrainerCallback):
    """Records `score(model)` at the evaluation steps. With a `trainer`, the scores also reach its logs and trackers."""

    def __init__(self, score: Callable[[Any], SplitScores], num_evals: int, trainer: Any = None) -> None:
        self.score, self.num_evals, self.trainer = score, num_evals, trainer
        self.steps: set[int] = set()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.steps = evaluation_steps(state.max_steps, self.num_evals)

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if state.global_step not in self.steps or not state.is_world_process_zero:
            return
        scores = self.score(model)
        Run(Path(args.output_dir)).add_scores(state.global_step, scores)
        log_scores(scores, state, control, self.trainer)


def log_scores(scores: SplitScores, state: Any, control: Any, trainer: Any) -> None:
    logs = {f"eval_{split}_{name}": value for split, values in scores.items() for name, value in values.items()}
    if trainer:
        wanted = control.should_log
        trainer.log(logs)
        control.should_log = wanted  # `log` clears it, and the other processes would wait for this one
    else:
        state.log_history.append(logs | {"step": state.global_step})


class CallbackOptions(ExamOptions):
    num_evals: int = Field(24, ge=1, le=10_000)


class OwnRun(CallbackOptions):
    """What a callback can tell about a run that a user's own `Trainer` carries out."""

    task: str = "ssdm"
    model: str
    num_parameters: int
    max_steps: int
    learning_rate: float


class SSDMCallback(ScoreCallback):
    """Scores every SSDM metric on every test split at log-spaced steps of your own `Trainer`.

    Give it the options of the world that you train on, such as `div`, and optionally `test_size`, `greedy` and
    `num_evals`. The Trainer's `output_dir` becomes a run folder, which `load_results` and `hf-diversity report` read.
    """

    def __init__(self, trainer: Any = None, **options: Any) -> None:
        self.options = CallbackOptions(**options)
        self.exam = EvalSet(World.from_options(self.options), self.options.test_size, self.options.greedy)
        super().__init__(self._score, self.options.num_evals, trainer)

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        super().on_train_begin(args, state, control)
        check_fits(model, self.options.vocab_size, self.options.seq_len)
        if not state.is_world_process_zero:
            return
        config = OwnRun(
            **self.options.model_dump(),
            model=type(model).__name__,
            num_parameters=model.num_parameters(),
            max_steps=state.max_steps,
            learning_rate=args.learning_rate,
        )
        run = Run(Path(args.output_dir))
        run.check(config, alone=False)
        if run.has_ended and not state.global_step:
            raise InputError(f"{run.path} holds the scores of a finished run; choose another output_dir")
        run.start(config, hardware.device_name(args.device), state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero and state.global_step == state.max_steps:
            Run(Path(args.output_dir)).end("finished", state.global_step)

    def _score(self, model: Any) -> SplitScores:
        was_training = model.training
        (scores,) = evaluate([self.exam], apply_single(model.eval()), model.device)
        model.train(was_training)
        return scores
