"""From the verdict on each completion to a split's scores, and those in words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hf_diversity.evaluation.matching import is_open_ended

KIND = "matched_as_"


def summarize(verdicts: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """The interval is Wilson's, at 95%."""
    from scipy.stats import binomtest

    num_right, count = sum(verdict["is_right"] for verdict in verdicts), len(verdicts)
    low, high = binomtest(num_right, count).proportion_ci(method="wilson")
    kinds = [verdict["match"] for verdict in verdicts]
    return {
        "acc_answer": num_right / count,
        "acc_answer_low": float(low),
        "acc_answer_high": float(high),
        "acc_answer_strict": sum(verdict["is_right_strict"] for verdict in verdicts) / count,
        "unfinished": sum(verdict["stop"] == "length" for verdict in verdicts) / count,
        **{KIND + kind: size / count for kind, size in Counter(kinds).most_common()},
        **({"open_ended": 1.0} if is_open_ended([verdict["reference"] for verdict in verdicts], kinds) else {}),
    }


def in_words(scores: Mapping[str, float], before: Mapping[str, float] | None = None) -> str:
    """One split's main score, or how it changed."""
    name, form = "acc_answer", "{acc_answer:.3f} (95% interval {acc_answer_low:.3f} to {acc_answer_high:.3f})"
    shares = {metric.removeprefix(KIND): share for metric, share in scores.items() if metric.startswith(KIND)}
    remark = "matched as " + ", ".join(f"{kind} ({share:.0%})" if share < 1 else kind for kind, share in shares.items())
    if "open_ended" in scores:
        name, form, remark = "loss", "{loss:.3f}", "the references are free prose, so an exact match says little"
    change = f"went from {form.format(**before)} to" if before else "is"
    return f"{name} {change} {form.format(**scores)}" + (f"; {remark}" if shares else "")
