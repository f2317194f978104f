"""The examples in the README, the manual and the cards, and the links between them."""

import doctest
import importlib
import re
import shlex

import pytest
from conftest import ROOT

from hf_diversity import cli

PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("docs/*.md"),
    *ROOT.glob("dataset_scripts/*/*.md"),
    *ROOT.glob("metrics/*/*.md"),
]
by_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))


@by_page
def test_python_examples(page):
    assert not doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS).failed


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("hf_diversity/**/*.py")) if ">>> " in path.read_text()],
    ids=lambda path: path.stem,
)
def test_examples_in_docstrings(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    assert not doctest.testmod(module).failed


@by_page
def test_links_lead_somewhere(page):
    for link, _, anchor in (each.partition("#") for each in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@by_page
def test_commands_use_flags_that_exist(page, capsys):
    text = page.read_text().replace("\\\n", "")
    for command, rest in re.findall(r"(?:hf-diversity |recipes/)([a-z]+)(?:\.py)?( [^`#\n]*)", text):
        with pytest.raises(SystemExit, match="0"):
            cli.main([command, "--help"])
        known = capsys.readouterr().out.split()
        assert all(word in known for word in shlex.split(rest) if word.startswith("--")), command + rest
