"""A vector for each row, from a column or from an embedding model, to find topics by."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_diversity.core.options import InputError
from hf_diversity.curation.options import StructureOptions
from hf_diversity.data.example import Example
from hf_diversity.data.names import find_column
from hf_diversity.data.table import Table, is_empty


class _Embedded(Example):
    vector: np.ndarray


def with_vectors(examples: Sequence[Example], table: Table, options: StructureOptions) -> list[Example]:
    """The examples, such that `vectors_of` can read the vectors of any of them."""
    if options.embedding_column:
        vectors = _read(table, find_column(table.columns, "embedding_column", options.embedding_column))
    else:
        from hf_diversity.structures.embeddings import embed
        from hf_diversity.structures.topics import text_of

        vectors = embed(list(map(text_of, examples)), str(options.embedding_model))
    embedded = [_Embedded(*example) for example in examples]
    for example, vector in zip(embedded, vectors, strict=True):
        example.vector = vector
    return [*embedded]


def vectors_of(examples: Sequence[Any]) -> np.ndarray:
    return np.stack([example.vector for example in examples])


def _read(table: Table, column: str) -> np.ndarray:
    """An empty cell is a vector of zeros. CSV holds a list as text."""
    cells, vectors = table.cells(column), None
    for row, cell in enumerate(cells):
        if is_empty(cell):
            continue
        try:
            vector = np.asarray(json.loads(cell) if isinstance(cell, str) else cell, np.float32)
            vectors = np.zeros((len(cells), len(vector)), np.float32) if vectors is None else vectors
            if not vector.size or vector.shape != vectors.shape[1:] or not np.isfinite(vector).all():
                raise ValueError
        except (ValueError, TypeError, RecursionError, OverflowError):
            raise InputError(
                f"{table.name}, row {row}, holds {cell!r:.40} in embedding_column={column!r}; give each row a list of "
                "finite numbers, all of one length"
            ) from None
        vectors[row] = vector
    if vectors is None:
        raise InputError(
            f"{table.name} has nothing in embedding_column={column!r}; fill it in, or leave the option out"
        )
    return vectors
