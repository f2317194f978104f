"""The paper's claims about the minimal setting (appendix F) and about a model's insides (appendix G)."""

from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts import analyses, measures
from hf_diversity.studies.stats_or_facts.claims.premises import FACT_CLUSTERS, learns_facts
from hf_diversity.studies.stats_or_facts.grids import HIGH, LOW, MINIMAL_SETTINGS
from hf_diversity.studies.stats_or_facts.measures import lowest, mean, silhouette
from hf_diversity.studies.thresholds import (
    FAILURE,
    NOTICEABLE,
    PERFECT,
    POSITIVE,
    SHORT,
    SIMILAR,
)
from hf_diversity.studies.verdicts import Claim
from hf_diversity.tasks.descriptions import ID, OOD


def _recall(runs: Results, count: int, num_layers: int, exposures: int, split: str = OOD) -> float:
    """With `count` templates, of which each fact is trained in `exposures`."""
    return runs.final(split, "acc_fact", num_templates=count, num_layers=num_layers, div=exposures / count)


MINIMAL = [
    Claim(
        "minimal-id-converges",
        "F",
        "In every minimal setting, ID recall ends perfect",
        "lowest final ID acc_fact",
        lambda runs: lowest(
            _recall(runs, count, num_layers, exposures, ID)
            for count, num_layers in MINIMAL_SETTINGS
            for exposures in (1, count - 1)
        ),
        PERFECT,
        SHORT,
        learns_facts(),
    ),
    Claim(
        "minimal-one-layer-suffices",
        "F",
        "With 3 templates and high diversity, one layer reaches perfect OOD recall",
        "final OOD acc_fact at DIV 2/3",
        lambda runs: _recall(runs, count=3, num_layers=1, exposures=2),
        PERFECT,
        SHORT,
        learns_facts(num_templates=3, num_layers=1),
    ),
    Claim(
        "minimal-one-layer-fails",
        "F",
        "At low diversity, the same model misses that solution",
        "final OOD acc_fact at DIV 1/3",
        lambda runs: _recall(runs, count=3, num_layers=1, exposures=1),
        FAILURE,
        SHORT,
        learns_facts(num_templates=3, num_layers=1),
    ),
    Claim(
        "minimal-depth-helps",
        "F",
        "With 3 templates and low diversity, four layers do better than one",
        "final OOD acc_fact at DIV 1/3, 4 layers minus 1",
        lambda runs: _recall(runs, 3, num_layers=4, exposures=1) - _recall(runs, 3, num_layers=1, exposures=1),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "minimal-five-templates-fail",
        "F",
        "With 5 templates and low diversity, four layers fail too",
        "final OOD acc_fact at DIV 1/5",
        lambda runs: _recall(runs, count=5, num_layers=4, exposures=1),
        FAILURE,
        SHORT,
        learns_facts(num_templates=5),
    ),
]

CLUSTERING = [
    Claim(
        "facts-cluster-most",
        "G",
        "Hidden states cluster by fact more than by template, in every layer",
        "silhouette by fact minus by template; lowest over layers, DIVs and both sets of pairs",
        lambda runs: lowest(
            silhouette(runs, div, "fact", pairs) - silhouette(runs, div, "template", pairs)
            for div in runs.values("div")
            for pairs in ("id", "id+ood")
        ),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "fact-clusters-cover-ood",
        "G",
        "Unseen pairs fall into the same fact clusters as seen ones",
        "silhouette by fact, ID against ID+OOD; mean absolute difference over layers and DIVs",
        lambda runs: mean(
            abs(silhouette(runs, div, "fact", "id") - silhouette(runs, div, "fact")) for div in runs.values("div")
        ),
        SIMILAR,
        SHORT,
        FACT_CLUSTERS,
    ),
    Claim(
        "template-clusters-fade",
        "G",
        "Higher diversity weakens the clustering by template",
        f"silhouette by template on ID+OOD, DIV {LOW} minus {HIGH}; mean over layers",
        lambda runs: mean(silhouette(runs, LOW, "template") - silhouette(runs, HIGH, "template")),
        POSITIVE,
        SHORT,
    ),
    Claim(
        "fact-clusters-stay",
        "G",
        "Higher diversity leaves the clustering by fact about as it is",
        f"silhouette by fact on ID+OOD, DIV {LOW} against {HIGH}; mean absolute difference over layers",
        lambda runs: mean(abs(silhouette(runs, LOW, "fact") - silhouette(runs, HIGH, "fact"))),
        SIMILAR,
        SHORT,
        FACT_CLUSTERS,
    ),
]


def _top_head_share(runs: Results, div: float) -> float:
    (records,) = runs.analysed(analyses.ABLATION, runs.one(div=div))
    return measures.top_head_share(records)


HEADS = [
    Claim(
        "heads-specialise",
        "G",
        "At high diversity a fact leans on particular heads; at low diversity on all alike",
        f"the top head's share of a fact's absolute logit changes, mean over facts; DIV {HIGH} minus {LOW}",
        lambda runs: _top_head_share(runs, HIGH) - _top_head_share(runs, LOW),
        NOTICEABLE,
        SHORT,
    )
]
