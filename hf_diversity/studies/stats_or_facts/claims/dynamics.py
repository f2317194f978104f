"""The paper's claims about the stages of learning (sections 3.2 and 3.3) and those of appendix E."""

from collections.abc import Iterator
from itertools import pairwise

from hf_diversity.report.settings import Setting
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts import measures
from hf_diversity.studies.stats_or_facts.claims.premises import improves, learns_facts
from hf_diversity.studies.stats_or_facts.grids import (
    CHAINS_VARY,
    HIGH,
    LOW,
    MIDDLE,
    STRUCTURES,
    WITH_SLOTS,
)
from hf_diversity.studies.stats_or_facts.measures import highest, lowest, mean, onset
from hf_diversity.studies.thresholds import (
    FAILURE,
    LATER,
    LONG,
    MOSTLY,
    NEGLIGIBLE,
    NOTICEABLE,
    POSITIVE,
    SHORT,
)
from hf_diversity.studies.verdicts import Claim, Rule
from hf_diversity.tasks.descriptions import OOD, STRUCTURAL


def _structures(runs: Results) -> Iterator[Setting]:
    return (runs.one(structure=structure) for structure in STRUCTURES)


STAGES = [
    Claim(
        "statistics-before-position",
        "3.2",
        "The chain's statistics are learned before the position rule",
        "step at which the position stage begins, over that of the statistics stage; lowest structure",
        lambda runs: lowest(onset(each, "position") / onset(each, "statistics") for each in _structures(runs)),
        LATER,
        SHORT,
    ),
    Claim(
        "facts-come-last",
        "3.2",
        "Facts are learned only once statistics and positions have levelled off",
        "share of their way that both earlier stages have come when the fact stage begins; lowest structure",
        lambda runs: lowest(
            measures.progress_when_facts_begin(each, stage)
            for each in _structures(runs)
            for stage in ("statistics", "position")
        ),
        Rule("at least", 1 - measures.BEGUN),
        SHORT,
    ),
    Claim(
        "fixed-slots-come-sooner",
        "3.2",
        "The position rule is learned sooner with one pair of slots",
        "step at which the position stage begins, the earlier of MC1Pos10 and MC10Pos10 over MC10Pos1",
        lambda runs: (
            lowest(onset(runs.one(structure=each), "position") for each in WITH_SLOTS)
            / onset(runs.one(structure=CHAINS_VARY), "position")
        ),
        LATER,
        SHORT,
    ),
    Claim(
        "hallucination",
        "3.3",
        "For a while the model puts a fact token in the right slot, but mostly the wrong one",
        "peak of OOD acc_pos_target minus acc_fact once the position stage has begun; lowest structure",
        lambda runs: lowest(measures.peak_over_recall(each, "acc_pos_target") for each in _structures(runs)),
        MOSTLY,
        SHORT,
    ),
    Claim(
        "memorisation-rises",
        "3.3",
        "Before it recalls, the model answers with targets that it was trained on in that template",
        "peak of OOD acc_mem minus acc_fact once the position stage has begun; lowest structure",
        lambda runs: lowest(measures.peak_over_recall(each, "acc_mem") for each in _structures(runs)),
        MOSTLY,
        SHORT,
    ),
    Claim(
        "memorisation-falls",
        "3.3",
        "With more training, those answers give way to the right one",
        "peak of OOD acc_mem once the position stage has begun, minus its final value; lowest structure",
        lambda runs: lowest(map(measures.memorisation_drop, _structures(runs))),
        NOTICEABLE,
        SHORT,
    ),
]


def _gap(runs: Results, metric: str, higher: str, lower: str) -> float:
    divs = [div for div in runs.values("div") if div >= MIDDLE]
    return mean(runs.final(higher, metric, div=div) - runs.final(lower, metric, div=div) for div in divs)


STRUCTURAL_OOD = [
    Claim(
        "structural-recall-collapses",
        "E.1",
        "On new pairings of chain and slots, recall fails badly at low diversity",
        f"final structural OOD acc_fact at DIV {LOW}",
        lambda runs: runs.final(STRUCTURAL, "acc_fact", div=LOW),
        FAILURE,
        SHORT,
        learns_facts(div=LOW),
    ),
    Claim(
        "structural-costs-early",
        "E.1",
        "On new pairings, middling diversity leads in mid-training",
        f"structural OOD acc_fact at the first checkpoint, DIV {MIDDLE} minus {HIGH}",
        lambda runs: measures.early_cost(runs, STRUCTURAL),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "structural-pays-late",
        "E.1",
        "On new pairings, high diversity catches up with long training",
        f"final structural OOD acc_fact, the best DIV minus {HIGH}",
        lambda runs: measures.final_lag(runs, STRUCTURAL),
        NEGLIGIBLE,
        LONG,
        improves(STRUCTURAL, "acc_fact", div=HIGH),
    ),
    Claim(
        "structural-recall-is-lower",
        "E.1",
        "Recall on new pairings stays clearly below ordinary OOD recall",
        f"final acc_fact, OOD minus structural OOD; mean over DIVs from {MIDDLE}",
        lambda runs: _gap(runs, "acc_fact", OOD, STRUCTURAL),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "structural-statistics-suffer",
        "E.1",
        "New pairings hurt the statistical loss",
        f"final loss_stat, structural OOD minus OOD; mean over DIVs from {MIDDLE}",
        lambda runs: _gap(runs, "loss_stat", STRUCTURAL, OOD),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "structural-position-fails",
        "E.1",
        "On new pairings, position accuracy drops at low diversity",
        f"structural OOD acc_pos averaged over training, DIV {MIDDLE} minus {LOW}",
        lambda runs: measures.lead(runs, STRUCTURAL, "acc_pos", MIDDLE, LOW),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "structural-position-same-pace",
        "E.1",
        "At other DIVs, position accuracy on new pairings is much the same",
        f"range over DIVs from {MIDDLE} of structural OOD acc_pos averaged over training",
        lambda runs: measures.pace_range(runs, STRUCTURAL, "acc_pos", MIDDLE),
        NEGLIGIBLE,
        SHORT,
        improves(STRUCTURAL, "acc_pos", div=MIDDLE),
    ),
]

DEPTHS = (1, 4, 10)


def _recall_pace(runs: Results, num_layers: int) -> float:
    divs = [div for div in runs.values("div") if div >= MIDDLE]
    return mean(runs.average(OOD, "acc_fact", num_layers=num_layers, div=div) for div in divs)


DEPTH = [
    Claim(
        "depth-is-no-cure",
        "E.2",
        "The failure of recall at the lowest diversity stays at every depth",
        f"final OOD acc_fact at DIV {LOW}; the highest of 1, 4 and 10 layers",
        lambda runs: highest(runs.final(OOD, "acc_fact", num_layers=each, div=LOW) for each in DEPTHS),
        FAILURE,
        SHORT,
        learns_facts(div=LOW),
    ),
    Claim(
        "every-depth-costs-early",
        "E.2",
        "At every depth, middling diversity leads in mid-training",
        f"OOD acc_fact at the first checkpoint, DIV {MIDDLE} minus {HIGH}; lowest depth",
        lambda runs: lowest(measures.early_cost(runs, OOD, num_layers=each) for each in DEPTHS),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "every-depth-pays-late",
        "E.2",
        "At every depth, high diversity catches up with long training",
        f"final OOD acc_fact, the best DIV minus {HIGH}; worst depth",
        lambda runs: highest(measures.final_lag(runs, OOD, num_layers=each) for each in DEPTHS),
        NEGLIGIBLE,
        LONG,
        improves(OOD, "acc_fact", div=HIGH),
    ),
    Claim(
        "deeper-is-faster",
        "E.2",
        "10 layers learn in fewer steps than 4, and 4 in fewer than 1",
        f"OOD acc_fact averaged over training and DIVs from {MIDDLE}; the smaller of the two gains",
        lambda runs: lowest(_recall_pace(runs, deep) - _recall_pace(runs, flat) for flat, deep in pairwise(DEPTHS)),
        POSITIVE,
        SHORT,
    ),
    Claim(
        "depth-helps-position",
        "E.2",
        "At low diversity, a deeper model slowly gains position accuracy",
        f"final OOD acc_pos at DIV {LOW}, 10 layers minus 1",
        lambda runs: (
            runs.final(OOD, "acc_pos", num_layers=10, div=LOW) - runs.final(OOD, "acc_pos", num_layers=1, div=LOW)
        ),
        NOTICEABLE,
        LONG,
    ),
]
