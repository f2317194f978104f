"""A dataset's examples to train on and to test on. A sweep asks many times, so files are read again only if changed."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hf_diversity.core.digests import stamps_of
from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.data.example import Example
from hf_diversity.data.families import families_of
from hf_diversity.data.folders import TEST, TRAIN, VALIDATION, role_of
from hf_diversity.data.formats import examples_of
from hf_diversity.data.options import DataOptions
from hf_diversity.data.table import Table
from hf_diversity.data.tables import Source, Splits, read_table

HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 500


def read_splits(
    dataset: str, test_dataset: str | None, options: DataOptions, test_size: int | None
) -> dict[str, list[Example]]:
    """TRAIN, and each test split with at most `test_size` examples. Without any, some prompts are held out."""
    splits = _read_splits(dataset, test_dataset, _reading(options), test_size, stamp(dataset), stamp(test_dataset))
    return dict(splits)


def read_test_splits(source: str, options: DataOptions, test_size: int | None) -> dict[str, list[Example]]:
    """The test splits of a source that is only scored on."""
    return dict(_read_test_splits(source, _reading(options), test_size, stamp(source)))


def tables_to_test_on(source: Source, options: DataOptions, split: str | None = None) -> dict[str, Table]:
    """The test splits of a source that is given as a test set, or just `split`. A lone table is the test."""
    if split:
        return {split: read_table(source, split, options)}
    splits = Splits(source, options)
    return _tests_in(splits) or {TEST: splits.read(None if len(splits.names) == 1 else TEST)}


def hold_out(table: Table, examples: Sequence[Example], size: int | None) -> dict[str, list[Example]]:
    """Duplicates and variants stay on one side. The choice is the same for every seed, so runs share their test."""
    prompts = [example.prompt for example in examples]
    families = dict(zip(prompts, families_of(table, prompts), strict=True))
    members = defaultdict(list)
    for prompt, family in families.items():
        members[family].append(prompt)
    wanted = size or min(MAX_HELD_OUT, max(1, round(HELD_OUT_SHARE * len(families))))
    if wanted >= len(families) or len(members) == 1:
        raise InputError(
            f"{table.name} has {len(members)} distinct prompts, so holding out {wanted} leaves none to train on; "
            "lower test_size, or give a test_dataset"
        )
    held: set[str] = set()
    order = list(families.values())
    for index in stream(0, "held-out prompts").permutation(len(order)):
        if len(held) >= wanted or len(members) == 1:
            break
        held.update(members.pop(order[index], []))
    return {
        TRAIN: [example for example in examples if example.prompt not in held],
        TEST: list({example.prompt: example for example in examples if example.prompt in held}.values())[:size],
    }


def stamp(source: str | None) -> tuple[object, ...]:
    """Changes when a local file or folder does."""
    return stamps_of([Path(source).expanduser()] if source else [])


def _reading(options: DataOptions) -> DataOptions:
    """Without a subclass's fields, such as a seed, which would make each run of a sweep read the files again."""
    return DataOptions(**{name: getattr(options, name) for name in DataOptions.model_fields})


@functools.lru_cache(maxsize=8)
def _read_splits(
    dataset: str, test_dataset: str | None, options: DataOptions, test_size: int | None, *stamps: object
) -> dict[str, list[Example]]:
    splits = Splits(dataset, options)
    train = examples_of(table := splits.read(TRAIN), options)
    if test_dataset:
        return {TRAIN: train} | read_test_splits(test_dataset, options, test_size)
    if tests := _tests_in(splits):
        return {TRAIN: train} | _examples(tests, options, test_size)
    return hold_out(table, train, test_size)


@functools.lru_cache(maxsize=8)
def _read_test_splits(source: str, options: DataOptions, size: int | None, stamp: object) -> dict[str, list[Example]]:
    return _examples(tables_to_test_on(source, options), options, size)


def _examples(tests: dict[str, Table], options: DataOptions, size: int | None) -> dict[str, list[Example]]:
    return {name: examples_of(table, options)[:size] for name, table in tests.items()}


def _tests_in(splits: Splits) -> dict[str, Table]:
    """The test splits, or else the validation splits. One that is alone, as in sums_test.csv, is named by its role."""
    for role in (TEST, VALIDATION):
        if names := [name for name in splits.names if role_of(name) == role]:
            is_alone = len(names) == 1 and not names[0].startswith(role)
            return {role if is_alone else name: splits.read(name) for name in names}
    return {}
