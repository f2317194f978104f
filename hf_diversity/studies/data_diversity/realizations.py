"""Figures 4 and 5: circuits of depth 4 at a fixed budget, where more realisations M means fewer structures.

The paper tunes GPT-2-XL and Mistral. Its claims are also put to two small decoders that are trained from scratch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.report.plots import SHADES
from hf_diversity.report.settings import Setting
from hf_diversity.studies.data_diversity.grids import COMPONENT_DEPTHS, HARDEST, WIDTHS
from hf_diversity.studies.data_diversity.lines import (
    SPLIT_TITLES,
    TUNED_METRICS,
    component_name,
    final_lines,
    model_name,
)
from hf_diversity.studies.results import Results
from hf_diversity.studies.thresholds import MOSTLY, NEGLIGIBLE, POSITIVE
from hf_diversity.studies.verdicts import Claim, Premise, Rule
from hf_diversity.tasks.descriptions import CIRCUITS, ID, OOD

Panels = Mapping[str, tuple[str, str]]
"""By its title, the split and the metric of each."""


class Model(NamedTuple):
    name: str
    options: Mapping[str, Any]
    """Those that single out its runs."""


@dataclass(frozen=True)
class Pair:
    smaller: Model
    larger: Model
    metric: str
    panels: Panels
    caption: str
    suffix: str = ""
    """Of the names of its claims and figures."""

    def component_claims(self) -> list[Claim]:
        def at(depth: int, name: str, effect: str, rule: Rule) -> Claim:
            statement = f"With {component_name(depth)}, more realisations {effect.format(self.smaller.name)}"
            measure = self._gain(self.smaller, depth)
            return self._claim(f"realizations-{name}-at-depth-{depth}", 4, statement, "", measure, rule)

        idle = [at(depth, "idle", "bring {} no benefit", NEGLIGIBLE) for depth in COMPONENT_DEPTHS[:-1]]
        return [*idle, at(HARDEST, "help", "help {}", POSITIVE)]

    def model_claims(self) -> list[Claim]:
        smaller, larger = self._gain(self.smaller, HARDEST), self._gain(self.larger, HARDEST)
        harm = f"With {component_name(HARDEST)}, more realisations harm {self.larger.name}"
        return [
            self._claim("realizations-harm-larger-model", 5, harm, ", negated", lambda runs: -larger(runs), POSITIVE),
            self._claim(
                "capacity-favours-structures",
                5,
                f"Realisations are worth less to {self.larger.name} than to {self.smaller.name}",
                ": the smaller model's minus the larger's",
                lambda runs: smaller(runs) - larger(runs),
                POSITIVE,
            ),
        ]

    def by_component(self, results: Results) -> Plot:
        lines = {
            component_name(depth): results.select(**self.smaller.options, component_depth=depth)
            for depth in COMPONENT_DEPTHS
        }
        title = f"Fig. 4: Three depths of component, for {self.smaller.name}"
        return _plot(results, f"fig04-components{self.suffix}", title, lines, self.panels, self.caption)

    def by_model(self, results: Results) -> Plot:
        lines = {
            model.name: results.select(**model.options, component_depth=HARDEST)
            for model in (self.smaller, self.larger)
        }
        title = f"Fig. 5: Two models on {component_name(HARDEST)}"
        return _plot(results, f"fig05-models{self.suffix}", title, lines, self.panels, self.caption)

    def _gain(self, model: Model, depth: int) -> Callable[[Results], float]:
        def final(runs: Results, count: int) -> float:
            return runs.final(OOD, self.metric, **model.options, component_depth=depth, num_realizations=count)

        return lambda runs: final(runs, 5) - final(runs, 1)

    def _claim(self, name: str, figure: int, statement: str, detail: str, measure: Callable, rule: Rule) -> Claim:
        measurement = f"final OOD {self.metric} at M = 5 minus at M = 1{detail}"
        learns = Premise("a model gets at most half of the seen structures right", self._learns)
        return Claim(name + self.suffix, f"4.1.2, Fig. {figure}", statement, measurement, measure, rule, premise=learns)

    def _learns(self, runs: Results) -> bool:
        compared = [*runs.select(num_realizations=1), *runs.select(num_realizations=5)]
        return all(MOSTLY.is_met(setting.final(ID, self.metric).mean()) for setting in compared)


def _both_splits(metric: str) -> Panels:
    return {title: (split, metric) for split, title in SPLIT_TITLES.items()}


def _decoder(width: int) -> Model:
    return Model(f"a decoder of width {width}", {"hidden_size": width})


FROM_SCRATCH = Pair(
    _decoder(WIDTHS[0]),
    _decoder(WIDTHS[1]),
    metric="acc_trace",
    panels=_both_splits("acc_trace"),
    caption="These are not the paper's models, but small Llamas that are trained from scratch to write out each step.",
    suffix="-from-scratch",
)


def pretrained(smaller: str, larger: str) -> Pair:
    return Pair(
        Model(model_name(smaller), {"model_name_or_path": smaller}),
        Model(model_name(larger), {"model_name_or_path": larger}),
        metric="acc_answer",
        panels={title: (OOD, metric) for metric, title in TUNED_METRICS.items()},
        caption="Scores on novel structures after tuning with LoRA. Each model's loss is per token of its own.",
    )


def small_pretrained(results: Results) -> Plot:
    (model,), (depth,) = results.values("model_name_or_path"), results.values("depth")
    title, lines = f"{model_name(model)} on circuits of depth {depth}", {model_name(model): results.select()}
    caption = "These are not the paper's model or circuits, but ones that LoRA can learn in minutes on a CPU."
    return _plot(results, "small-pretrained-against-m", title, lines, _both_splits("acc_answer"), caption)


def _plot(
    results: Results, name: str, title: str, lines: Mapping[str, Sequence[Setting]], panels: Panels, caption: str
) -> Plot:
    (budget,), (test_size,) = results.values("budget"), results.values("test_size")
    figure, (row,) = plots.panels(f"{title}, at a budget of {budget:,} rows", 1, len(panels), (5.4, 3.4))
    counts = results.values("num_realizations")
    for axes, (heading, (split, metric)) in zip(row, panels.items(), strict=True):
        final_lines(axes, lines, "num_realizations", split, metric)
        plots.count_axis(axes, counts, CIRCUITS.axis_label)
        axes.set_xticks(axes.get_xticks(), [f"{count}\nN = {budget // count:,}" for count in axes.get_xticks()])
        axes.set_title(heading)
    plots.legend(figure)
    method = f"A test has {test_size} circuits. The budget is fixed, so more realisations means fewer structures."
    return Plot(name, figure, f"{caption} {method} {SHADES}")
