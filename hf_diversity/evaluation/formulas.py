"""Answers in LaTeX: finding one in a text, and whether two are equivalent.

SymPy can take for ever, as on `9^{9^{9^9}}`, and only the main thread can be interrupted. So it runs in a process of
its own, which starts when first needed and ends itself when a comparison takes too long.
"""

import atexit
import functools
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from hf_diversity.word_problems import answers, marks

MAX_LENGTH = 1_000
MAX_SECONDS = 5.0

_SPAN = re.compile(
    r"(?<!\\)\$\$?((?:[^$\\]|\\.){1,1000}+)\$\$?|\\[(\[]((?:[^\\]|\\[^()\[\]]){1,1000}+)\\[)\]]", re.DOTALL
)
_TEXT = re.compile(r"\\(?:text[a-z]*+|mbox|mathrm|operatorname|begin|end) ?\{[^{}]*+\}")
_COMMAND = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|infty|cdot|times|pm|cup|[lg]eq?|left|begin|text[a-z]*|math[a-z]+|binom|circ|overline"
    r"|sin|cos|tan|cot|sec|csc|log|ln|alpha|beta|gamma|theta|lambda|phi|omega|emptyset|in|mbox)(?![a-zA-Z])|\\\{"
)
_ALGEBRA = re.compile(
    r"[\w)]\^[-\w({]|[π√∞]|\bsqrt\(|\A[(\[][^,]++,.*[)\]]\Z|\A-?\d++[a-z]\Z(?<!0s)"
    r"|(?<![a-zA-Z])[a-z]\)? ?[-+*/=<>≤≥] ?[-(]?(?:\d|[a-z]\b)|[\d)] ?[-+*/=<>≤≥] ?\(?\d*+[a-z]\b"
)
_NOT_MATH = re.compile(r"['\"`#@?;\n]|[a-z]\[|[-+*/=!]=|\+\+|&&|[a-zA-Z]\.[a-zA-Z]|\A\^|\[[a-zA-Z]-|\\[dws]\b")
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle|q?quad)(?![a-zA-Z])|(?<!\\)\\[,;! ]|\\?\$|\s")
_UNIT = re.compile(r"(?<=[\d}a-z])(?:\s|\\[, ])*+\\(?:text|mbox)\{[a-z ./]++\}(?:\^\{?\d\}?)?\Z")
_OPTION = re.compile(r"\s*+(?:\\(?:text|math)[a-z]*+\{ ?)?\(?([A-E])(?:\)|(?=\}?\Z))(?:[ }~]|\\[ ,])*+(?=[-\d\\]|\Z)")
_SIGNS = str.maketrans({"π": r"\pi ", "∞": r"\infty ", "−": "-", "×": r"\times ", "≤": r"\le ", "≥": r"\ge "})
_LOCK = threading.Lock()


class Formula(NamedTuple):
    latex: str
    """Empty if the text gives none."""
    is_marked: bool = False


def is_formula(text: str) -> bool:
    """Whether it is mathematics and nothing else. Dates, scores and ranges, such as `3-1`, are not."""
    if len(text) > MAX_LENGTH or not _is_wordless(text):
        return False
    return bool(_COMMAND.search(text) or (not _NOT_MATH.search(text) and _ALGEBRA.search(text.strip("$."))))


def read_formula(text: str) -> Formula:
    """The last box; else what the last mark governs; else the last formula or number."""
    if box := marks.last_box(text):
        return Formula(box, is_marked=True)
    mark = marks.last(each for each in marks.MARK.finditer(text) if each["hashes"] != "###")
    rest = text[mark.end() if mark else 0 :].strip()
    line = (rest.partition("\n")[0] if mark else rest).strip("* ").removesuffix(".").rstrip("*")
    span = _SPAN.match(rest)
    if line and _is_wordless(line) and not (span and span.end() >= len(line)):
        return Formula(line.replace("$", "") if span else line, is_marked=True)
    if span and (mark or span.end() >= len(line)):
        return Formula(span[1] or span[2], is_marked=True)
    span = marks.last(each for each in _SPAN.finditer(rest) if _is_wordless(each[0]))
    after = rest[span.end() :] if span else rest
    ending = re.split(r"[a-zA-Z]{2}:? ", after[-MAX_LENGTH:])[-1].strip().removesuffix(".")
    if is_formula(ending):
        return Formula(ending)
    answer = answers.read_answer(mark[0] + after if mark and not span else after)
    if answer.number is not None:
        return Formula(str(answer.number), answer.is_marked)
    return Formula(span[1] or span[2] if span else "")


def are_equivalent(answer: str, expected: str) -> bool:
    """Numbers are compared exactly. Past `MAX_LENGTH` or `MAX_SECONDS`, only the same spelling is right."""
    if not answer.strip():
        return False
    if _spelling(answer) == _spelling(expected):
        return True
    if max(len(answer), len(expected)) > MAX_LENGTH:
        return False
    chosen, option = _OPTION.match(answer), _OPTION.match(expected)  # contests box a letter and its value: (B) 12
    if chosen and option:
        return chosen[1] == option[1]
    answer, expected = answer[chosen.end() if chosen else 0 :], expected[option.end() if option else 0 :]
    values = answers.plain_number(answer), answers.plain_number(expected)
    if None not in values and not ("=" in answer and "=" in expected):
        return values[0] == values[1]
    if any(marks.WORD.search(each) and _TEXT.fullmatch(each.strip()) for each in (answer, expected)):
        return False  # words are no products of letters
    return _ask_worker(_for_parser(answer), _for_parser(expected))


def _is_wordless(text: str) -> bool:
    """Short products such as `2abc` are no words, if they stand among signs."""
    text = re.sub(r"(?<=[\d{^+=])[a-z]{3}\b|\b[a-z]{3}(?=[\^}+])", "", _TEXT.sub("", text))
    return not marks.WORD.search(text) and not re.search(r"\b(?:is|it|so|be|we|of|to) ", text, re.IGNORECASE)


def _spelling(latex: str) -> str:
    latex = re.sub(r"\\(?:text[a-z]*+|mbox)\{([^{}]*+)\}", r"\1", re.sub(r"\\[dt]frac", r"\\frac", latex))
    latex = _LAYOUT.sub("", latex).removesuffix(".")
    return latex.lower() if latex.isalpha() and len(latex) > 2 else latex


def _for_parser(latex: str) -> str:
    latex = re.sub(r"√(\d++|[a-z]|\([^()]*+\))", r"\\sqrt{\1}", latex.strip().translate(_SIGNS))
    return _UNIT.sub("", latex).replace("**", "^")


@functools.lru_cache(maxsize=4096)
def _ask_worker(answer: str, expected: str) -> bool:
    with _LOCK:
        worker, reply = _worker(os.getpid()), ""
        assert worker.stdin
        assert worker.stdout
        try:
            print(json.dumps([answer, expected, MAX_SECONDS]), file=worker.stdin, flush=True)
            reply = worker.stdout.readline()
        finally:
            if not reply:  # it ran out of time, or we were interrupted and its reply would answer the next question
                _stop(worker)
                _worker.cache_clear()
        return reply.strip() == "True"


@functools.cache
def _worker(parent: int) -> subprocess.Popen[str]:
    """A forked process gets a worker of its own."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("formula_worker.py"))]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(_stop, worker)
    if not (worker.stdout and worker.stdout.readline()):
        raise RuntimeError("the process that compares formulas did not start; its error is printed above")
    return worker


def _stop(worker: subprocess.Popen[str]) -> None:
    with worker:
        worker.kill()
