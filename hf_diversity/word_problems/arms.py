"""The arms of section 4.2 of *Data Diversity for Compositional Generalization*, and a control.

The seed puts the training problems in one order. The *pool* is those that have a variant, and each arm takes from its
front: `random` K problems, `semantic` K/2 and a variant of each, `duplicate` K/2 twice. So the arms are paired, and a
larger budget only adds rows. Problems with variants are shorter than the rest; one pool keeps that out of the
comparison. Only when `random` has used up the pool does it go on to the other problems.

A problem or a variant that differs from a test problem only in digits and first names never reaches `train`.
"""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hf_diversity.core.digests import digest_of_files
from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.data.tables import Row, local_file, read_rows
from hf_diversity.word_problems.answers import read_reference
from hf_diversity.word_problems.by_rule import vary
from hf_diversity.word_problems.equations import ANNOTATION
from hf_diversity.word_problems.options import ColumnOptions, GSM8KOptions
from hf_diversity.word_problems.problems import Problem, problems_in, template_of, with_final_line
from hf_diversity.word_problems.variants import read_variants

_log = logging.getLogger(__name__)


def gsm8k_splits(options: GSM8KOptions) -> dict[str, list[Row]]:
    """The rows of `train` and `test`. With an odd budget, the last problem of a paired arm stands alone."""
    if options.test_dataset is None and Path(options.dataset).is_file():
        raise InputError(f"dataset={options.dataset!r} is one file; give test_dataset too, or a folder that holds both")
    train = _read(options.dataset, "train")
    test = _read(options.test_dataset or options.dataset, "test")
    banned = {template_of(problem.question) for problem in test}
    order = stream(options.seed, "gsm8k", "seeds").permutation(len(train)).tolist()
    order = [index for index in order if template_of(train[index].question) not in banned]

    rows = list(islice(_arm(train, order, banned, options), options.budget))
    if len(rows) < (options.budget or 1):
        raise InputError(
            f"budget={options.budget} is too large for arm={options.arm!r}, which has {len(rows)} rows"
            + ("" if options.arm == "random" else ": two for each problem with a variant. An LLM can vary more of them")
        )
    if num_outside := sum(not row["in_pool"] for row in rows) if options.budget else 0:
        _log.warning(
            "Only %d problems have a variant, so arm='random' adds %d that the other arms cannot draw; see in_pool.",
            *(len(rows) - num_outside, num_outside),
        )
    return {
        "train": [rows[index] for index in stream(options.seed, "gsm8k", "rows").permutation(len(rows))],
        "test": [_row(problem, index, in_pool=False) for index, problem in enumerate(test)],
    }


def data_digest(options: GSM8KOptions) -> str:
    """Changes with the content of any local file or folder that the splits are made from."""
    sources = (options.dataset, "train"), (options.test_dataset or options.dataset, "test"), (options.variants, "train")
    return digest_of_files(
        local_file(source, split) or Path(source).expanduser() for source, split in sources if source
    )


def _arm(train: list[Problem], order: list[int], banned: set[str], options: GSM8KOptions) -> Iterator[Row]:
    """All rows that the arm can have. Variants are made only as far as rows are taken."""
    given = None if options.variants is None else read_variants(options.variants, train)
    outside = []
    for index in order:
        variants = vary(train[index], seed=options.seed).variants if given is None else given.get(index, [])
        variant = next((variant for variant in variants if template_of(variant.question) not in banned), None)
        if variant is None:
            outside.append(index)
            continue
        yield _row(train[index], index)
        if options.arm == "semantic":
            yield _row(variant, index, is_variant=True)
        elif options.arm == "duplicate":
            yield _row(train[index], index)
    if options.arm == "random":
        yield from (_row(train[index], index, in_pool=False) for index in outside)


def _row(problem: Problem, index: int, is_variant: bool = False, in_pool: bool = True) -> Row:
    """An LLM writes no calculator annotations, so no completion has any."""
    working, mark, _ = problem.solution.rpartition("###")
    answer = with_final_line(working.rstrip("#") if mark else problem.solution, read_reference(problem.solution))
    return {
        "question": problem.question,
        "answer": answer,
        "prompt": f"Question: {problem.question}\nAnswer:",
        "completion": f" {ANNOTATION.sub('', answer)}",
        "seed_index": index,
        "is_variant": is_variant,
        "in_pool": in_pool,
    }


def _read(source: str, split: str) -> list[Problem]:
    return problems_in(read_rows(source, split), ColumnOptions())
