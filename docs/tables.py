"""Writes the manual's tables of verdicts from the files in verdicts/. Run it after changing one: python docs/tables.py

Such a file has the columns of the `tables/verdicts.csv` that `hf-diversity reproduce` writes.
"""

import csv
import re
from pathlib import Path

DOCS = Path(__file__).parent
BLOCK = re.compile(r"(<!-- from (?P<file>verdicts/\S+) -->\n)(?:\|.*\n)*")


def cell(row):
    verdict = row["verdict"].replace("does not hold", "**does not hold**")
    if not row["mean"]:
        return verdict
    mean, lowest, highest = (f"{float(row[name]):.2f}".replace("-", "−") for name in ("mean", "lowest", "highest"))
    return f"{verdict}: {mean}" + f" ({lowest} to {highest})" * (int(row["seeds"]) > 1)


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    models, claims = dict.fromkeys(row["model"] for row in rows), {}
    for row in rows:
        claims.setdefault(row["claim"], [row["statement"], row["measurement"], row["rule"]]).append(cell(row))
    header = ["Claim", "Measurement", "Rule", *(f"{model or 'Verdict'}: mean (range)" for model in models)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *claims.values()))


def with_tables(text):
    return BLOCK.sub(lambda block: block[1] + table(DOCS / block["file"]), text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
