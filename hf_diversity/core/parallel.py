"""Row-by-row work on a long list, with a progress bar and, where it pays, several processes."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")
CHUNK_SIZE = 2_500
MIN_SECONDS = 2  # of work that is left; less does not repay starting the processes
MAX_WORKERS = 8


def map_chunks(
    function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], title: str
) -> Iterator[Result]:
    """`function` gives a result for each item of a chunk. The time of the second chunk decides where the rest run."""
    chunks = [items[start : start + CHUNK_SIZE] for start in range(0, len(items), CHUNK_SIZE)]

    def results() -> Iterator[list[Result]]:
        yield from map(function, chunks[:1])  # it pays for imports and for empty caches
        start = time.process_time()
        yield from map(function, chunks[1:2])
        is_long = (time.process_time() - start) * (len(chunks) - 2) > MIN_SECONDS
        workers = joblib.Parallel(min(joblib.cpu_count(), MAX_WORKERS) if is_long else 1, return_as="generator")
        yield from workers(map(joblib.delayed(function), chunks[2:]))

    with tqdm(desc=title, total=len(items), unit="row", delay=1, disable=None) as bar:
        for chunk in results():
            bar.update(len(chunk))
            yield from chunk
