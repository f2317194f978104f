"""Structures of arithmetic: a circuit without its numbers."""

from collections.abc import Sequence

from hf_diversity.circuits.expression import Expression, parse
from hf_diversity.core.options import InputError
from hf_diversity.data.example import Example
from hf_diversity.structures.finder import Finder, Label
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.forms import Form, structure_of

SOLUTIONS = "worked solutions"


def fit(sample: Sequence[Example], form: Form) -> Finder:
    """From worked solutions, unless more completions or more prompts are bare expressions."""
    finders = [
        Finder(SOLUTIONS, lambda rows: [label_of_problem(row.prompt, row.completion, form) for row in rows]),
        Finder(
            "the completions' expressions", lambda rows: labels_of_expressions([row.completion for row in rows], form)
        ),
        Finder(
            "the prompts' expressions",
            lambda rows: labels_of_expressions([row.prompt.rstrip("=? \n") for row in rows], form),
        ),
    ]
    return max(finders, key=lambda finder: sum(bool(label.depth) for label in finder.label(sample[:200])))


def label_of_problem(question: str, solution: str, form: Form) -> Label:
    circuit, _, reason = extract(question, solution)
    return Label(reason=str(reason)) if circuit is None else label_of_circuit(circuit, form)


def labels_of_expressions(texts: Sequence[str], form: Form) -> list[Label]:
    return [_label_of_expression(text, form) for text in texts]


def _label_of_expression(text: str, form: Form) -> Label:
    try:
        circuit = parse(text)
        if "x" not in circuit.text:
            circuit.value()
    except InputError:
        return Label(reason="the expression is not arithmetic with + - * /, is too large, or divides by zero")
    return label_of_circuit(circuit, form)


def label_of_circuit(circuit: Expression, form: Form) -> Label:
    return Label(structure_of(circuit, form), circuit.depth)
