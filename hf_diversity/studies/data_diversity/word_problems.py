"""Figure 6: random problems against pairs of a problem and its variant. Pairs of copies are our control."""

import numpy as np

from hf_diversity.data.folders import TEST
from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.report.plots import SHADES
from hf_diversity.report.settings import Setting
from hf_diversity.studies.data_diversity.lines import TUNED_METRICS, final_lines, model_name
from hf_diversity.studies.results import Results
from hf_diversity.studies.thresholds import POSITIVE
from hf_diversity.studies.verdicts import Claim, Rule
from hf_diversity.tasks.descriptions import GSM8K

ARMS = {"random": "random problems", "semantic": "half problems, half variants", "duplicate": "each problem twice"}
MATCHES = Rule("at most", 0.01)  # a little under the standard error of an accuracy on GSM8K's test set
ENOUGH = 3_000  # rows


def _budgets(results: Results) -> list[int]:
    return results.values("budget", arm="semantic")


def _full(results: Results) -> Setting:
    """The run on all of the data, or on the largest budget, which stands in for it."""
    (budget,) = {config.options["budget"] for config in results.planned} - set(_budgets(results))
    return results.one(budget=budget)


def _accuracy(runs: Results, arm: str, budget: int) -> float:
    return runs.final(TEST, "acc_answer", arm=arm, budget=budget)


def _leads(runs: Results, other: str) -> list[float]:
    return [_accuracy(runs, "semantic", budget) - _accuracy(runs, other, budget) for budget in _budgets(runs)]


GSM8K_CLAIMS = [
    Claim(
        "variants-beat-random",
        "4.2, Fig. 6",
        "At every budget, problems paired with variants beat as many random problems",
        "final acc_answer, semantic minus random; the least over budgets",
        lambda runs: min(_leads(runs, "random")),
        POSITIVE,
    ),
    Claim(
        "variants-match-full-data",
        "4.2, Fig. 6",
        f"With variants, {ENOUGH:,} rows match or exceed all of GSM8K",
        f"final acc_answer, all the data minus semantic at K = {ENOUGH:,}",
        lambda runs: _full(runs).final(TEST, "acc_answer").mean() - _accuracy(runs, "semantic", ENOUGH),
        MATCHES,
    ),
    Claim(
        "variants-beat-duplicates",
        "implied by 4.2",
        "The gain comes from the variants, and not from meeting each problem twice",
        "final acc_answer, semantic minus duplicate; the mean over budgets",
        lambda runs: np.mean(_leads(runs, "duplicate")),
        POSITIVE,
    ),
]


def by_budget(results: Results) -> Plot:
    budgets, full = _budgets(results), _full(results)
    lines = {
        label: [setting for setting in results.select(arm=arm) if setting is not full] for arm, label in ARMS.items()
    }
    stand_in = full.options["budget"]
    full_label = f"{stand_in:,} random problems, in place of all" if stand_in else "all the training problems"
    title = f"Fig. 6: {model_name(full.options['model_name_or_path'])} on word problems, by budget"
    figure, (row,) = plots.panels(title, 1, len(TUNED_METRICS), (5.4, 3.4))
    for axes, (metric, heading) in zip(row, TUNED_METRICS.items(), strict=True):
        ends, finals = [budgets[0], budgets[-1]], full.final(TEST, metric)
        plots.points(axes, ends, [finals, finals], "black", label=full_label, linestyle="--", linewidth=1, marker="")
        final_lines(axes, lines, "budget", TEST, metric, zoom=True)
        axes.set_xticks(budgets, [f"{budget:,}" for budget in budgets])
        axes.set(title=heading, xlabel=GSM8K.axis_label)
    plots.legend(figure, max_columns=4)
    origin = "come from the given file" if full.options["variants"] else "are made by rule; the paper's are GPT-4o's"
    before = full.curves(TEST, "acc_answer").values[:, 0].mean()
    caption = (
        f"Scores on the test problems after tuning with LoRA; before it, {before:.1%} of the answers were right. A "
        f"variant has its problem's structure with other numbers and names. Those here {origin}. {SHADES}"
    )
    return Plot("fig06-gsm8k", figure, caption)
