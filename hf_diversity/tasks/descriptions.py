"""How a report names a task's splits and scores."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Config = Mapping[str, Any]
ID, OOD, STRUCTURAL = "test_id", "test_ood", "test_structural_ood"
SPLIT_NAMES = {ID: "ID", OOD: "OOD", STRUCTURAL: "structural OOD"}


@dataclass(frozen=True)
class Metric:
    label: str
    is_share: bool = False
    """It lies in [0, 1], and more is better. Other metrics get an open scale."""
    chance: Callable[[Config], float] | None = None


@dataclass(frozen=True)
class Description:
    title: str
    axis: str = ""
    """The option that the task is about. Figures run over it whenever it varies."""
    axis_name: str = ""
    axis_label: str = ""
    main_metrics: tuple[str, ...] = ()
    """The metrics of a sweep's table. The first is the headline."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """The metrics that are drawn. Without any, all are."""
    split_meanings: Mapping[str, str] = field(default_factory=dict)
    named_by: tuple[str, ...] = ()
    """Options that name a setting better than those that follow from them."""
    follows_axis: tuple[str, ...] = ()
    """Options that the axis and the other options determine, so that they start no series of their own."""
    is_open: bool = False
    """Metrics that are not described are drawn too, and lead."""

    def metric(self, name: str) -> Metric:
        return self.metrics.get(name) or Metric(name, is_share=name.startswith("acc"))


SSDM = Description(
    title="Facts in templates (SSDM)",
    axis="div",
    axis_name="DIV",
    axis_label="DIV (share of templates per fact)",
    main_metrics=("acc_fact", "acc_pos", "loss_stat"),
    metrics={
        "acc_fact": Metric("Factual recall", True, lambda config: 1 / config["num_facts"]),
        "acc_pos": Metric("Position accuracy", True, lambda config: 1 / 2),
        "acc_pos_target": Metric("Any fact token in the slot", True),
        "acc_mem": Metric("Memorisation", True),
        "loss_fact": Metric("Factual loss", chance=lambda config: math.log(config["num_facts"])),
        "loss_pos": Metric("Position loss"),
        "loss_stat": Metric("Statistical loss"),
        "loss_stat_reverse": Metric("Statistical loss, reverse KL"),
    },
    split_meanings={
        ID: "facts in their training templates",
        OOD: "the same facts in other templates",
        STRUCTURAL: "one template's chain with another's slots",
    },
    named_by=("structure",),
)

TRACES = Description(
    title="Circuits: worked solutions",
    axis="num_structures",
    axis_name="N",
    axis_label="N (structures in training)",
    main_metrics=("acc_trace", "acc_answer"),
    metrics={
        "acc_trace": Metric("Whole trace right", True),
        "acc_answer": Metric("Answer right", True, lambda config: 1 / config["modulus"]),
        "first_wrong_step": Metric("First wrong step"),
    },
    split_meanings={ID: "trained structures", OOD: "novel structures"},
    follows_axis=("num_realizations",),
)
CLASSIFY = replace(
    TRACES,
    title="Circuits: classifying the value",
    main_metrics=("accuracy", "loss"),
    metrics={
        "accuracy": Metric("Accuracy", True, lambda config: 1 / config["modulus"]),
        "loss": Metric("Cross-entropy", chance=lambda config: math.log(config["modulus"])),
    },
)

TABLE = Description(
    title="Your data",
    axis="dataset",
    axis_label="training data",
    main_metrics=("acc_answer", "loss"),
    metrics={
        "acc_answer": Metric("Answer right", True),
        "acc_answer_low": Metric("95% interval, low end", True),
        "acc_answer_high": Metric("95% interval, high end", True),
        "acc_answer_strict": Metric("Answer right and marked", True),
        "unfinished": Metric("Share cut off"),
        "loss": Metric("Reference's cross-entropy"),
    },
    follows_axis=("data_digest", "max_steps"),
)
GSM8K = replace(
    TABLE,
    title="GSM8K",
    axis="budget",
    axis_name="K",
    axis_label="K (training rows)",
    follows_axis=("max_steps",),
)
CIRCUITS = replace(
    TABLE,
    title="Circuits: answers",
    axis="num_realizations",
    axis_name="M",
    axis_label="M (realisations of each structure)",
    metrics={**TABLE.metrics, "acc_answer": TRACES.metrics["acc_answer"]},
    split_meanings=TRACES.split_meanings,
    follows_axis=("num_structures",),
)

OWN_TASK = replace(TABLE, axis="", axis_label="", is_open=True)
BOOKKEEPING = ("matched_as_", "open_ended")  # scores that say how the others were made
BUILT_IN = {"ssdm": SSDM, "traces": TRACES, "classify": CLASSIFY, "circuits": CIRCUITS, "gsm8k": GSM8K, "table": TABLE}


def description_of(config: Config) -> Description:
    """A report imports no code that a run folder names, so a user's task is shown under its metrics' own names."""
    name = str(config.get("task", "Runs"))
    return BUILT_IN.get(name) or replace(OWN_TASK, title=name)


def split_name(split: str) -> str:
    """Such as `OOD`, or `OOD facts 0-2` for a group."""
    whole, _, group = split.partition("/")
    return f"{SPLIT_NAMES.get(whole, whole)} {group.replace('_', ' ')}".strip()
