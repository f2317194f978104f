"""What the paper leaves open: what prevents the collapse of recall at the lowest DIV, and where in a model it lies.

All runs are in MC10Pos10, and start from GPT-2's settings. There are no claims to judge, so each question has a figure.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hf_diversity.models.options import PARTS
from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts.grids import BOTH_VARY, LOW, MIDDLE, Grids, Plan
from hf_diversity.studies.study import Study
from hf_diversity.tasks.descriptions import ID, OOD, SSDM

Cases = Mapping[str, Mapping[str, Any]]
"""By its label, the options that single out a setting."""

PLAIN = {"model_type": "gpt2", "optim": "adamw", "weight_decay": 0, "dropout": 0}
REMEDIES: Cases = {
    "GPT-2 with AdamW": PLAIN,
    "Llama": PLAIN | {"model_type": "llama"},
    "Mamba": PLAIN | {"model_type": "mamba"},
    "Muon": PLAIN | {"optim": "muon"},
    "Weight decay 0.1": PLAIN | {"weight_decay": 0.1},
    "Dropout 0.1": PLAIN | {"dropout": 0.1},
}
SPELL = 0.1  # of a run's steps
TRANSPLANTS: Cases = {part: {"div": LOW, "init_parts": part, "freeze": part} for part in PARTS}
RETRAININGS: Cases = {
    part: {"div": MIDDLE, "init_parts": "all", "freeze": ",".join(other for other in PARTS if other != part)}
    for part in PARTS
}
RECALL = SSDM.metric("acc_fact")
DOTS = "Each dot is a seed, and a bar is their mean."


def studies(plan: Plan) -> list[Study]:
    low, both = plan.main(structure=BOTH_VARY, div=LOW), plan.main(structure=BOTH_VARY, div=[LOW, MIDDLE])
    changed = [config for case in REMEDIES.values() if case != PLAIN for config in plan.grid(div=LOW, **case)]
    spells = _spells(changed[0].max_steps)
    scheduled = [config for case in spells.values() if case["div_schedule"] for config in plan.grid(**case)]
    return [
        Study("cures", "Other models and training", low | {"remedies": changed}, [remedies]),
        Study("cures", "A spell of diverse data", both | {"spells": scheduled}, [partial(spell_curves, spells)]),
        Study("cures", "The part that fails", both, [parts], sequel=partial(_children, plan)),
    ]


def _spells(num_steps: int) -> Cases:
    length = round(SPELL * num_steps)
    return {
        f"DIV {LOW} throughout": {"div": LOW, "div_schedule": None},
        "Early spell": {"div": LOW, "div_schedule": f"0:{MIDDLE},{length}:{LOW}"},
        "Late spell": {"div": LOW, "div_schedule": f"{num_steps - length}:{MIDDLE}"},
        f"DIV {MIDDLE} throughout": {"div": MIDDLE, "div_schedule": None},
    }


def _children(plan: Plan, parents: Results) -> Grids:
    """A child trains at the other DIV than its parent."""
    return {
        "parts": [
            child
            for parent, run in parents.planned.items()
            if run.status == "finished"
            for case in (TRANSPLANTS if parent.div == MIDDLE else RETRAININGS).values()
            for child in plan.grid(**case, init_from=run.path, seed=parent.seed)
        ]
    }


def remedies(results: Results) -> Plot:
    figure, (row,) = plots.panels(f"Final recall at DIV {LOW}, with other models and training", 1, 2, (4.6, 2.9))
    for axes, split, title in zip(row, (OOD, ID), ("In new templates (OOD)", "In trained ones (ID)"), strict=True):
        _bars(axes, results, REMEDIES, split, title)
    caption = "Each row changes one thing. A low OOD score is a failure to generalize only if the ID score is high."
    return Plot("cures-models-and-training", figure, f"{caption} {DOTS}")


def spell_curves(spells: Cases, results: Results) -> Plot:
    figure, ((axes,),) = plots.panels("OOD recall with a short spell of diverse data", 1, 1, (7, 3.2))
    for (label, case), colour in zip(spells.items(), plots.ramp(len(spells)), strict=True):
        plots.curve(axes, results.curves(OOD, "acc_fact", **case), colour, label=label, marker="o", markersize=3)
    plots.step_axis(axes, log=False)
    plots.score_axis(axes, RECALL, results.select())
    plots.legend(figure, max_columns=3)
    caption = (
        f"A spell is {SPELL:.0%} of the steps at DIV {MIDDLE}, in a run at DIV {LOW}. OOD pairs of a template and a "
        f"fact are unseen throughout a run. {plots.SHADES}"
    )
    return Plot("cures-diverse-spell", figure, caption)


def parts(results: Results) -> Plot:
    figure, ((left, right),) = plots.panels("Final OOD recall when one part has seen diverse data", 1, 2, (4.6, 2.9))
    none, every = ({"div": div, "init_from": None} for div in (LOW, MIDDLE))
    for axes, cases, title in ((left, TRANSPLANTS, "Transplanted"), (right, RETRAININGS, "Retrained")):
        _bars(axes, results, {"no part": none, **cases, "the whole model": every}, OOD, title)
    caption = (
        f"Left: the part is taken from a model that was trained at DIV {MIDDLE}, and is frozen while the rest is "
        f"trained anew at DIV {LOW}. Right: in a model that was trained at DIV {LOW}, only the part is trained on, at "
        f"DIV {MIDDLE}. OOD pairs are unseen in both stages. {DOTS}"
    )
    return Plot("cures-parts", figure, caption)


def _bars(axes: Axes, results: Results, cases: Cases, split: str, title: str) -> None:
    for place, case in enumerate(cases.values()):
        if finals := [value for setting in results.select(**case) for value in setting.final(split, "acc_fact")]:
            axes.barh(place, np.mean(finals), 0.6, color=plots.BLUE, alpha=0.3)
            axes.plot(finals, [place] * len(finals), "o", color=plots.BLUE, markersize=4)
    axes.set(title=title, xlabel=RECALL.label, xlim=(-0.03, 1.03), ylim=(len(cases) - 0.5, -0.5))
    axes.set_yticks(range(len(cases)), list(cases))
