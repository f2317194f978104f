r"""Where a text states its answer: outside its reasoning, before its end, and after a mark or in a box.

    >>> before_next_question(without_reasoning("<think>Is it 3?</think>It is 4.\nQ: And 2 + 3?"))
    'It is 4.\n'

A mark governs the rest of its line, up to `REACH` characters. So reading takes linear time, and a marked answer is
settled as soon as that stretch is written.
"""

import functools
import re
from collections import deque
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

REACH = 120
MAX_NESTING = 20

_IN_BRACES = functools.reduce(lambda inner, _: rf"(?:[^{{}}\\]++|\\[\s\S]|\{{{inner}\}})*+", range(MAX_NESTING), "")
BOX = rf"\\(?:boxed|fbox)(?:\ ?\{{(?!\s*+\}})(?P<box>{_IN_BRACES})\}}|\ (?P<bare_box>[^\s${{}}]++))"
MARK = re.compile(
    rf"""(?=[\#<\\*AaFf])  # spares most characters the alternatives
    (?: {BOX} | (?: (?P<hashes>\#{{3,}}+) | \banswer\ is\b | \bfinal\ answer[*]{{0,2}}: | <answer>
                  | (?P<label>(?:^|(?<=\#\ ))[*]{{0,2}}(?:A|Answer)[*]{{0,2}}:) )[\s:*]*+ )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
WORD = re.compile(r"(?<![\\a-zA-Z])(?!sqrt|sin|cos|tan|log|exp)[a-zA-Z]{3,}|[^\W\x00-\u03ff]")

_BOX = re.compile(BOX)
_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning)>")
_END_TOKEN = re.compile(r"</s>|<eos>|<end_of_turn>|<\|\w{1,30}\|>|<｜end▁of▁sentence｜>")
_NEXT_QUESTION = re.compile(
    r"(?:\n|[.!?] )((?:#{1,4} |\*\*|\[)?(?:Q|Question|Problem|Human|User|Instruction)\**[:\]])|(</answer>)"
)


def without_reasoning(text: str, prompt: str = "") -> str:
    """The text up to its end token, less what stands in `<think>`, which the prompt's last line may have opened."""
    text = _END_TOKEN.split(text, maxsplit=1)[0]
    start = None if _opens_reasoning(prompt) else 0
    kept = []
    for index, tag in enumerate(_REASONING_TAG.finditer(text)):
        if tag[1] and (start is None or index == 0):  # a first tag that closes was opened by a chat template
            start = tag.end()
        elif not tag[1] and start is not None:
            kept.append(text[start : tag.start()])
            start = None
    return "".join(kept) + ("" if start is None else text[start:])


def has_ended(text: str) -> bool:
    return _END_TOKEN.search(text) is not None


def before_next_question(text: str) -> str:
    """Base models run on, and ask themselves a new question."""
    end = _NEXT_QUESTION.search(text, len(text) - len(text.lstrip()))
    return text[: end.start(end.lastindex or 0)] if end else text


def boxed(mark: re.Match[str]) -> str | None:
    return mark["box"] or mark["bare_box"]


def last_box(text: str) -> str | None:
    box = last(_BOX.finditer(text))
    return boxed(box) if box else None


def last(items: Iterable[T]) -> T | None:
    return next(iter(deque(items, maxlen=1)), None)


def _opens_reasoning(prompt: str) -> bool:
    tag = last(_REASONING_TAG.finditer(ending := prompt[-REACH:].rstrip()))
    return tag is not None and not tag[1] and tag.end() == len(ending)
