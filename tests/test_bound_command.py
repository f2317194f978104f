"""`hf-diversity bound`, as a user types it."""

import json

import pytest

from hf_diversity import theory
from hf_diversity.cli import main


def answer(capsys, *arguments) -> str:
    main(["bound", *map(str, arguments)])
    return capsys.readouterr().out


def test_json_gives_the_least_point_of_the_bound(capsys):
    best = json.loads(answer(capsys, "--budget", 3000, "--r", 9, "--d", 2, "--lambda", 0.5, "--json"))
    options = theory.BoundOptions(budget=3000, r=9, d=2, lambda_=0.5)
    expected = min(range(2, 3001), key=lambda count: theory.total_bound(count, options))
    assert (best["num_structures"], best["num_realizations"]) == (expected, 3000 // expected)
    assert best["at_end_of_range"] is False


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "N = 105 structures with M = 95"),
        (["--budget", 10, "--r", 1e6], "the lower end of the range"),
        (["--budget", 10, "--d", 1000], "the upper end of the range"),
    ],
)
def test_the_answer_in_words(capsys, arguments, words):
    assert words in answer(capsys, *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--lambda", 0], "lambda='0' will not do"),
        (["--budget", 1], "budget='1' will not do"),
        (["--r"], "--r: expected"),
        (["--jsn"], "did you mean 'json'"),
        (["--figure", "bound.txt"], "end its name in .png"),
    ],
)
def test_mistakes_get_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit, match=message):
        answer(capsys, *arguments)


def test_a_figure_replaces_a_file_only_when_asked(capsys, tmp_path):
    path = tmp_path / "bound.png"
    path.write_text("mine")
    with pytest.raises(SystemExit, match="--overwrite"):
        answer(capsys, "--figure", path)
    assert path.read_text() == "mine"
    answer(capsys, "--budget", 2, "--figure", path, "--overwrite")
    assert path.read_bytes().startswith(b"\x89PNG")


def test_the_answer_needs_no_heavy_library(shell):
    code = "import sys; from hf_diversity.cli import main; main(['bound']); print(*sys.modules)"
    assert not {"numpy", "matplotlib", "torch"} & set(shell("python", "-c", code).stdout.split())
