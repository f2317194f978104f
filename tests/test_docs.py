"""The examples in the README, the manual and the cards, and the links between them."""

import doctest
import functools
import importlib
import re
import runpy
import shlex
import textwrap
from pathlib import Path

import datasets
import pytest
from conftest import ROOT

import hf_diversity
from hf_diversity import cli
from hf_diversity.core.runs import Run
from hf_diversity.data.tables import write_rows
from hf_diversity.training.presets import run_config

PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("docs/**/*.md"),
    *ROOT.glob("dataset_scripts/*/*.md"),
    *ROOT.glob("metrics/*/*.md"),
]
FENCED = re.compile(r"^ *(```+|~~~+) ?(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *\1", re.MULTILINE | re.DOTALL)
PROMPT = re.compile(r"^ *>>> ", re.MULTILINE)
by_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))


def python_blocks(text):
    """Each block that is marked as Python or holds a prompt, after as many empty lines as keep its line numbers."""
    return [
        "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        for block in FENCED.finditer(text)
        if block["language"].lower() in ("python", "python3", "py", "pycon") or PROMPT.search(block["code"])
    ]


def run_examples(text, name):
    """In order, and in one namespace. Blocks without a prompt run as scripts."""
    assert not PROMPT.search(FENCED.sub("", text)), "an example stands outside a fenced block"
    namespace, runner = {"__name__": "__main__"}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for code in python_blocks(text):
        test = doctest.DocTestParser().get_doctest(code, {}, name, name, 0)
        assert not any(example.options.get(doctest.SKIP) for example in test.examples), "an example is skipped"
        test.globs = namespace
        if test.examples:
            assert not runner.run(test, clear_globs=False).failed, "an example prints something else"
        else:
            exec(compile(code, name, "exec"), namespace)


def mock_the_hub(monkeypatch):
    rows = [
        {"question": f"Ida has {count} hens and buys 700. How many?", "answer": f"{count} + 700 = {count + 700}"}
        for count in range(100, 160)
    ]
    splits = {"train": rows, "test": [{"question": "What is 1 + 1?", "answer": "#### 2"}]}
    hub, load = (
        datasets.DatasetDict({name: datasets.Dataset.from_list(each) for name, each in splits.items()}),
        datasets.load_dataset,
    )

    def load_dataset(path, *args, **options):
        if path != "openai/gsm8k":
            return load(path, *args, **options)
        return hub[options["split"]] if options.get("split") else hub

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)


def write_the_tutorials_sweep(_):
    for count in (0, 3):
        run = Run(Path("runs/facts", str(count)))
        run.start(run_config(div=0.1, num_celebrities=count).identity, "cpu")
        run.add_scores(3000, {"test_ood": {"acc_fact": 0.0, "acc_pos": 0.5}})


def shrink_the_plan(monkeypatch):
    """Two steps for each pilot."""
    rows = [{"question": f"Say {number}.", "answer": str(number), "kind": number % 40} for number in range(2100)]
    write_rows("train.jsonl", rows)
    small = {"structure_column": "kind", "num_structures": [28, 30], "num_seeds": 2, "max_steps": 2, "test_size": 4}
    monkeypatch.setattr("hf_diversity.curation.plan.plan", functools.partial(hf_diversity.plan, **small, num_workers=1))


# What a page's reader has, or has made with its shell commands.
SETUPS = {
    "dataset_scripts/gsm8k/README.md": mock_the_hub,
    "docs/plan.md": shrink_the_plan,
    "docs/generalization-tutorial.md": write_the_tutorials_sweep,
}


@pytest.mark.parametrize(
    "page",
    [str(page.relative_to(ROOT)) for page in sorted(PAGES) if re.search(r"(?i)>>> |(```|~~~) ?py", page.read_text())],
)
def test_python_examples(page, tmp_path, monkeypatch):
    for folder in ("dataset_scripts", "metrics", "recipes"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    if page in SETUPS:
        SETUPS[page](monkeypatch)
    text = (ROOT / page).read_text()
    assert python_blocks(text)
    run_examples(text, page)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```python\n>>> x = 1\n```\n- So:\n  ```py\n  assert x == 2, 'it ran'\n  ```", "it ran"),
        ("```\n>>> 1 + 1\n3\n```", "prints something else"),
        ("```python\n>>> 1 + 1  # doctest: +SKIP\n3\n```", "is skipped"),
        ("    >>> 1 + 1\n    3", "outside a fenced block"),
    ],
)
def test_a_wrong_or_unrun_example_fails(text, message):
    with pytest.raises(AssertionError, match=message):
        run_examples(text, "page")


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


def test_generated_tables_follow_their_sources():
    script = runpy.run_path(ROOT / "docs/tables.py")
    texts = [text for text in map(Path.read_text, PAGES) if script["BLOCK"].search(text)]
    assert texts
    assert list(map(script["with_tables"], texts)) == texts


@by_page
def test_commands_use_flags_that_exist(page, capsys):
    text = page.read_text().replace("\\\n", "")
    for command, rest in re.findall(r"(?:hf-diversity |recipes/)([a-z]+)(?:\.py)?( [^`#\n]*)", text):
        with pytest.raises(SystemExit, match="0"):
            cli.main([command, "--help"])
        known = capsys.readouterr().out.split()
        assert all(word in known for word in shlex.split(rest) if word.startswith("--")), command + rest
