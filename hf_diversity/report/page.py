"""One offline HTML page, with its figures beside it as PNG and PDF.

Every file carries a mark with the kind of report and its own name. Only files with that mark are replaced or removed.
"""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import filelock
import jinja2
import matplotlib
from matplotlib.figure import Figure

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError
from hf_diversity.report.plots import STYLE
from hf_diversity.report.table import Table

PAGE, FIGURES, LOCK = "report.html", "figures", ".report.lock"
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
        files, images = {}, {}
        for plot in (block for section in page.sections for block in section.blocks if isinstance(block, Plot)):
            png, pdf = (folder / FIGURES / f"{plot.name}.{suffix}" for suffix in ("png", "pdf"))
            files[png], files[pdf] = _render(plot.figure, _mark(kind, png))
            images[plot.name] = base64.b64encode(files[png]).decode()
        files[folder / PAGE] = _html(page, images, _mark(kind, folder / PAGE)).encode()

        _write_own(kind, files)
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


def _html(page: Page, images: dict[str, str], mark: str) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["a"] = isinstance
    template = environment.from_string((resources.files(__package__) / "page.html.jinja").read_text(encoding="utf-8"))
    return template.render(page=page, images=images, mark=mark, Plot=Plot, Table=Table, Notice=Notice)


def _mark(kind: str, path: Path) -> str:
    return f"hf-diversity {kind}: {path.stem};"


def _is_own(kind: str, path: Path) -> bool:
    return path.is_file() and _mark(kind, path).encode() in path.read_bytes()
