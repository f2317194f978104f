"""One offline HTML page, with its figures beside it as PNG and PDF, and its tables as CSV and LaTeX.

Only its own files are replaced or removed. The page and each figure carry a mark with the kind of report and their own
name. A CSV file has no place for one, so the page lists the digests of its tables.
"""

import base64
import io
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import filelock
import jinja2
import matplotlib
from matplotlib.figure import Figure

from hf_diversity.core.digests import digest_of
from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError
from hf_diversity.report.plots import STYLE
from hf_diversity.report.table import Table
from hf_diversity.report.table_files import as_csv, as_latex

PAGE, FIGURES, TABLES, LOCK = "report.html", "figures", "tables", ".report.lock"
DOTS_PER_INCH = 130


@dataclass(frozen=True)
class Plot:
    name: str
    """The stem of its files."""
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Notice:
    """A paragraph that must not be overlooked."""

    text: str


Block = str | Notice | Table | Plot


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]


def write_page(folder: Path, kind: str, compose: Callable[[], Page]) -> Path:
    """Processes take turns, and `compose` runs in the turn, so the last page written shows the latest results."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / LOCK), matplotlib.rc_context(STYLE):
        page = compose()
        blocks, files, images = [block for section in page.sections for block in section.blocks], {}, {}
        for plot in (block for block in blocks if isinstance(block, Plot)):
            png, pdf = (folder / FIGURES / f"{plot.name}.{suffix}" for suffix in ("png", "pdf"))
            files[png], files[pdf] = _render(plot.figure, _mark(kind, png))
            images[plot.name] = base64.b64encode(files[png]).decode()
        tables = {
            folder / TABLES / f"{block.name}.{suffix}": write(block).encode()
            for block in blocks
            if isinstance(block, Table) and block.name
            for suffix, write in (("csv", as_csv), ("tex", as_latex))
        }
        digests, earlier = " ".join(_table_mark(*each) for each in tables.items()), _own_tables(folder)
        files[folder / PAGE] = _html(page, images, _mark(kind, folder / PAGE), digests).encode()

        _write_own(kind, files)
        _replace_tables(earlier, tables)
        for path in (folder / FIGURES).glob("*"):
            if path not in files and path.suffix in (".png", ".pdf") and _is_own(kind, path):
                path.unlink()
    return folder / PAGE


def write_figure(folder: Path, compose: Callable[[], Plot]) -> Path:
    """One figure as PNG and PDF, which later reports leave alone. Returns the PNG's path."""
    with matplotlib.rc_context(STYLE):
        plot = compose()
        paths = [folder / FIGURES / f"{plot.name}.{suffix}" for suffix in ("png", "pdf")]
        _write_own("figure", dict(zip(paths, _render(plot.figure, _mark("figure", paths[0])), strict=True)))
    return paths[0]


def file_stem(text: str) -> str:
    """A name that every file system takes. Texts that differ in more than their spaces stay different."""
    plain = text.replace(", ", ",").replace(" ", "-")
    return (
        plain
        if re.fullmatch(r"[\w=,.+-]{,150}", plain)
        else f"{re.sub(r'[^a-zA-Z0-9=,.+-]', '_', plain)[:140]}-{digest_of(text, 8)}"
    )


def _own_tables(folder: Path) -> list[Path]:
    page = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    paths = (path for path in (folder / TABLES).glob("*") if path.suffix in (".csv", ".tex") and path.is_file())
    return [path for path in paths if _table_mark(path, path.read_bytes()).encode() in page]


def _replace_tables(earlier: Sequence[Path], tables: dict[Path, bytes]) -> None:
    for path in earlier:
        path.unlink()
    for path, content in tables.items():
        if not path.exists():
            write_file(path, content)
        elif path.read_bytes() != content:
            print(f"{path} is not as this report wrote it, so it stays; move it to get a new one.", file=sys.stderr)


def _table_mark(path: Path, content: bytes) -> str:
    return digest_of([path.name, content.hex()], 16)


def _write_own(kind: str, files: dict[Path, bytes]) -> None:
    for path in files:
        if path.exists() and not _is_own(kind, path):
            raise InputError(f"{path} was not written by this report, which would replace it; move it elsewhere")
    for path, content in files.items():
        write_file(path, content)


def _render(figure: Figure, mark: str) -> tuple[bytes, bytes]:
    """As PNG and as PDF. The layout is the slow part, so it is worked out once for both."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=DOTS_PER_INCH, metadata={"Software": mark})
    figure.savefig(pdf, format="pdf", metadata={"Creator": mark, "CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def _html(page: Page, images: dict[str, str], mark: str, digests: str) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["a"] = isinstance
    template = environment.from_string((resources.files(__package__) / "page.html.jinja").read_text(encoding="utf-8"))
    return template.render(page=page, images=images, mark=mark, digests=digests, Plot=Plot, Table=Table, Notice=Notice)


def _mark(kind: str, path: Path) -> str:
    return f"hf-diversity {kind}: {path.stem};"


def _is_own(kind: str, path: Path) -> bool:
    return path.is_file() and _mark(kind, path).encode() in path.read_bytes()
