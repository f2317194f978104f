"""A table as CSV and as LaTeX."""

from hf_diversity.data.csv_files import write_csv
from hf_diversity.report.table import Table

_LATEX = str.maketrans(
    {mark: rf"\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "−": "$-$", "\n": " ", "\r": " "}
)


def as_csv(table: Table) -> str:
    """With a number in each cell, where the table has such a form."""
    return write_csv(table.data or [table.header, *table.rows])


def as_latex(table: Table) -> str:
    """A `tabular` for the booktabs package."""
    header, *rows = (
        " & ".join(cell.translate(_LATEX) for cell in line) + r" \\" for line in (table.header, *table.rows)
    )
    lines = [rf"\begin{{tabular}}{{{'l' * len(table.header)}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([f"% {' '.join(table.caption.split())}", *lines, r"\bottomrule", r"\end{tabular}", ""])
