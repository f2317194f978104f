"""The studies of *Stats or Facts*. Most of them read the main grid's runs, and train none of their own."""

from dataclasses import replace

from hf_diversity.studies.options import Scale
from hf_diversity.studies.stats_or_facts import analyses, cures
from hf_diversity.studies.stats_or_facts.claims.diversity import MAIN
from hf_diversity.studies.stats_or_facts.claims.dynamics import DEPTH, STAGES, STRUCTURAL_OOD
from hf_diversity.studies.stats_or_facts.claims.mechanism import CLUSTERING, HEADS, MINIMAL
from hf_diversity.studies.stats_or_facts.figures import data, diversity, dynamics, probes
from hf_diversity.studies.stats_or_facts.grids import AUTHORS, BOTH_VARY, HIGH, LOW, MODELS, PLANS, SLOTS_VARY, Plan
from hf_diversity.studies.study import Paper, Study


def studies(scale: Scale) -> list[Study]:
    plan = PLANS[scale]
    of_models = [
        [replace(study, model=model.name) for study in _of_model(replace(plan, model=model))] for model in MODELS
    ]
    lowest = {"structure": BOTH_VARY, "div": plan.divs[:3]}
    both = replace(plan, model=AUTHORS).main(**lowest) | plan.main(**lowest)
    return [
        Study("data", "The data", {}, [data.data_model]),
        *(study for alike in zip(*of_models, strict=True) for study in alike),
        Study("authors", "The two models side by side", both, [diversity.authors], analyses=[analyses.oracle()]),
        *cures.studies(plan),
    ]


def _of_model(plan: Plan) -> list[Study]:
    oracle = analyses.oracle()
    return [
        Study(
            "main",
            "Diversity and structure",
            plan.main(),
            [diversity.ood_heatmaps, diversity.checkpoints, diversity.id_heatmaps, diversity.oracle],
            MAIN,
            [oracle],
        ),
        Study("stages", "Stages of learning", plan.main(div=plan.stages_div), [dynamics.stages], STAGES),
        Study(
            "structural",
            "New pairings of chain and slots",
            plan.main(structure=BOTH_VARY),
            [diversity.structural],
            STRUCTURAL_OOD,
            [oracle],
        ),
        Study("depth", "Depth", plan.depths(), [diversity.depth], DEPTH),
        Study("minimal", "The minimal setting", plan.minimal(), [dynamics.minimal], MINIMAL),
        Study(
            "clustering",
            "Hidden states",
            plan.main(structure=SLOTS_VARY),
            [probes.clustering],
            CLUSTERING,
            [analyses.silhouettes(plan.rows_per_pair)],
        ),
        Study(
            "heads",
            "Attention heads",
            plan.main(structure=SLOTS_VARY, div=[LOW, HIGH]),
            [probes.heads],
            HEADS,
            [analyses.ablation(plan.rows_per_fact)],
        ),
    ]


PAPER = Paper("Stats or Facts, reproduced", studies, {scale: plan.description for scale, plan in PLANS.items()})
