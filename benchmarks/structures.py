"""How well `--structure auto` finds true structures, and how fast: `python benchmarks/structures.py DATA_FOLDER`."""

import sys
import time
from functools import partial
from pathlib import Path

import public_data
from sklearn.metrics import adjusted_rand_score

from hf_diversity.structures.auto import choose_finder

DATASETS = {
    "COGS": public_data.cogs,
    "SCAN": public_data.scan,
    "Advising, with its values": partial(public_data.advising, fill=True),
    "Prompt templates": public_data.prompt_templates,
}


def main(folder: Path) -> None:
    print("| Data | Rows | Kind | True structures | Found | Adjusted Rand index | Processor seconds |")
    print("|---" * 7 + "|")
    for name, load in DATASETS.items():
        examples, truth = zip(*load(folder), strict=True)
        start = time.process_time()
        found = choose_finder(examples)
        labels = [label.structure or "" for label in found.label(examples)]
        seconds, index = time.process_time() - start, adjusted_rand_score(truth, labels)
        cells = name, f"{len(truth):,}", found.kind, len(set(truth)), len(set(labels) - {""})
        print("", *cells, f"{index:.3f}", f"{seconds:.1f}", "", sep=" | ", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
