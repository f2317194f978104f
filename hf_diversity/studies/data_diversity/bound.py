"""Figure 2, and the three parts of theorem 3.3 as computations over a grid of constants. Nothing is trained."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from hf_diversity import theory
from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.studies.verdicts import Check, Rule
from hf_diversity.theory import BoundOptions

CHECKED = {"budget": (100, 4_500, 10_000, 10**6), "r": (1, 2, 4, 16, 64, 256), "d": (1, 2, 3, 4, 8, 16)}
CASES = [BoundOptions(**dict(zip(CHECKED, values, strict=True))) for values in itertools.product(*CHECKED.values())]
SCOPE = f"over {len(CASES)} settings of K, r and d"


def _wrong_slopes() -> int:
    """Judged by F's own values, so that the check does not rest on the formula for its derivative."""
    count = 0
    for options in CASES:
        turning = theory.stationary_point(options)
        before, after = np.geomspace(1, turning, 51)[1:], np.geomspace(turning, 1_000 * turning, 50)
        count += (np.diff(theory.total_bound(before, options)) >= 0).sum()
        count += (np.diff(theory.total_bound(after, options)) <= 0).sum()
    return count


def _shifts(name: str) -> np.ndarray:
    """The factor by which N* changes when a constant doubles, in each case."""
    doubled = (options.model_copy(update={name: 2 * getattr(options, name)}) for options in CASES)
    return np.divide(list(map(theory.stationary_point, doubled)), list(map(theory.stationary_point, CASES)))


CHECKS = [
    Check(
        "bound-has-one-minimum",
        "theorem 3.3 (i)",
        "The bound falls strictly up to a stationary point N* above 1, and rises strictly after it",
        f"steps along N at which the bound moves the other way, {SCOPE}",
        lambda _: _wrong_slopes(),
        Rule("at most", 0),
    ),
    Check(
        "harder-components-lower-best-n",
        "theorem 3.3 (ii)",
        "N* falls as the complexity of components, r, grows",
        f"N* at r over N* at 2r; the least {SCOPE}",
        lambda _: (1 / _shifts("r")).min(),
        Rule("above", 1),
    ),
    Check(
        "richer-composition-raises-best-n",
        "theorem 3.3 (iii)",
        "N* rises as the complexity of composition, d, grows",
        f"N* at 2d over N* at d; the least {SCOPE}",
        lambda _: _shifts("d").min(),
        Rule("above", 1),
    ),
]


def bound_figure(options: BoundOptions) -> Plot:
    title = f"Fig. 2: The generalization bound under a budget of K = {options.budget:,} rows"
    figure, (row,) = plots.panels(title, 1, 3, (4.1, 3.3))
    counts = np.geomspace(1.5, options.budget, 400)
    _parts(row[0], counts, options)
    _derivatives(row[1], counts, options, "r", [max(1, options.r * factor) for factor in (1 / 4, 1, 4, 16)])
    _derivatives(row[2], counts, options, "d", [max(1, options.d * factor) for factor in (1 / 3, 2 / 3, 1, 2)])
    row[0].set_title(f"The bound, at r = {options.r:g} and d = {options.d:g}")
    row[1].set_title(f"By complexity of components, at d = {options.d:g}")
    row[2].set_title(f"By complexity of composition, at r = {options.r:g}")
    for axes in row:
        axes.set(xscale="log", xlim=(counts[0], counts[-1]), xlabel="N (structures in training, with K / N rows each)")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda count, _: plots.short_count(count)))
        axes.xaxis.set_minor_locator(NullLocator())
    caption = (
        "Where the derivative is below zero, another structure lowers the bound; above zero, the rows are better spent "
        "on more realisations. Dots mark the turning point N*. "
        f"α = {options.alpha:g}, λ = {options.lambda_:g} and δ = {options.delta:g}."
    )
    return Plot("fig02-bound", figure, caption)


def _parts(axes: Axes, counts: np.ndarray, options: BoundOptions) -> None:
    within, between = theory.intra_bound(options.budget / counts, options), theory.inter_bound(counts, options)
    axes.plot(counts, within, color=plots.ORANGE, linestyle="--", label="on seen structures")
    axes.plot(counts, between, color=plots.PURPLE, linestyle="--", label="on novel structures")
    axes.plot(counts, within + between, color="black", label="their sum, F")
    best = theory.best_allocation(options)
    axes.plot(best.num_structures, best.bound, "o", color="black", label=f"least at N = {best.num_structures:,}")
    axes.set(ylabel="Bound on the error", ylim=(0, 3 * best.bound))
    axes.legend(loc="upper center")


def _derivatives(axes: Axes, counts: np.ndarray, options: BoundOptions, name: str, values: list[float]) -> None:
    values = sorted(set(values))
    for value, colour in zip(values, plots.ramp(len(values)), strict=True):
        varied = options.model_copy(update={name: value})
        turning = theory.stationary_point(varied)
        label = f"{name} = {value:.4g}: N* = {turning:,.{int(turning < 10)}f}"
        axes.plot(counts, theory.bound_derivative(counts, varied), color=colour, label=label)
        axes.plot(turning, 0, "o", color=colour, zorder=3)
    turning = theory.stationary_point(options)
    height = 3 * theory.intra_bound(options.budget / turning, options) / turning  # a few times the slopes that cancel
    axes.set_ylim(-height, height)
    axes.yaxis.set_major_locator(MaxNLocator(5, symmetric=True))
    axes.axhline(0, color=plots.GREY, linewidth=0.9)
    axes.set_ylabel("Derivative of the bound, F′(N)")
    axes.legend(loc="lower right")
