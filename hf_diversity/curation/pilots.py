"""The pilots of `plan`: their settings, the N that they try, and their runs on synthetic circuits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.circuits.plan import check_feasible, possible_num_structures
from hf_diversity.core.options import InputError, Options
from hf_diversity.training.config import RunConfig
from hf_diversity.training.presets import run_config

METRICS = {"traces": ("acc_trace", "acc_answer"), "classify": ("accuracy", "loss")}  # the default comes first
TUNING_METRICS = ("acc_answer", "loss")
SET_BY_PLAN = ("dataset", "data_digest", "num_realizations")
WIDEST_RATIO = 100  # of the largest N to the smallest
UNEVEN = 0.3  # how far, in log N, a pilot moves to reach an N that divides the budget


def _read_counts(given: Any) -> Any:
    return str(given).replace(",", " ").split() if isinstance(given, str | int) else given


class PlanOptions(Options):
    budget: int = Field(ge=4)
    """K, the number of training rows that you can afford."""
    other_budgets: Annotated[list[PositiveInt], BeforeValidator(_read_counts)] | None = None
    """For a file: also train the best selection and a random sample at these budgets, for the figure."""
    num_structures: Annotated[list[PositiveInt], BeforeValidator(_read_counts)] | None = None
    """The N to try. Default: on circuits, num_pilots values; for a file, four selections by balance and pick."""
    num_pilots: int = Field(5, ge=2, le=50)
    """How many N to try on circuits."""
    num_seeds: int = Field(4, ge=2, le=100)
    """The pilots at each N or, for a file, the most rounds. More of them narrow the interval."""
    seed: int = Field(0, ge=0)
    """The first of those seeds."""
    pilot_share: float | None = Field(None, gt=0, le=1)
    """A pilot's steps, as a share of those of the full run that the other options describe. Default: 0.5 for a
    pretrained model. From scratch it is 0.75 on circuits and 1 for a file, as varied rows take longer to learn."""
    test_size: int | None = Field(None, ge=1)
    """The held-out rows of each seed. Default for a file: 250 of each kind, if it can spare them."""
    metric: str | None = None
    """The held-out score that decides. Default: acc_answer, or loss if nothing is learnt; on circuits from scratch,
    acc_trace."""
    confidence: float = Field(0.9, gt=0.5, lt=1)
    """The level of the interval."""

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)

    @property
    def curve_budgets(self) -> list[int]:
        return sorted(set(self.other_budgets or ()) - {self.budget})

    def given_counts(self) -> list[int]:
        counts = sorted(set(self.num_structures or ()))
        if counts and (len(counts) < 2 or counts[-1] > self.budget):
            raise InputError(
                f"num_structures={counts} will not do: give two or more values up to budget={self.budget} to compare"
            )
        return counts

    def shortened(self, full: RunConfig) -> dict[str, int]:
        """The options that turn a full run into a pilot."""
        from_scratch = 0.75 if isinstance(full.task, CircuitOptions) else 1
        share = self.pilot_share or (0.5 if full.is_pretrained else from_scratch)
        steps, warmup = (math.ceil(share * count) for count in (full.max_steps, full.warmup_steps))
        return {"max_steps": steps, "warmup_steps": warmup, "num_evals": 1}

    def metric_for(self, task: str) -> str:
        known = METRICS.get(task, TUNING_METRICS)
        if self.metric and self.metric not in known:
            raise InputError(f"metric={self.metric!r} is not scored by these pilots; use {' or '.join(known)}")
        return self.metric or known[0]


@dataclass(frozen=True)
class Pilots:
    configs: dict[int, list[RunConfig]]
    """For each N, a run for each seed."""
    split: str
    held_out: str
    """What that split holds, in words."""

    @property
    def every(self) -> list[RunConfig]:
        return [config for configs in self.configs.values() for config in configs]


def circuit_pilots(options: PlanOptions, training: dict[str, Any]) -> Pilots:
    """`training` holds the options of a run, but for N, M, the budget and the seed."""
    if "preset" not in training:
        is_tuned = "model_name_or_path" in training
        training = (
            {"preset": "finetune", "depth": 3, "test_size": 200} if is_tuned else {"preset": "traces"}
        ) | training

    if options.test_size:
        training = training | {"test_size": options.test_size}

    def config(count: int, seed: int, **changes: Any) -> Any:
        each = options.budget // count
        sizes = {"num_structures": count, "num_realizations": each, "budget": count * each}
        return run_config(**training | sizes | changes, seed=seed)

    def is_feasible(count: int) -> bool:
        try:
            for seed in options.seeds:
                check_feasible(config(count, seed))
        except InputError:
            return False
        return True

    fulls = [config(1, seed) for seed in options.seeds]
    if not (counts := options.given_counts()):
        allowed = _allowed_counts(options.budget, fulls)
        while len(allowed) > 2 and not is_feasible(allowed[0]):  # a small N may need more realisations than exist
            allowed = allowed[1 + len(allowed) // 8 :]
        counts = spread_counts(allowed, options.num_pilots, lambda count: UNEVEN * bool(options.budget % count))
    short = options.shortened(fulls[0])
    configs = {count: [config(count, seed, **short) for seed in options.seeds] for count in counts}
    return Pilots(configs, "test_ood", "circuits of novel structures")


def spread_counts(allowed: Sequence[int], number: int, penalty: Callable[[int], float] = lambda _: 0) -> list[int]:
    """Up to `number` of the rising `allowed`, about evenly spaced in log N. `penalty` adds to the distance in log N."""

    def nearest(wanted: float) -> int:
        return min(allowed, key=lambda count: abs(math.log(count / wanted)) + penalty(count))

    ratio = allowed[-1] / allowed[0]
    counts = sorted({nearest(allowed[0] * ratio ** (place / (number - 1))) for place in range(number)})
    return counts if len(counts) > 1 else [allowed[0], allowed[-1]]


def _allowed_counts(budget: int, configs: Sequence[CircuitOptions]) -> list[int]:
    """The N that every seed has enough structures for, and whose M cannot pay for another structure."""
    ranges = [possible_num_structures(config) for config in configs]
    most = min(budget, *(each[-1] for each in ranges))
    least = max(2, most // WIDEST_RATIO, *(each[0] for each in ranges))
    factors = range(1, math.isqrt(budget) + 1)
    allowed = sorted({count for factor in factors for count in (factor, budget // factor) if least <= count <= most})
    if len(allowed) < 2:
        raise InputError(
            f"budget={budget} leaves no two N to compare: these circuits need at least {least} structures, and allow "
            f"at most {most}; raise the budget or the depth"
        )
    return allowed
