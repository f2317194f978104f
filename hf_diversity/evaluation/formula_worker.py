"""The process in which `formulas.py` compares LaTeX: a JSON line in, a verdict out."""

import faulthandler
import json
import logging
import os
import signal
import sys
import warnings
from dataclasses import replace
from typing import Any

import math_verify
import sympy

_DEFAULTS = math_verify.LatexExtractionConfig(boxed_match_priority=0)
# Only LaTeX, since the route for plain expressions runs text as Python. Its units would take the t off `2t`.
_LATEX = replace(_DEFAULTS, normalization_config=replace(_DEFAULTS.normalization_config, units=False))
_DIGITS = 12


def are_equivalent(answer: str, expected: str) -> bool:
    found, gold = _parse(answer), _parse(expected)
    if all(isinstance(each, sympy.Expr) and each.is_number and each.is_finite for each in (*found, *gold)):
        # math-verify's tolerance is absolute, so that all tiny numbers would be equal
        for one, other in zip(found, gold, strict=False):
            if (
                abs((one - other).evalf(30)) > abs(other.evalf(30)) / 10**_DIGITS + sympy.Float("1e-100")
            ) is sympy.true:
                return False
    return math_verify.verify(gold, found, float_rounding=_DIGITS, allow_set_relation_comp=True, timeout_seconds=None)


def _parse(latex: str) -> list[Any]:
    return math_verify.parse(rf"\boxed{{{latex}}}", [_LATEX], "no_fallback", "first_match", parsing_timeout=0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    warnings.simplefilter("ignore")
    print(are_equivalent(r"\sqrt{4}(x+1)", "2x+2"), flush=True)  # the first call is slow, so it is not timed
    with open(os.devnull, "w") as nowhere:
        for line in sys.stdin:
            answer, expected, seconds = json.loads(line)
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)  # works inside a long C call too
            try:
                verdict = are_equivalent(answer, expected)
            except Exception:  # SymPy raises all kinds on what is no mathematics
                verdict = False
            faulthandler.cancel_dump_traceback_later()
            print(verdict, flush=True)


if __name__ == "__main__":
    main()
