"""Reports of made-up run folders: what is averaged, what is named, and which files are touched."""

import itertools
import json
import math
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from hf_diversity import cli, plot
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.report.build import write_report
from hf_diversity.report.settings import comparisons_of
from hf_diversity.report.table import final_table
from hf_diversity.tasks.descriptions import BUILT_IN, Description
from hf_diversity.training.presets import run_config


def make_run(path: Path, recall=0.5, status="finished", steps=(10, 100), extra=None, **options) -> Run:
    config, run = run_config(**options), Run(path)
    run.start(config.identity, "cpu")
    for step in steps:
        scores = {"test_id": {"acc_fact": 1.0}} | ({"test_ood": {"acc_fact": recall}} if config.div < 1 else {})
        run.add_scores(step, scores | (extra or {}))
    if status != "running":
        run.end(status, max(steps, default=0))
    return run


def edit_config(run: Run, **options) -> None:
    record = run.record
    (run.path / "run.json").write_text(json.dumps(record | {"config": record["config"] | options}))


def table_rows(runs: list[Run]) -> list[list[str]]:
    return [line.split() for line in final_table(runs).split("\n\n")[0].splitlines()[3:]]


def test_one_run_gives_metrics_by_splits(tmp_path):
    assert table_rows([make_run(tmp_path, recall=0.25)]) == [["acc_fact", "1.000", "0.250"]]


def test_only_seeds_are_averaged(tmp_path):
    runs = [
        make_run(tmp_path / "a", 0.2, div=0.1, seed=0),
        make_run(tmp_path / "b", 0.4, div=0.1, seed=1),
        make_run(tmp_path / "c", 0.9, div=0.1, seed=2, max_steps=50, steps=(5, 50)),
        make_run(tmp_path / "d", div=1),
    ]
    assert table_rows(runs) == [
        ["50", "0.1", "1", "50", "1.000", "0.900"],
        ["3000", "0.1", "2", "100", "1.000", "0.300"],
        ["3000", "1", "1", "100", "1.000", "-"],
    ]


def test_equal_runs_in_two_folders_are_not_taken_for_seeds(tmp_path):
    runs = [make_run(tmp_path / "a", 0.2), make_run(tmp_path / "b", 0.4)]
    assert [row[-1] for row in table_rows(runs)] == ["0.200", "0.400"]


@pytest.mark.parametrize(
    ("first", "second", "axis", "num_series"),
    [
        ({"structure": "MC5Pos5", "div": 0.2}, {"structure": "MC10Pos10", "div": 0.2}, "structure", 1),
        ({"structure": "MC1Pos10", "div": 0.1}, {"structure": "MC10Pos1", "div": 0.9}, "div", 2),
        ({"structure": "MC10Pos1"}, {"slots": [[3, 30]]}, "slots", 1),
        ({"learning_rate": 1e-3}, {"learning_rate": 1.0000001e-3}, "learning_rate", 1),
    ],
)
def test_any_option_can_be_the_axis(tmp_path, first, second, axis, num_series):
    (comparison,) = comparisons_of([make_run(tmp_path / "a", **first), make_run(tmp_path / "b", **second)])
    assert (comparison.axis, len(comparison.series)) == (axis, num_series)
    assert len({comparison.describe(setting, [axis]) for setting in comparison.settings}) == 2


def test_an_option_that_follows_the_axis_starts_no_series(tmp_path, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "new", Description("New", axis="num_structures", follows_axis=("num_realizations",)))
    runs = []
    for budget, count in [(100, 10), (100, 50), (200, 10), (200, 50)]:
        runs.append(make_run(tmp_path / f"{budget}-{count}"))
        edit_config(runs[-1], task="new", num_structures=count, num_realizations=budget // count, budget=budget)
    (comparison,) = comparisons_of(runs)
    assert {name: len(series) for name, series in comparison.series.items()} == {"budget 100": 2, "budget 200": 2}


def test_runs_that_did_not_finish_are_named_and_not_averaged(tmp_path):
    runs = [
        make_run(tmp_path / "good", 0.8, seed=0),
        make_run(tmp_path / "blown", 0.0, "diverged", seed=1),
        make_run(tmp_path / "slow", 0.1, "running", steps=(10,), seed=2),
    ]
    assert table_rows(runs) == [["acc_fact", "1.000", "0.800"]]
    page = write_report(tmp_path).read_text()
    assert "blown (step 100)" in page
    assert "slow (step 10)" in page


def test_an_awkward_folder_is_reported_and_markup_stays_text(tmp_path):
    extra = {"test_ood/facts_0-2": {"acc_fact": 0.9, "loss_stat": math.inf}, "test_id": {"loss_stat": math.inf}}
    make_run(tmp_path / "a", div=0.1, extra=extra, steps=(0, 7))
    make_run(tmp_path / "b", div=1, steps=(5,))
    make_run(tmp_path / "no scores", status="running", steps=())
    for name in ("<script>alert(1)</script>", r"$\nonsense{$"):
        edit_config(make_run(tmp_path / str(len(name))), task="<b>other</b>", model=name)

    page = write_report(tmp_path).read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<b>", "http:", "https:"))
    drawn = {path.stem for path in (tmp_path / "figures").glob("*.pdf")}
    assert {"ssdm-acc_fact-over-training", "ssdm-every-score-heatmaps", "ssdm-acc_fact-by-group"} <= drawn
    (other,) = tmp_path.glob("tables/*other*.tex")
    assert r"\textless{}script\textgreater{}" in other.read_text()
    assert r"\$\textbackslash{}nonsense\{\$" in other.read_text()
    assert page.count("data:image/png") == len(drawn)


def test_only_its_own_files_are_replaced(tmp_path):
    make_run(tmp_path / "a", div=0.1)
    second, figures = make_run(tmp_path / "b", div=0.9), tmp_path / "figures"
    write_report(tmp_path)
    (figures / "kept.png").write_bytes((figures / "every-score-heatmaps.png").read_bytes())
    (second.path / "run.json").unlink()
    write_report(tmp_path)
    assert {path.stem for path in figures.iterdir()} == {"acc_fact-over-training", "every-score-over-training", "kept"}

    (tmp_path / "report.html").write_text("my notes")
    with pytest.raises(InputError, match="was not written by this report"):
        write_report(tmp_path)
    assert (tmp_path / "report.html").read_text() == "my notes"


def test_a_table_is_brought_up_to_date_unless_it_was_edited(tmp_path, capsys):
    make_run(tmp_path / "a", 0.25, seed=0)
    write_report(tmp_path)
    (tex := tmp_path / "tables/final-scores.tex").write_text("my own")
    (copy := tmp_path / "tables/copy.csv").write_bytes((tmp_path / "tables/final-scores.csv").read_bytes())
    make_run(tmp_path / "b", 0.75, seed=1)
    write_report(tmp_path)
    assert pd.read_csv(tmp_path / "tables/final-scores.csv")["mean"].tolist() == [1, 0.5]
    assert (tex.read_text(), copy.exists()) == ("my own", True)
    assert "final-scores.tex is not as this report wrote it" in capsys.readouterr().err


def test_two_processes_report_at_once_without_torch(tmp_path):
    make_run(tmp_path)
    code = "import sys; from hf_diversity.report.build import write_report as write; write(sys.argv[1])"
    command = [sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules", tmp_path]
    assert [process.wait() for process in [subprocess.Popen(command) for _ in range(2)]] == [0, 0]
    assert (tmp_path / "report.html").read_text().endswith("</html>")


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(InputError, match="there is no run in"):
        write_report(tmp_path / "nothing")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def crossed(tmp_path_factory):
    """Recall is the DIV, less a tenth for each of sgd and the higher rate, and a hundredth more for seed 1."""
    folder = tmp_path_factory.mktemp("crossed")
    for number, (div, optim, rate, seed) in enumerate(
        itertools.product((0.2, 0.5), ("adamw", "sgd"), (1e-4, 1e-2), (0, 1))
    ):
        recall = div - 0.1 * (optim == "sgd") - 0.1 * (rate == 1e-2) + 0.01 * seed
        make_run(folder / str(number), recall, div=div, optim=optim, learning_rate=rate, seed=seed)
    return folder


def drawn(axes):
    return {
        line.get_label(): line.get_xydata().round(6).tolist() for line in axes.lines if line.get_label() != "chance"
    }


def test_a_figure_can_be_steered(crossed):
    figure = plot(crossed, x="learning_rate", hue="div", col="optim", split="test_ood")
    assert [axes.get_title() for axes in figure.axes] == ["OOD, optim adamw", "OOD, optim sgd"]
    assert drawn(figure.axes[1]) == {
        "DIV 0.2": [[1e-4, 0.105], [1e-2, 0.005]],
        "DIV 0.5": [[1e-4, 0.405], [1e-2, 0.305]],
    }


def test_what_varies_is_never_averaged(crossed):
    (axes,) = plot(crossed, x="optim", hue="div", split="test_ood").axes
    assert len(drawn(axes)) == 4
    (axes,) = plot(crossed, x="step", split="test_ood", where={"div": 0.5, "optim": "sgd"}).axes
    assert [points[-1][1] for points in drawn(axes).values()] == [0.405, 0.305]


def test_a_figure_that_was_asked_for_outlives_the_next_report(crossed):
    cli.main(["report", str(crossed), "--hue", "optim", "--where", "div=0.2", "learning_rate=1e-4,0.01"])
    (pdf,) = crossed.glob("figures/acc_fact-by-learning_rate-optim-div=0.2*.pdf")
    cli.main(["report", str(crossed)])
    assert b"/FontFile2" in pdf.read_bytes()  # TrueType
    assert [path.name for path in crossed.glob("figures/overview*.png")] == ["overview-acc_fact-by-div.png"]
    table = pd.read_csv(crossed / "tables/final-scores.csv").set_index(["div", "optim", "learning_rate", "split"])
    assert table.loc[0.5, "sgd", 1e-4, "test_ood"].tolist() == [
        "acc_fact",
        100,
        2,
        *map(pytest.approx, (0.405, 0.4, 0.41)),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "lr"}, "did you mean 'learning_rate'"),
        ({"metric": "acc_fakt"}, "did you mean 'acc_fact'"),
        ({"where": "div=0.3"}, "there are 0.[25], 0.[25]"),
        ({"where": "div"}, "write OPTION=VALUE"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(crossed, options, message):
    with pytest.raises(InputError, match=message):
        plot(crossed, **options)
