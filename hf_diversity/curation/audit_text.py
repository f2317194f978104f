"""An audit in words and tables, for the terminal and for the page."""

from collections import defaultdict
from typing import TYPE_CHECKING

from hf_diversity.report.table import Table

if TYPE_CHECKING:
    from hf_diversity.curation.audit import Audit, Overlap
    from hf_diversity.curation.structures import Structures

MAX_LISTED = 5


def summary(audit: "Audit") -> str:
    tables = [
        overview(audit),
        *overlaps(audit),
        *(risks(test, name, MAX_LISTED, 50) for name, test in named_tests(audit).items()),
        commonest(audit, 60),
        reasons(audit),
    ]
    parts = [f"{audit.source}: {basis(audit)}", *(str(table) for table in tables if table.rows)]
    return "\n\n".join([*parts, f"Report: {audit.report}"] if audit.report else parts)


def noun(found: "Audit | Structures") -> str:
    return "topic" if found.kind == "topics" else "structure"


def basis(found: "Audit | Structures") -> str:
    text = f"{noun(found)}s from {found.origin}" + (f", in the {found.form} form" if found.form else "")
    return f"{text} (--structure {found.kind}, because {found.why})" if found.why else text


def overview(audit: "Audit") -> Table:
    name = noun(audit)
    rows = [
        ("Rows", f"{audit.num_rows:,}"),
        (f"Rows with a {name}", _share(audit.num_extracted, audit.num_rows)),
        (f"{name.title()}s (N)", f"{audit.num_structures:,}"),
    ]
    if audit.num_structures:
        rows.append((f"Effective number of {name}s", f"{audit.effective_num_structures:,.1f}"))
        if audit.kind != "topics":  # their number is set, not found
            rows += [(f"N in {size:,} random rows", f"{n:,.1f}") for size, n in audit.structures_in_sample.items()]
            rows += [
                ("Rows whose structure occurs once", _share(audit.num_singletons, audit.num_extracted)),
                ("New structures in the next 1,000 rows", f"about {audit.expected_new_structures:,.0f}"),
            ]
        spread = "median {median:,g}, mean {mean:,.1f}, from {min:,} to {max:,}"
        effective = "median {median:,.1f}, mean {mean:,.1f}, up to {max:,.1f}"
        rows += [
            (f"Rows of a {name} (M)", spread.format(**audit.realizations)),
            ("Effective M, counting shared text once", effective.format(**audit.effective_realizations)),
        ]
    if audit.semantic_distance is not None:
        rows.append(
            (f"Distance between a {name}'s prompts", f"{audit.semantic_distance:.2f} (0 for copies, 1 at most)")
        )
    if depths := audit.rows_by_depth:
        mean = sum(depth * count for depth, count in depths.items()) / sum(depths.values())
        rows.append(("Depth", f"mean {mean:.1f}, from {min(depths)} to {max(depths)}"))
    rows += [
        ("Duplicates", _share(audit.num_duplicates, audit.num_rows)),
        ("Duplicates but for digits and names", _share(audit.num_near_duplicates, audit.num_rows)),
    ]
    return Table(["measure", "value"], rows, name="measures")


def overlaps(audit: "Audit") -> list[Table]:
    return [overlap(test, name, noun(audit)) for name, test in named_tests(audit).items()]


def named_tests(audit: "Audit") -> dict[str, "Overlap"]:
    return audit.test_splits or ({"test": audit.test} if audit.test else {})


def overlap(test: "Overlap", name: str, kind: str) -> Table:
    rows = [
        ("All", f"{test.num_rows:,}"),
        (f"With a {kind}", _share(test.num_extracted, test.num_rows)),
        ("Of those, with one seen in training", _share(test.num_seen, test.num_extracted)),
        ("At risk, as training lacks something", _share(len(test.at_risk), test.num_rows)),
        ("Leaked from training", _share(test.num_leaked, test.num_rows)),
        ("Leaked but for digits and names", _share(test.num_near_leaked, test.num_rows)),
    ]
    return Table([f"{shorten(name, 40)} rows", "value"], rows)


def risks(test: "Overlap", name: str, count: int, width: int) -> Table:
    """What training lacks, by the number of test rows that need it."""
    by_lack = defaultdict(list)
    for risk in test.at_risk:
        by_lack[risk.lacks, risk.missing].append(risk)
    rows = [
        (
            f"the {lacks} {shorten(missing, width)}",
            f"{len(each):,}",
            f"{each[0].test_row}: {shorten(each[0].text, width)}",
        )
        for (lacks, missing), each in sorted(by_lack.items(), key=lambda item: -len(item[1]))[:count]
    ]
    return Table(["training lacks", f"{shorten(name, 40)} rows", "the first"], rows, f"{len(rows)} of {len(by_lack):,}")


def commonest(audit: "Audit", width: int) -> Table:
    rows = [
        (shorten(common.structure, width), _share(common.num_rows, audit.num_extracted), shorten(common.example, width))
        for common in audit.commonest
    ]
    return Table([noun(audit), "rows", "example"], rows, name="commonest-structures")


def reasons(audit: "Audit") -> Table:
    rows = [
        (reason, f"{len(indices):,}", ", ".join(map(str, indices[:MAX_LISTED])))
        for reason, indices in audit.not_extracted.items()
    ]
    return Table([f"no {noun(audit)}, because", "rows", "the first, counting from 0"], rows)


def shorten(text: str, width: int) -> str:
    """One line, without the control characters that a terminal would obey."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in text[: 2 * width]).split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if total else "0"
