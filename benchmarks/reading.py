"""Processor seconds and peak memory of reading a large file and of finding leaks."""

import json
import random
import resource
import tempfile
import time
from pathlib import Path

from hf_diversity.data.leaks import find_leaks
from hf_diversity.data.options import DataOptions
from hf_diversity.data.splits import read_splits
from hf_diversity.data.tables import read_table


def measure(name, call):
    start = time.process_time()
    call()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB
    print(f"{name}: {time.process_time() - start:.1f} s, with {peak:.1f} GB at most so far")


def prompts(count, generator, words):
    """A shared instruction, and three sentences of 15 words."""
    sentences = (" ".join(generator.choices(words, k=15)) + "." for _ in range(3 * count))
    return ["Answer with care. " + " ".join(three) for three in zip(*[sentences] * 3, strict=True)]


def main():
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghij", k=5)) for _ in range(2_000)]
    train, test = prompts(100_000, generator, words), prompts(10_000, generator, words)
    measure("Leaks of 10,000 test prompts in 100,000", lambda: find_leaks(train, test))
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "rows.jsonl")).open("w") as file:
            for number in range(1_000_000):
                print(json.dumps({"question": f"What is twice {number}?", "answer": str(2 * number)}), file=file)
        measure("A million rows, as a table", lambda: read_table(path))
        measure("The same, as examples with a held-out test", lambda: read_splits(str(path), None, DataOptions(), None))


if __name__ == "__main__":
    main()
