"""The quantities that the claims are made of, and the rule for where a stage of learning begins."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

from hf_diversity.report.settings import Curves, Setting
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts import analyses
from hf_diversity.studies.stats_or_facts.grids import HIGH, MIDDLE
from hf_diversity.tasks.descriptions import ID, OOD

CHECKPOINTS = (22 / 50, 32 / 50, 1)  # those of Fig. 3, as shares of the run
# acc_pos is 1/2 for any model that is blind to position. Its target term alone is near 1 for an untrained one.
STAGES = {"statistics": "loss_stat", "position": "acc_pos", "facts": "acc_fact"}
BEGUN = 0.25
STAGE_RULE = (
    f"A stage begins once its ID score has for good come {BEGUN:.0%} of the way from the first evaluation to a perfect "
    "score, interpolating between evaluations. The scores are the statistical loss, position accuracy and recall."
)


def progress(setting: Setting, stage: str) -> Float[np.ndarray, " step"]:
    return way(setting, ID, STAGES[stage])


def way(setting: Setting, split: str, metric: str) -> Float[np.ndarray, " step"]:
    """0 at the first evaluation and 1 at a perfect score, for the mean over seeds. NaN if it starts perfect."""
    scores = setting.curves(split, metric).values.mean(0)
    distances = scores if metric.startswith("loss") else 1 - scores
    return 1 - distances / (distances[0] or np.nan)


def onset(setting: Setting, stage: str) -> float:
    """The step at which `stage` begins, by `STAGE_RULE`. NaN if it never does."""
    shares = progress(setting, stage)
    before = np.flatnonzero(~(shares >= BEGUN))[-1]
    if before == len(shares) - 1:
        return np.nan
    crossing = slice(before, before + 2)
    return float(np.exp(np.interp(BEGUN, shares[crossing], np.log(setting.steps[crossing]))))


def progress_when_facts_begin(setting: Setting, stage: str) -> float:
    return float(np.interp(np.log(onset(setting, "facts")), np.log(setting.steps), progress(setting, stage)))


def at_checkpoint(curves: Curves, share: float) -> Float[np.ndarray, " seed"]:
    return curves.values[:, curves.nearest(share)]


def early_cost(runs: Results, split: str, **where: Any) -> float:
    """How far high diversity is behind middling diversity at the first checkpoint."""
    middle, high = (runs.curves(split, "acc_fact", div=div, **where) for div in (MIDDLE, HIGH))
    return (at_checkpoint(middle, CHECKPOINTS[0]) - at_checkpoint(high, CHECKPOINTS[0])).item()


def final_lag(runs: Results, split: str, **where: Any) -> float:
    """How far high diversity ends behind the best DIV."""
    finals = {div: runs.final(split, "acc_fact", div=div, **where) for div in runs.values("div")}
    return max(finals.values()) - finals[HIGH]


def lead(runs: Results, split: str, metric: str, ahead: float, behind: float, **where: Any) -> float:
    """How much higher an accuracy is over training at one DIV than at another."""
    return runs.average(split, metric, div=ahead, **where) - runs.average(split, metric, div=behind, **where)


def pace_range(runs: Results, split: str, metric: str, from_div: float = 0, **where: Any) -> float:
    """How much the average over training differs between DIVs."""
    averages = [runs.average(split, metric, div=div, **where) for div in runs.values("div") if div >= from_div]
    return float(np.ptp(averages)) if len(averages) > 1 else np.nan


def late_rise(runs: Results, **where: Any) -> float:
    """The final OOD statistical loss, above its lowest."""
    (losses,) = runs.curves(OOD, "loss_stat", **where).values
    return losses[-1] - np.nanmin(losses)


def best_late_recall(runs: Results, **where: Any) -> float:
    curves = runs.curves(OOD, "acc_fact", **where)
    return curves.values[:, curves.steps >= curves.steps[-1] / 2].max()


def peak_over_recall(setting: Setting, metric: str) -> float:
    return highest(_once_placing(setting, metric) - _once_placing(setting, "acc_fact"))


def memorisation_drop(setting: Setting) -> float:
    shares = _once_placing(setting, "acc_mem")
    return shares.max() - shares[-1]


def _once_placing(setting: Setting, metric: str) -> Float[np.ndarray, " step"]:
    """An OOD score from the start of the position stage. Before it, the slot holds a fact token only by accident."""
    curves = setting.curves(OOD, metric)
    placing = curves.steps >= onset(setting, "position")
    return curves.values.mean(0)[placing] if placing.any() else np.array([np.nan])


def silhouette(runs: Results, div: float, label: str, pairs: str = "id+ood") -> Float[np.ndarray, " layer"]:
    (records,) = runs.analysed(analyses.SILHOUETTES, runs.one(div=div))
    return analyses.by_layer(records, pairs, label)


def top_head_share(records: analyses.Records) -> float:
    """The share of a fact's absolute logit changes that is due to its most important head, averaged over facts."""
    drops = np.abs(analyses.logit_drops(records))
    return float((drops.max((1, 2)) / drops.sum((1, 2))).mean())


def lowest(values: Iterable[Any]) -> float:
    """Unlike `min`, NaN if any value is."""
    return float(np.min(list(values)))


def highest(values: Iterable[Any]) -> float:
    return float(np.max(list(values)))


def mean(values: Iterable[Any]) -> float:
    return float(np.mean(list(values)))
