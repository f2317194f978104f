"""The claims about diversity and structure: section 3.1 and appendix D."""

import numpy as np

from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts import measures
from hf_diversity.studies.stats_or_facts.claims.premises import improves, learns_facts
from hf_diversity.studies.stats_or_facts.grids import (
    BOTH_VARY,
    CHAINS_VARY,
    HIGH,
    LOW,
    MIDDLE,
    SLOTS_VARY,
    STRUCTURES,
    WITH_CHAINS,
    WITH_SLOTS,
)
from hf_diversity.studies.stats_or_facts.measures import highest, lowest
from hf_diversity.studies.thresholds import (
    FAILURE,
    LONG,
    MOSTLY,
    NEGLIGIBLE,
    NOTICEABLE,
    PERFECT,
    POSITIVE,
    SHORT,
)
from hf_diversity.studies.verdicts import Claim
from hf_diversity.tasks.descriptions import ID, OOD


def _id_finals(runs: Results, metric: str) -> list[float]:
    return [runs.final(ID, metric, structure=each, div=div) for each in STRUCTURES for div in runs.values("div")]


def _id_converges(name: str, metric: str, words: str) -> Claim:
    is_loss = metric.startswith("loss")
    return Claim(
        f"id-{name}-converges",
        "3.1, D",
        f"In distribution, {words} ends perfect, whatever the structure and DIV",
        f"worst final ID {metric} over structures and DIVs",
        lambda runs: (highest if is_loss else lowest)(_id_finals(runs, metric)),
        NEGLIGIBLE if is_loss else PERFECT,
        LONG,
        improves(ID, metric),
    )


def _id_same_pace(name: str, metric: str, words: str) -> Claim:
    return Claim(
        f"id-{name}-same-pace",
        "D",
        f"In distribution, {words} converges at nearly one pace for every DIV",
        f"range over DIVs of ID {metric} averaged over training; widest structure",
        lambda runs: highest(measures.pace_range(runs, ID, metric, structure=each) for each in STRUCTURES),
        NEGLIGIBLE,
        SHORT,
        improves(ID, metric, div=MIDDLE),
    )


def _low_diversity(div: float, steps: int) -> list[Claim]:
    return [
        Claim(
            f"recall-collapses-at-{div}",
            "3.1",
            f"Where slots vary, OOD recall fails badly at DIV {div}",
            "final OOD acc_fact; the higher of MC1Pos10 and MC10Pos10",
            lambda runs: highest(runs.final(OOD, "acc_fact", structure=each, div=div) for each in WITH_SLOTS),
            FAILURE,
            steps,
            learns_facts(div=div),
        ),
        Claim(
            f"position-slows-at-{div}",
            "3.1",
            f"Where slots vary, OOD position accuracy improves more slowly at DIV {div}",
            f"OOD acc_pos averaged over training, DIV {MIDDLE} minus {div}; the lower of MC1Pos10 and MC10Pos10",
            lambda runs: lowest(
                measures.lead(runs, OOD, "acc_pos", MIDDLE, div, structure=each) for each in WITH_SLOTS
            ),
            NOTICEABLE,
            steps,
        ),
        Claim(
            f"statistics-worsen-at-{div}",
            "3.1",
            f"Where chains vary, OOD statistical loss climbs again late in training at DIV {div}",
            "final OOD loss_stat minus its lowest; the lower of MC10Pos1 and MC10Pos10",
            lambda runs: lowest(measures.late_rise(runs, structure=each, div=div) for each in WITH_CHAINS),
            NOTICEABLE,
            steps,
        ),
    ]


def _slowdown(runs: Results, structure: str) -> float:
    return measures.lead(runs, OOD, "acc_fact", MIDDLE, HIGH, structure=structure)


MAIN = [
    _id_converges("recall", "acc_fact", "recall"),
    _id_converges("position", "acc_pos", "position accuracy"),
    _id_converges("statistics", "loss_stat", "the statistical loss"),
    _id_same_pace("position", "acc_pos", "position accuracy"),
    _id_same_pace("statistics", "loss_stat", "the statistical loss"),
    Claim(
        "id-recall-slows",
        "D",
        "In distribution, recall takes longer the higher DIV is",
        f"ID acc_fact averaged over training, DIV {LOW} minus {HIGH}; lowest structure",
        lambda runs: lowest(measures.lead(runs, ID, "acc_fact", LOW, HIGH, structure=each) for each in STRUCTURES),
        NOTICEABLE,
        SHORT,
    ),
    *_low_diversity(LOW, SHORT),
    *_low_diversity(0.2, LONG),  # the edge of the paper's range, where a short run cannot tell failure from delay
    Claim(
        "recall-never-recovers",
        "3.1, Fig. 3",
        "Where slots vary, more training does not repair the lowest diversity",
        f"best OOD acc_fact in the second half of training at DIV {LOW}; the higher of MC1Pos10 and MC10Pos10",
        lambda runs: highest(measures.best_late_recall(runs, structure=each, div=LOW) for each in WITH_SLOTS),
        FAILURE,
        LONG,
        learns_facts(div=LOW),
    ),
    Claim(
        "fixed-slots-spare-recall",
        "3.1",
        "With one pair of slots (MC10Pos1), low diversity does not break OOD recall",
        f"final OOD acc_fact at DIV {LOW}",
        lambda runs: runs.final(OOD, "acc_fact", structure=CHAINS_VARY, div=LOW),
        MOSTLY,
        SHORT,
        learns_facts(structure=CHAINS_VARY, div=LOW),
    ),
    Claim(
        "fixed-slots-delay-recall",
        "3.1",
        "In MC10Pos1, low diversity does delay OOD recall",
        f"OOD acc_fact averaged over training, DIV {MIDDLE} minus {LOW}",
        lambda runs: measures.lead(runs, OOD, "acc_fact", MIDDLE, LOW, structure=CHAINS_VARY),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "fixed-slots-spare-position",
        "3.1",
        "In MC10Pos1, DIV hardly matters to OOD position accuracy",
        "range over DIVs of OOD acc_pos averaged over training",
        lambda runs: measures.pace_range(runs, OOD, "acc_pos", structure=CHAINS_VARY),
        NEGLIGIBLE,
        SHORT,
        improves(OOD, "acc_pos", structure=CHAINS_VARY, div=MIDDLE),
    ),
    Claim(
        "position-same-pace",
        "3.1",
        "From moderate diversity up, OOD position accuracy converges at one pace",
        f"range over DIVs from {MIDDLE} of OOD acc_pos averaged over training; widest structure",
        lambda runs: highest(measures.pace_range(runs, OOD, "acc_pos", MIDDLE, structure=each) for each in STRUCTURES),
        NEGLIGIBLE,
        SHORT,
        improves(OOD, "acc_pos", div=MIDDLE),
    ),
    Claim(
        "one-chain-spares-statistics",
        "3.1",
        "With one chain (MC1Pos10), DIV hardly matters to the OOD statistical loss",
        "range over DIVs of final OOD loss_stat",
        lambda runs: np.ptp(
            [runs.final(OOD, "loss_stat", structure=SLOTS_VARY, div=div) for div in runs.values("div")]
        ),
        NEGLIGIBLE,
        SHORT,
        improves(OOD, "loss_stat", structure=SLOTS_VARY, div=MIDDLE),
    ),
    Claim(
        "diversity-costs-early",
        "3.1, Fig. 3",
        "On a short budget, middling diversity gives better OOD recall than high diversity",
        f"OOD acc_fact at the first checkpoint of Fig. 3 in MC10Pos10, DIV {MIDDLE} minus {HIGH}",
        lambda runs: measures.early_cost(runs, OOD, structure=BOTH_VARY),
        NOTICEABLE,
        SHORT,
    ),
    Claim(
        "one-chain-costs-less",
        "3.1",
        "High diversity slows OOD recall less in MC1Pos10 than in MC10Pos10",
        f"OOD acc_fact averaged over training, DIV {MIDDLE} minus {HIGH}; MC10Pos10 minus MC1Pos10",
        lambda runs: _slowdown(runs, BOTH_VARY) - _slowdown(runs, SLOTS_VARY),
        POSITIVE,
        SHORT,
    ),
    Claim(
        "diversity-pays-late",
        "3.1, Fig. 3",
        "With long training, the highest diversity catches up",
        f"final OOD acc_fact, the best DIV minus {HIGH}; worst structure",
        lambda runs: highest(measures.final_lag(runs, OOD, structure=each) for each in STRUCTURES),
        NEGLIGIBLE,
        LONG,
        improves(OOD, "acc_fact", div=HIGH),
    ),
]
