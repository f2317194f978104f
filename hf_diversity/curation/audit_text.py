"""An audit in words and tables, for the terminal and for the page."""

from typing import TYPE_CHECKING

from hf_diversity.report.table import Table

if TYPE_CHECKING:
    from hf_diversity.curation.audit import Audit, Overlap

MAX_LISTED = 5


def summary(audit: "Audit") -> str:
    tables = [overview(audit), *overlaps(audit), commonest(audit, 60), reasons(audit)]
    parts = [f"{audit.source}: {basis(audit)}", *(str(table) for table in tables if table.rows)]
    return "\n\n".join([*parts, f"Report: {audit.report}"] if audit.report else parts)


def basis(audit: "Audit") -> str:
    return f"structures from {audit.origin}" + (f", in the {audit.form} form" if audit.form else "")


def overview(audit: "Audit") -> Table:
    rows = [
        ("Rows", f"{audit.num_rows:,}"),
        ("Rows with a structure", _share(audit.num_extracted, audit.num_rows)),
        ("Structures (N)", f"{audit.num_structures:,}"),
    ]
    if audit.num_structures:
        spread = "median {median:,g}, mean {mean:,.1f}, from {min:,} to {max:,}".format(**audit.realizations)
        rows += [
            ("Effective number of structures", f"{audit.effective_num_structures:,.1f}"),
            ("Rows of a structure (M)", spread),
            ("Rows whose structure occurs once", _share(audit.num_singletons, audit.num_extracted)),
        ]
    if depths := audit.rows_by_depth:
        mean = sum(depth * count for depth, count in depths.items()) / sum(depths.values())
        rows.append(("Depth", f"mean {mean:.1f}, from {min(depths)} to {max(depths)}"))
    rows += [
        ("Duplicates", _share(audit.num_duplicates, audit.num_rows)),
        ("Duplicates but for digits and names", _share(audit.num_near_duplicates, audit.num_rows)),
    ]
    return Table(["measure", "value"], rows)


def overlaps(audit: "Audit") -> list[Table]:
    return [overlap(test, name) for name, test in named_tests(audit).items()]


def named_tests(audit: "Audit") -> dict[str, "Overlap"]:
    return audit.test_splits or ({"test": audit.test} if audit.test else {})


def overlap(test: "Overlap", name: str) -> Table:
    rows = [
        ("All", f"{test.num_rows:,}"),
        ("With a structure", _share(test.num_extracted, test.num_rows)),
        ("Of those, with one seen in training", _share(test.num_seen, test.num_extracted)),
        ("Leaked from training", _share(test.num_leaked, test.num_rows)),
        ("Leaked but for digits and names", _share(test.num_near_leaked, test.num_rows)),
    ]
    return Table([f"{shorten(name, 40)} rows", "value"], rows)


def commonest(audit: "Audit", width: int) -> Table:
    rows = [
        (shorten(common.structure, width), _share(common.num_rows, audit.num_extracted), shorten(common.example, width))
        for common in audit.commonest
    ]
    return Table(["structure", "rows", "example"], rows)


def reasons(audit: "Audit") -> Table:
    rows = [
        (reason, f"{len(indices):,}", ", ".join(map(str, indices[:MAX_LISTED])))
        for reason, indices in audit.not_extracted.items()
    ]
    return Table(["no structure, because", "rows", "the first, counting from 0"], rows)


def shorten(text: str, width: int) -> str:
    """One line, without the control characters that a terminal would obey."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in text[: 2 * width]).split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if total else "0"
