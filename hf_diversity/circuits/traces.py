"""The two ways to write a worked solution, and to read one back.

    steps (appendix D of the paper)              compact

    Question: 4*(5*2+5)                          4*(5*2+5)=
    CoT:
    -------------------------------------------  -------------  the prompt ends, the completion begins
    We solve this step by step:                  4*(0+5)=4*5=0
    1. 4*(10+5)
    2. 4*15
    3. 60
    4. 60 Mod 10, the final answer is 0.

Reading is for what a model wrote. It never fails, ignores spacing, and stops at the first answer.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hf_diversity.circuits.options import TraceStyle

_OPENING = "We solve this step by step:"
_NUMBERED_LINE = re.compile(r"^[ \t]*\d+\.[ \t](.*)", re.MULTILINE)
_STATED_ANSWER = re.compile(r"final answer is\s*(-?\d+)(?![.,]?\d)")
_LONE_NUMBER = re.compile(r"\s*(\d+)(?![.,]?\d|\s*[-+*×()])")
_SPACING = re.compile(r"(?<![\s\d])\s+|(?<!\s)\s+(?![\s\d])")  # all of it, but for what keeps two numbers apart


class Trace(NamedTuple):
    """The steps without their numbering and spacing, and the answer, if one was given."""

    steps: list[str]
    answer: str | None


def write_prompt(style: TraceStyle, expression: str) -> str:
    return f"{expression}=" if style == "compact" else f"Question: {expression}\nCoT:\n"


def write_completion(style: TraceStyle, steps: Sequence[str], modulus: int, label: str) -> str:
    """`steps` ends with the value, or in the compact style with the label."""
    if style == "compact":
        return "=".join(steps)
    lines = [*steps, f"{steps[-1]} Mod {modulus}, the final answer is {label}."]
    return "\n".join([_OPENING, *(f"{number}. {line}" for number, line in enumerate(lines, 1))])


def style_of(completion: str) -> TraceStyle:
    """The style of a completion from the dataset."""
    return "steps" if _STATED_ANSWER.search(completion) else "compact"


def read_trace(style: TraceStyle, text: str) -> Trace:
    steps, answer = _read_compact(text) if style == "compact" else _read_steps(text)
    return Trace([_SPACING.sub("", step.strip().replace("×", "*")) for step in steps], answer)


def _read_compact(text: str) -> Trace:
    """The chain ends at its first lone number, or else with its line or at a special token."""
    steps = re.split(r"[\n<]", text.lstrip(), maxsplit=1)[0].split("=")
    for position, step in enumerate(steps):
        if answer := _LONE_NUMBER.match(step):
            return Trace([*steps[:position], answer[1]], answer[1])
    return Trace(steps, None)


def _read_steps(text: str) -> Trace:
    """The solution ends at its first answer, or else where the model asks itself a new question."""
    text = text.partition("Question:")[0]
    if answer := _STATED_ANSWER.search(text):
        return Trace(_NUMBERED_LINE.findall(text[: answer.end()]), answer[1])
    return Trace(_NUMBERED_LINE.findall(text), None)
