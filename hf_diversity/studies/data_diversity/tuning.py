"""Pretrained models tuned on circuits of depth 4 (figures 4 and 5). More realisations M means fewer structures."""

from collections.abc import Mapping, Sequence
from typing import Any

from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.report.plots import SHADES
from hf_diversity.report.settings import Setting
from hf_diversity.studies.data_diversity.lines import TUNED_METRICS, component_name, final_lines, model_name
from hf_diversity.studies.results import Results
from hf_diversity.studies.thresholds import NEGLIGIBLE, POSITIVE
from hf_diversity.studies.verdicts import Claim
from hf_diversity.tasks.descriptions import CIRCUITS, OOD

DEPTHS = (1, 2, 3)  # of components
HARDEST = DEPTHS[-1]
GAIN = "final OOD acc_answer at M = 5 minus at M = 1"


def _gain(runs: Results, **where: Any) -> float:
    first, last = (runs.final(OOD, "acc_answer", num_realizations=count, **where) for count in (1, 5))
    return last - first


def _no_benefit(depth: int) -> Claim:
    return Claim(
        f"realizations-idle-at-depth-{depth}",
        "4.1.2, Fig. 4",
        f"With {component_name(depth)}, more realisations bring GPT-2-XL no benefit",
        GAIN,
        lambda runs: _gain(runs, component_depth=depth),
        NEGLIGIBLE,
    )


COMPONENT_CLAIMS = [
    *map(_no_benefit, DEPTHS[:-1]),
    Claim(
        f"realizations-help-at-depth-{HARDEST}",
        "4.1.2, Fig. 4",
        f"With {component_name(HARDEST)}, more realisations help GPT-2-XL",
        GAIN,
        lambda runs: _gain(runs, component_depth=HARDEST),
        POSITIVE,
    ),
]


def model_claims(smaller: str, larger: str) -> list[Claim]:
    return [
        Claim(
            "realizations-harm-larger-model",
            "4.1.2, Fig. 5",
            f"With {component_name(HARDEST)}, more realisations harm Mistral",
            "final OOD acc_answer at M = 1 minus at M = 5",
            lambda runs: -_gain(runs, model_name_or_path=larger),
            POSITIVE,
        ),
        Claim(
            "capacity-favours-structures",
            "4.1.2, Fig. 5",
            "The more capable model gains less from realisations",
            f"{GAIN}: the smaller model's minus the larger's",
            lambda runs: _gain(runs, model_name_or_path=smaller) - _gain(runs, model_name_or_path=larger),
            POSITIVE,
        ),
    ]


def by_component(results: Results) -> Plot:
    (model,) = results.values("model_name_or_path")
    lines = {component_name(depth): results.select(component_depth=depth) for depth in DEPTHS}
    return _against_realizations(results, "fig04-components", f"Fig. 4: {model_name(model)} on circuits", lines)


def by_model(results: Results) -> Plot:
    models = dict.fromkeys(config.options["model_name_or_path"] for config in results.planned)
    lines = {model_name(model): results.select(model_name_or_path=model) for model in models}
    title = f"Fig. 5: Two models on circuits with {component_name(HARDEST)}"
    return _against_realizations(results, "fig05-models", title, lines, "Each model's loss is per token of its own. ")


def _against_realizations(
    results: Results, name: str, title: str, lines: Mapping[str, Sequence[Setting]], note: str = ""
) -> Plot:
    (budget,), (test_size,) = results.values("budget"), results.values("test_size")
    figure, (row,) = plots.panels(f"{title}, at a budget of {budget:,} rows", 1, len(TUNED_METRICS), (5.4, 3.4))
    counts = results.values("num_realizations")
    for axes, (metric, heading) in zip(row, TUNED_METRICS.items(), strict=True):
        final_lines(axes, lines, "num_realizations", OOD, metric, zoom=True)
        axes.set_xticks(counts, [f"{count}\nN = {budget // count:,}" for count in counts])
        axes.set(title=heading, xlabel=CIRCUITS.axis_label)
    plots.legend(figure)
    caption = (
        f"Scores on {test_size} circuits of novel structures, after tuning with LoRA on worked solutions. The budget "
        f"is fixed, so more realisations of each structure means fewer structures. {note}{SHADES}"
    )
    return Plot(name, figure, caption)
