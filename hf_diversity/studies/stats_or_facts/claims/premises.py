"""What a claim takes for granted. A model that learns nothing also "fails", and does so "at one pace"."""

from typing import Any

from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts import measures
from hf_diversity.studies.stats_or_facts.grids import LOW
from hf_diversity.studies.verdicts import Premise
from hf_diversity.tasks.descriptions import ID


def improves(split: str, metric: str, **where: Any) -> Premise:
    """In each of these runs the score ends as far on as a stage of learning that has begun."""

    def is_met(runs: Results) -> bool:
        settings = runs.select(**where)
        return bool(settings) and all(measures.way(each, split, metric)[-1] >= measures.BEGUN for each in settings)

    return Premise(f"{split} {metric} does not improve", is_met)


def learns_facts(**where: Any) -> Premise:
    return improves(ID, "acc_fact", **where)


def _has_fact_clusters(runs: Results) -> bool:
    return learns_facts(div=LOW).is_met(runs) and measures.silhouette(runs, LOW, "fact", "id").max() > 0


FACT_CLUSTERS = Premise("no layer has learned clusters of facts", _has_fact_clusters)
