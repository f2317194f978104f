"""When do two circuits have the same structure? Each form erases the numbers, and more than the form before it.

    >>> from hf_diversity.circuits.expression import parse
    >>> [structure_of(parse("9/3 - 2 + 5"), form) for form in FORMS]
    ['x/x-x+x', 'x+(x/x-x)', 'x+x/x-x', 'x+x*x-x']

`written` keeps the tree. `swapped` ignores the order of the two operands of + and *. `flat` reads a run of + and -,
or of * and /, as one operation whose operands have no order. `merged` also counts / as *, so that "half as many" and
"twice as many" are one structure.
"""

from collections.abc import Iterator
from typing import Literal, get_args

from hf_diversity.circuits.expression import BLANK, Expression, combine

Form = Literal["written", "swapped", "flat", "merged"]
FORMS: tuple[Form, ...] = get_args(Form)

_RUNS = {"+": "+-", "-": "+-", "*": "*/", "/": "*/"}  # each operator's run: the operation and its inverse


def structure_of(circuit: Expression, form: Form) -> str:
    if form == "written":
        return circuit.structure().text
    if form == "swapped":
        return circuit.structure().canonical().text
    return _flattened(circuit, merge=form == "merged").text


def _flattened(circuit: Expression, merge: bool) -> Expression:
    if not circuit.operands:
        return BLANK
    run = _RUNS[circuit.operator]
    operands = [
        (is_inverted and not (merge and run == "*/"), _flattened(operand, merge))
        for is_inverted, operand in _operands(circuit, run, False)
    ]
    (_, result), *rest = sorted(operands, key=lambda operand: (operand[0], operand[1].text))
    for is_inverted, operand in rest:
        result = combine(run[is_inverted], result, operand)
    return result


def _operands(circuit: Expression, run: str, is_inverted: bool) -> Iterator[tuple[bool, Expression]]:
    """The operands of a run, and whether each is subtracted or divides. The first never is."""
    if _RUNS.get(circuit.operator) != run:
        yield is_inverted, circuit
        return
    left, right = circuit.operands
    yield from _operands(left, run, is_inverted)
    yield from _operands(right, run, is_inverted != (circuit.operator == run[1]))
