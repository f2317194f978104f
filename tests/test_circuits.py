"""The dataset's promises, checked with Python's own parser and arithmetic in place of ours."""

import ast
import itertools
import re
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_diversity.circuits.balance import allocate
from hf_diversity.circuits.expression import parse
from hf_diversity.circuits.grammar import Grammar
from hf_diversity.circuits.layout import Layout
from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.circuits.plan import check_feasible, possible_num_structures
from hf_diversity.circuits.realizations import Realizer
from hf_diversity.circuits.splits import circuit_splits
from hf_diversity.core.options import InputError

SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}


def tree(text):
    """Nested (operator, left, right), with integers or "x" at the leaves."""

    def convert(node):
        if isinstance(node, ast.BinOp):
            return SYMBOLS[type(node.op)], convert(node.left), convert(node.right)
        return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)

    return convert(ast.parse(text, mode="eval").body)


def fold(node, leaf, join):
    if not isinstance(node, tuple):
        return leaf(node)
    return join(node[0], fold(node[1], leaf, join), fold(node[2], leaf, join))


def value(node):
    return fold(node, int, lambda symbol, a, b: {"+": a + b, "-": a - b, "*": a * b}[symbol])


def depth(node):
    return fold(node, lambda _: 0, lambda _, a, b: 1 + max(a, b))


def relabel(node, leaf):
    return fold(node, leaf, lambda *parts: parts)


def unordered(node):
    return fold(node, str, lambda symbol, *pair: (symbol, pair if symbol == "-" else frozenset(pair)))


def step(node):
    return value(node) if depth(node) <= 1 else (node[0], step(node[1]), step(node[2]))


def subtrees(node, wanted):
    assert node == "x" or depth(node) >= wanted, "an operator stands outside every component"
    if depth(node) <= wanted:
        return [] if node == "x" else [node]
    return subtrees(node[1], wanted) + subtrees(node[2], wanted)


def generate(**options):
    return {name: table.to_pydict() for name, table in circuit_splits(CircuitOptions(**options)).items()}


def check_promises(options):
    train, test_id, test_ood = splits = generate(**options.model_dump()).values()
    assert list(Counter(train["structure"]).values()) == [options.num_realizations] * options.num_structures
    assert len(test_id["label"]) == len(test_ood["label"]) == options.test_size
    expressions = [text for split in splits for text in split["expression"]]
    assert len(set(expressions)) == len(expressions)
    for split in splits:
        assert np.ptp(np.bincount(split["label"], minlength=options.modulus)) <= 1
    assert set(test_id["structure"]) <= set(train["structure"])
    seen, novel = ({unordered(tree(text)) for text in set(split["structure"])} for split in (train, test_ood))
    assert not seen & novel
    assert set(itertools.chain(*test_ood["components"])) <= set(itertools.chain(*train["components"]))


@pytest.mark.parametrize("trace_style", ["steps", "compact"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"operators": "+-*", "depth": 4, "component_depth": 2},
        {"operators": "-*", "min_operand": 3, "max_operand": 40, "modulus": 7},
        {"operators": "-*", "depth": 5, "min_operand": 90, "max_operand": 99},  # beyond 64 bits
    ],
)
def test_every_row_is_recomputed(options, trace_style):
    options = CircuitOptions(num_structures=12, num_realizations=3, test_size=10, trace_style=trace_style, **options)
    for row in (row for table in circuit_splits(options).values() for row in table.to_pylist()):
        node = tree(row["expression"])
        assert depth(node) == options.depth
        assert relabel(node, lambda _: "x") == tree(row["structure"])
        assert list(map(tree, row["components"])) == subtrees(tree(row["structure"]), options.component_depth)
        operands = list(map(int, re.findall(r"\d+", row["expression"])))
        assert options.min_operand <= min(operands) <= max(operands) <= options.max_operand
        exact, label = value(node), value(node) % options.modulus
        assert (row["value"], row["label"]) == (exact, label)
        expected = [node := step(node) for _ in range(options.depth)]
        if trace_style == "compact":
            assert row["prompt"] == row["expression"] + "="
            written, modulus = row["completion"].split("="), options.modulus
            expected = [relabel(node, lambda number: number % options.modulus) for node in expected]
        else:
            assert row["prompt"] == f"Question: {row['expression']}\nCoT:\n"
            opening, *lines, closing = row["completion"].split("\n")
            assert opening == "We solve this step by step:"
            assert closing == f"{options.depth + 1}. {exact} Mod {options.modulus}, the final answer is {label}."
            written, modulus = [line.removeprefix(f"{number}. ") for number, line in enumerate(lines, 1)], None
        assert list(map(tree, written)) == expected
        assert written == [part.text for part in parse(row["expression"]).steps(modulus)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.data())
def test_budget_balance_and_disjointness(data):
    total_depth = data.draw(st.integers(3, 4))
    shape = {
        "depth": total_depth,
        "component_depth": data.draw(st.integers(1, total_depth - 1)),
        "operators": data.draw(st.sampled_from(["+*", "+-*", "-*", "+-"])),
        "modulus": data.draw(st.integers(2, 10)),
        "seed": data.draw(st.integers(0, 1000)),
        "test_size": data.draw(st.integers(1, 40)),
    }
    count = data.draw(st.sampled_from(possible_num_structures(CircuitOptions(**shape))[:40]))
    check_promises(CircuitOptions(num_structures=count, num_realizations=data.draw(st.integers(1, 25)), **shape))


@pytest.mark.parametrize("component_depth", [1, 2])
def test_more_structures_only_add(component_depth):
    few, many = (
        generate(num_structures=count, num_realizations=20, component_depth=component_depth) for count in (10, 80)
    )
    assert few["test_ood"] == many["test_ood"]
    assert few["test_id"] == many["test_id"]
    assert set(few["train"]["expression"]) < set(many["train"]["expression"])
    assert len(set(many["train"]["structure"][:20])) > 10


def test_the_seed_fixes_the_rows():
    first, again, other = (generate(num_structures=10, test_size=20, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert set(first["test_ood"]["structure"]) != set(other["test_ood"]["structure"])


@pytest.mark.parametrize(
    "options",
    [
        {"num_structures": 10, "budget": 10_000, "component_depth": 2, "operators": "+-*"},
        {"num_structures": 1000, "budget": 10_000, "component_depth": 2, "operators": "+-*"},
        {"num_realizations": 1, "budget": 4_500, "depth": 4, "component_depth": 3, "test_size": 500},
    ],
)
def test_the_papers_settings(options):
    check_promises(CircuitOptions(**options))


@pytest.mark.parametrize(
    ("name", "asked", "others"),
    [
        ("num_structures", 10**30, {"num_realizations": 1}),
        ("num_structures", 1, {"num_realizations": 1, "component_depth": 2}),
        ("num_realizations", 10**12, {"num_structures": 12, "depth": 2}),
        ("test_size", 10**6, {"num_structures": 12, "num_realizations": 1, "depth": 2}),
        ("num_components", 17, {"num_realizations": 1, "component_depth": 2}),
        ("num_ood_structures", 200, {"num_structures": 1}),
    ],
)
def test_a_refusal_names_the_exact_limit(name, asked, others):
    def options(count):
        return CircuitOptions(**{"test_size": 20, **others, name: count})

    with pytest.raises(InputError, match=f"{name}={asked} ") as refusal:
        check_feasible(options(asked))
    limit = int(re.search(r"at (?:most|least) (\d+)", str(refusal.value))[1])
    with pytest.raises(InputError, match=f"^{name}="):
        check_feasible(options(limit + (1 if asked > limit else -1)))
    if name != "test_size":  # the largest test_id leaves nothing for training
        check_promises(options(limit))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 1000, "num_structures": 30}, "budget=990 or 1020"),
        ({"budget": 10, "num_structures": 3, "num_realizations": 3}, "budget=9"),
        ({"component_depth": 3}, "at most 2"),
        ({"operators": "+/"}, "operators="),
        ({"min_operand": 10}, "above max_operand"),
        ({"depth": 6, "max_operand": 16}, "at most 15"),
        ({"operators": "+", "num_structures": 3, "max_operand": 0}, "only 1 of modulus=10"),
        ({"depth": 4, "num_structures": 1, "num_realizations": 10**8, "max_operand": 999}, "at most 10000000"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        check_feasible(CircuitOptions(**options))


def test_equal_settings_are_equal():
    options = CircuitOptions(budget=600, num_structures=20, num_realizations=None, operators="×+")
    assert options == CircuitOptions(budget=600, num_realizations=30) == CircuitOptions(**options.model_dump())


@pytest.mark.parametrize(("operators", "component_depth"), [("+*", 1), ("+*", 2), ("-*", 2)])
def test_counts_match_enumeration(operators, component_depth):
    pool = list(Grammar.of_all_trees(operators, component_depth).shuffled(Random(0)))[:11]
    grammar = Grammar(operators, pool, 3)
    trees = {"x", *(tree(component.text) for component in pool)}
    for _ in range(component_depth, 3):
        trees |= {node for node in itertools.product(operators, trees, trees) if node[1:] != ("x", "x")}
    trees = {node for node in trees if depth(node) == 3}
    drawn, classes = list(grammar.shuffled(Random(0))), Counter(map(unordered, trees))
    assert {tree(structure.text) for structure in drawn} == trees
    assert (len(drawn), grammar.count(), grammar.count_up_to_swaps()) == (len(trees), len(trees), len(classes))
    assert all(grammar.count_spellings(each) == classes[unordered(tree(each.text))] for each in drawn)


def test_realisations_are_counted_and_drawn_uniformly():
    layout = Layout([parse("x*x-x")] * 300)
    realizer = Realizer(layout, CircuitOptions(operators="-*", min_operand=1, max_operand=4, modulus=3), "test")
    triples = list(itertools.product(range(1, 5), repeat=3))
    counts = np.bincount([(a * b - c) % 3 for a, b, c in triples])
    assert (realizer.capacity == counts).all()
    _, operands = realizer.realize(np.full((300, 3), 4))
    drawn = Counter(map(tuple, operands[:, :3].tolist()))
    expected = np.array([300 * 4 / counts[(a * b - c) % 3] for a, b, c in triples])
    assert (abs([drawn[triple] for triple in triples] - expected) < 4 * np.sqrt(expected)).all()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=9, max_size=9))
def test_balance_is_found_whenever_it_exists(cells):
    capacity = np.reshape(cells, (3, 3))
    choices = [[row for row in np.ndindex(*limits + 1) if sum(row) == 3] for limits in capacity]
    solutions = [rows for rows in itertools.product(*choices) if all(sum(c) == 3 for c in zip(*rows, strict=True))]
    quotas = allocate(capacity.astype(float), 9)
    assert not solutions if quotas is None else tuple(map(tuple, quotas)) in solutions
