"""Models trained from scratch: the paper's encoder (figure 3), and a decoder that writes out each step.

The paper has no such decoder. Its claims about the encoder are put to both, each on its own main score. The rules
compare a small, a middle and a large N, as the paper does, so a denser grid does not make them harder to meet.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.report.plots import SHADES
from hf_diversity.studies.data_diversity.lines import SPLIT_TITLES, component_name, final_lines
from hf_diversity.studies.results import Results
from hf_diversity.studies.thresholds import NOTICEABLE, POSITIVE
from hf_diversity.studies.verdicts import Claim, Rule
from hf_diversity.tasks.descriptions import CLASSIFY, OOD, TRACES, Description

SIMPLE, COMPLEX = 1, 2  # component depths


@dataclass(frozen=True)
class Learner:
    name: str
    task: Description
    metric: str
    anchors: tuple[int, int, int]
    """The small, middle and large N that the rules compare."""
    min_steps: int
    source: str

    def merit(self, runs: Results, component_depth: int, num_structures: int, split: str = OOD) -> float:
        """The final score, signed so that more is better."""
        score = runs.final(split, self.metric, component_depth=component_depth, num_structures=num_structures)
        return score if self.task.metric(self.metric).is_share else -score

    def gains(self, runs: Results, component_depth: int, split: str = OOD) -> tuple[float, float]:
        """From the small N to the middle one, and from there to the large one."""
        small, middle, large = (self.merit(runs, component_depth, count, split) for count in self.anchors)
        return middle - small, large - middle

    def best_shift(self, runs: Results) -> float:
        """NaN if the grid's last N is the best at both depths, for then both optima may lie beyond it."""
        counts = runs.values("num_structures")
        simple, hard = (max(counts, key=lambda count: self.merit(runs, depth, count)) for depth in (SIMPLE, COMPLEX))
        return math.nan if simple == hard == counts[-1] else simple / hard

    def claims(self) -> list[Claim]:
        small, middle, large = self.anchors
        gain = f"improvement in final OOD {self.metric}"

        def claim(name: str, statement: str, measurement: str, measure: Callable, rule: Rule) -> Claim:
            return Claim(f"{self.name}-{name}", self.source, statement, measurement, measure, rule, self.min_steps)

        return [
            claim(
                "structures-help",
                "With simple components, more structures do better on novel ones",
                f"{gain} from N = {small} to {large}, with 1-layer components",
                lambda runs: sum(self.gains(runs, SIMPLE)),
                NOTICEABLE,
            ),
            claim(
                "ordered-by-n",
                "With simple components, each larger N does better than the one before",
                f"{gain} from N = {small} to {middle}, and from {middle} to {large}; the smaller",
                lambda runs: min(self.gains(runs, SIMPLE)),
                POSITIVE,
            ),
            claim(
                "gap-narrows",
                "With complex components, the benefit of more structures shrinks",
                f"{gain} from N = {small} to {large}: with 1-layer components minus with 2-layer ones",
                lambda runs: sum(self.gains(runs, SIMPLE)) - sum(self.gains(runs, COMPLEX)),
                NOTICEABLE,
            ),
            claim(
                "realizations-help",
                "With complex components, more realisations are the better use of the budget",
                f"{gain} from N = {large} down to {middle}, with 2-layer components",
                lambda runs: -self.gains(runs, COMPLEX)[1],
                POSITIVE,
            ),
            claim(
                "best-n-shifts-left",
                "The best N is smaller when components are complex",
                "best N with 1-layer components over best N with 2-layer ones; none if both are the grid's last",
                self.best_shift,
                Rule("above", 1),
            ),
        ]


ENCODER = Learner("encoder", CLASSIFY, "loss", (10, 50, 400), 7_813, "4.1.1, Fig. 3")  # 100 epochs
DECODER = Learner("decoder", TRACES, "acc_trace", (10, 100, 1_000), 1_000, "4.1.1, put to a decoder")


def _lead_over_chance(runs: Results) -> float:
    (modulus,) = runs.values("modulus")
    return math.log(modulus) + ENCODER.merit(runs, SIMPLE, ENCODER.anchors[-1])


ENCODER_CLAIMS = [
    Claim(
        "encoder-beats-chance",
        "implied by 4.1.1",
        "With simple components and many structures, the encoder generalises to novel ones",
        f"the loss of a uniform guess minus final OOD loss, at N = {ENCODER.anchors[-1]} with 1-layer components",
        _lead_over_chance,
        NOTICEABLE,
        ENCODER.min_steps,
    ),
    *ENCODER.claims(),
]


def loss_curves(results: Results) -> Plot:
    counts, depths = results.values("num_structures"), results.values("component_depth")
    colours = dict(zip(counts, plots.ramp(len(counts)), strict=True))
    figure, (row,) = plots.panels("Fig. 3: The encoder's loss on novel structures", 1, len(depths), (5.4, 3.8))
    for axes, depth in zip(row, depths, strict=True):
        settings = results.select(component_depth=depth)
        for setting in settings:
            count, each = setting.options["num_structures"], setting.options["num_realizations"]
            plots.curve(axes, setting.curves(OOD, "loss"), colours[count], label=f"N = {count}, M = {each:,}")
        axes.set_title(component_name(depth))
        plots.step_axis(axes, log=False)
        plots.score_axis(axes, CLASSIFY.metric("loss"), settings)
    plots.share_range(row)
    plots.legend(figure)
    caption = (
        "A one-layer encoder gives a circuit's value modulo 10, after training on N structures with M rows each. Lower "
        f"is better, and a curve above chance is worse than a uniform guess. {SHADES}"
    )
    return Plot("fig03-encoder-loss", figure, caption)


def encoder_finals(results: Results) -> Plot:
    caption = "The last points of the curves above, beside the same scores on structures that training showed."
    return _finals(results, ENCODER, ["loss", "accuracy"], caption)


def decoder_finals(results: Results) -> Plot:
    caption = (
        "A small Llama, trained from scratch on circuits with +, − and ×, writes out each step of the reduction. A "
        "whole trace is all but impossible to guess. The paper has no such experiment."
    )
    return _finals(results, DECODER, ["acc_trace", "acc_answer"], caption)


def _finals(results: Results, learner: Learner, metrics: Sequence[str], caption: str) -> Plot:
    (budget,) = results.values("budget")
    title = f"The {learner.name}'s final scores against N, at a budget of {budget:,} rows"
    figure, grid = plots.panels(title, len(metrics), len(SPLIT_TITLES), (5.4, 2.8))
    lines = {component_name(depth): results.select(component_depth=depth) for depth in (SIMPLE, COMPLEX)}
    for row, metric in zip(grid, metrics, strict=True):
        for axes, (split, heading) in zip(row, SPLIT_TITLES.items(), strict=True):
            final_lines(axes, lines, "num_structures", split, metric, zoom=learner is ENCODER)
            plots.count_axis(axes, results.values("num_structures"), learner.task.axis_label)
            axes.set_title(heading)
        plots.share_range(row)
    plots.legend(figure)
    return Plot(f"{learner.name}-against-n", figure, f"{caption} {SHADES}")
