"""Writes the manual's tables of options and of verdicts. Run it after changing either: python docs/tables.py

A comment before a table names its source: a file with the columns of the `tables/verdicts.csv` that `hf-diversity
reproduce` writes, or classes of options, whose inherited fields are left out.
"""

import csv
import inspect
import pkgutil
import re
from pathlib import Path

DOCS = Path(__file__).parent
BLOCK = re.compile(r"(<!-- from (?P<source>.+) -->\n)(?:\|.*\n)*")


def markdown(header, rows):
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows))


def verdicts(paths):
    """A column for each file and model. A claim that none of them tests has no row."""
    rows = [
        row | {"file": path} for path in paths for row in csv.DictReader((DOCS / path).read_text("utf-8").split("\n"))
    ]
    columns = {(row["file"], row["model"]): Path(row["file"]).stem.rpartition("-")[2] for row in rows}
    cells = {
        (row["claim"], row["file"], row["model"]): row["verdict"].replace("does not hold", "**does not hold**")
        for row in rows
    }
    tested = {row["claim"]: row for row in rows if row["verdict"] != "not tested"}
    claims = [tested[claim] for claim in dict.fromkeys(row["claim"] for row in rows) if claim in tested]
    header = [f"{model[:1].upper() + model[1:] or 'Verdict'}, `{scale}`" for (_, model), scale in columns.items()]
    lines = [[row["statement"], *(cells[row["claim"], *column] for column in columns)] for row in claims]
    return markdown(["Claim", *header], lines)


def options(names):
    rows = {}
    for kind in (pkgutil.resolve_name(f"hf_diversity.{name}") for name in names):
        for name, field in kind.model_fields.items():
            text = " ".join((field.description or "").split())
            if name in inspect.get_annotations(kind) and not text.startswith("Filled in"):
                default = (
                    "required" if field.is_required() else "" if field.default in (None, "", {}) else field.default
                )
                shown = str(default).lower() if isinstance(default, bool) else str(default)
                rows.setdefault(name, [f"`{name}`", *(re.sub(r"([*|])", r"\\\1", each) for each in (shown, text))])
    return markdown(["Option", "Default", "Meaning"], rows.values())


def with_tables(text):
    def table(block):
        sources = block["source"].split()
        return block[1] + (verdicts if sources[0].endswith(".csv") else options)(sources)

    return BLOCK.sub(table, text)


if __name__ == "__main__":
    for page in (*DOCS.glob("*.md"), *DOCS.parent.glob("dataset_scripts/*/README.md")):
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
