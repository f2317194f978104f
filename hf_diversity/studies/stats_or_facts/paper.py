"""The studies of *Stats or Facts*. Most of them read the main grid's runs, and train none of their own."""

from hf_diversity.studies.options import Scale
from hf_diversity.studies.stats_or_facts import analyses
from hf_diversity.studies.stats_or_facts.claims.diversity import AUTHORS, MAIN
from hf_diversity.studies.stats_or_facts.claims.dynamics import DEPTH, STAGES, STRUCTURAL_OOD
from hf_diversity.studies.stats_or_facts.claims.mechanism import CLUSTERING, HEADS, MINIMAL
from hf_diversity.studies.stats_or_facts.figures import data, diversity, dynamics, probes
from hf_diversity.studies.stats_or_facts.grids import BOTH_VARY, HIGH, LOW, PLANS, SLOTS_VARY
from hf_diversity.studies.study import Paper, Study


def studies(scale: Scale) -> list[Study]:
    plan, oracle = PLANS[scale], analyses.oracle()
    return [
        Study("data", "The data", {}, [data.data_model]),
        Study(
            "main",
            "Diversity and structure",
            {"main": plan.main()},
            [diversity.ood_heatmaps, diversity.checkpoints, diversity.id_heatmaps, diversity.oracle],
            MAIN,
            [oracle],
        ),
        Study("stages", "Stages of learning", {"main": plan.main(div=plan.stages_div)}, [dynamics.stages], STAGES),
        Study(
            "structural",
            "New pairings of chain and slots",
            {"main": plan.main(structure=BOTH_VARY)},
            [diversity.structural],
            STRUCTURAL_OOD,
            [oracle],
        ),
        Study("depth", "Depth", {"depth": plan.depths(1, 10), "main": plan.depths(4)}, [diversity.depth], DEPTH),
        Study("minimal", "The minimal setting", {"minimal": plan.minimal()}, [dynamics.minimal], MINIMAL),
        Study(
            "clustering",
            "Hidden states",
            {"main": plan.main(structure=SLOTS_VARY)},
            [probes.clustering],
            CLUSTERING,
            [analyses.silhouettes(plan.rows_per_pair)],
        ),
        Study(
            "heads",
            "Attention heads",
            {"main": plan.main(structure=SLOTS_VARY, div=[LOW, HIGH])},
            [probes.heads],
            HEADS,
            [analyses.ablation(plan.rows_per_fact)],
        ),
        Study(
            "authors",
            "The authors' model",
            {"authors": plan.on_authors_divs("authors"), "main": plan.on_authors_divs(plan.preset)},
            [diversity.authors],
            AUTHORS,
            [oracle],
        ),
    ]


PAPER = Paper("Stats or Facts, reproduced", studies, {scale: plan.description for scale, plan in PLANS.items()})
