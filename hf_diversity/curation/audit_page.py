"""An audit as an HTML page with plots."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter, StrMethodFormatter

from hf_diversity.curation import audit_text
from hf_diversity.report.page import Block, Notice, Page, Plot, Section, write_page
from hf_diversity.report.plots import BLUE, GREY, panels
from hf_diversity.report.table import Table

if TYPE_CHECKING:
    from hf_diversity.curation.audit import Audit, Overlap

TEXT_WIDTH = 400
MAX_LISTED = 20


def write_audit(audit: "Audit", folder: Path) -> Path:
    return write_page(folder, "audit", lambda: _page(audit))


def _page(audit: "Audit") -> Page:
    noun, tests = audit_text.noun(audit), audit_text.named_tests(audit)
    sections = [
        Section("Diversity", [audit_text.overview(audit), *([_plot(audit)] if audit.num_structures else [])]),
        *(Section(f"The {name} set", _test_blocks(test, name, noun)) for name, test in tests.items()),
        Section(f"The commonest {noun}s", [audit_text.commonest(audit, TEXT_WIDTH)] if audit.commonest else []),
        Section(f"Rows without a {noun}", [audit_text.reasons(audit)] if audit.not_extracted else []),
    ]
    return Page(f"Audit of {Path(audit.source).name}", f"With {audit_text.basis(audit)}.", sections)


def _test_blocks(test: "Overlap", name: str, noun: str) -> list[Block]:
    blocks: list[Block] = [audit_text.overlap(test, name, noun)]
    if test.at_risk:
        blocks.append(audit_text.risks(test, name, MAX_LISTED, TEXT_WIDTH))
    if not test.leaks:
        return blocks
    leaks = sorted(test.leaks, key=lambda leak: not leak.is_exact)[:MAX_LISTED]
    rows = [
        (
            str(leak.test_row),
            str(leak.train_row),
            "at most the text around it" if leak.is_exact else "digits or names",
            audit_text.shorten(leak.text, TEXT_WIDTH),
        )
        for leak in leaks
    ]
    warning = Notice(f"Training holds {test.num_leaked:,} of the test questions, so test scores will flatter a model.")
    table = Table(["test row", "training row", "differs in", "question"], rows, f"{len(rows)} of {len(test.leaks):,}")
    return [*([warning] if test.num_leaked else []), *blocks, table]


def _plot(audit: "Audit") -> Plot:
    figure, (axes,) = panels(
        f"How the rows are spread over {audit_text.noun(audit)}s", 1, 3 if audit.rows_by_depth else 2
    )
    sizes = np.repeat(list(audit.structures_by_realizations), list(audit.structures_by_realizations.values()))[::-1]
    _draw_sizes(axes[0], sizes)
    _draw_coverage(axes[1], sizes, audit.effective_num_structures)
    if audit.kind == "topics":
        axes[0].set(xlabel="Rows of a topic (M)", ylabel="Topics")
        axes[1].set(xlabel="The commonest topics")
    if audit.rows_by_depth:
        axes[2].bar(list(audit.rows_by_depth), list(audit.rows_by_depth.values()), color=BLUE)
        axes[2].set(xlabel="Depth of the circuit as written", ylabel="Rows")
        for axis in (axes[2].xaxis, axes[2].yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    caption = (
        "In an even dataset all structures have the same M, and the effective number of structures, which is the "
        "exponential of their entropy, equals N."
    )
    return Plot("structures", figure, caption)


def _draw_sizes(axes: Axes, sizes: np.ndarray) -> None:
    """Each bar spans twice the range of M of the bar before it."""
    counts = np.bincount(np.log2(sizes).astype(int))
    ranges = ["1", *(f"{2**power}–{2 ** (power + 1) - 1}" for power in range(1, len(counts)))]
    axes.bar_label(axes.bar(range(len(counts)), counts, color=BLUE), fontsize=8)
    axes.set_xticks(range(len(counts)), ranges, rotation=45, ha="right", rotation_mode="anchor")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set(xlabel="Rows of a structure (M)", ylabel="Structures")


def _draw_coverage(axes: Axes, sizes: np.ndarray, effective: float) -> None:
    marker = "o" if len(sizes) < 20 else None
    axes.plot(np.arange(1, len(sizes) + 1), sizes.cumsum() / sizes.sum(), color=BLUE, marker=marker)
    axes.axvline(effective, color=GREY, linestyle="--", linewidth=1, label="effective number")
    axes.set(xscale="log", xlabel="The commonest structures", ylabel="Share of the rows", ylim=(0, 1.04))
    axes.set_xlim(0.9, max(10.5, 1.1 * len(sizes)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left")
