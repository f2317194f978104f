"""How long `audit` and `select` take: `python benchmarks/curation_scale.py DATA_FOLDER ROWS [KIND ...]`.

Public rows are repeated, each copy with a word of its own, so that no two are equal. `select` takes a tenth. Processor
time includes that of the worker processes, and memory is the peak of the largest process.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import public_data


def gsm8k(folder: Path) -> Iterator[tuple[str, str]]:
    for row in map(json.loads, (folder / "gsm8k" / "train.jsonl").read_text().splitlines()):
        yield row["question"], row["answer"]


KINDS = {
    "arithmetic": lambda folder: [(f"{question} @@", answer) for question, answer in gsm8k(folder)],
    "brackets": lambda folder: [
        (f"@@ {row.prompt}", row.completion.replace("= ", "= @@", 1)) for row, _ in public_data.cogs(folder)
    ],
    "sql": lambda folder: [
        (f"@@ {row.prompt}", re.sub('"', '"@@', row.completion, count=1))
        for row, _ in public_data.advising(folder, fill=True)
    ],
    "templates": lambda folder: [
        (f"{row.prompt} @@", row.completion) for row, _ in public_data.prompt_templates(folder)
    ],
    "topics": lambda folder: [(f"@@ {question}", re.sub("[=<>#]", " ", answer)) for question, answer in gsm8k(folder)],
}


def main(folder: Path, num_rows: int, kinds: list[str]) -> None:
    for kind in kinds or KINDS:
        with tempfile.TemporaryDirectory() as place:
            with Path(place, "rows.jsonl").open("w") as file:
                for index, pair in zip(range(num_rows), itertools.cycle(KINDS[kind](folder))):
                    prompt, completion = (text.replace("@@", f"w{index}") for text in pair)
                    print(json.dumps({"prompt": prompt, "completion": completion}), file=file)
            for name, *flags in (["audit"], ["select", "--budget", str(num_rows // 10)]):
                command, start = [sys.executable, "-m", "hf_diversity", name, "rows.jsonl", *flags], time.perf_counter()
                process = subprocess.Popen(command, cwd=place, stdout=subprocess.PIPE, text=True)
                found = re.findall(r"--structure (\w+)", process.stdout.read())
                usage = os.wait4(process.pid, 0)[2]
                times = f"{time.perf_counter() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} processor s"
                print(f"{name} {num_rows:,} rows of {found[0]}: {times}, {usage.ru_maxrss / 1e6:.1f} GB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
