"""`plan`: its statistic on made-up scores, its pilots, and the command on tiny models."""

import json

import numpy as np
import pytest

from hf_diversity.circuits.plan import check_feasible
from hf_diversity.cli import main
from hf_diversity.core.options import InputError
from hf_diversity.curation.advice import Advice
from hf_diversity.curation.pilot_tables import TablePilots
from hf_diversity.curation.pilots import PlanOptions, circuit_pilots
from hf_diversity.curation.plan import advise, plan
from hf_diversity.data.tables import read_rows, write_rows
from hf_diversity.studies.data_diversity.mocks import write_problems, write_tiny_model
from hf_diversity.training.grid import place

COUNTS = [10, 30, 100, 300, 1_000]
ROWS = [
    {"question": f"What is {number} and {kind}?", "answer": f"#### {number + kind}", "kind": kind}
    for kind in range(12)
    for number in range(20)
]


def advice_on(means, rng=None, noise=0.01, metric="acc_answer") -> Advice:
    """Seeds differ far more than the N do, so only a paired comparison can tell the N apart."""
    rng = rng or np.random.default_rng(0)
    scores = np.add(means, rng.normal(0, 0.2, (4, 1))) + rng.normal(0, noise, (4, 5))
    return Advice(3_000, metric, COUNTS, scores, confidence=0.9)


def test_a_clear_peak_is_recommended():
    advice = advice_on([0.3, 0.4, 0.5, 0.4, 0.3])
    assert (advice.num_structures, advice.num_realizations, advice.interval) == (100, 30, (100, 100))


def test_a_plateau_gives_a_wide_interval():
    assert advice_on([0.2, 0.3, 0.5, 0.5, 0.5]).interval == (100, 1_000)


def test_a_lower_loss_is_better_and_an_end_is_named():
    advice = advice_on([1.0, 1.2, 1.4, 1.6, 1.8], metric="loss")
    assert advice.num_structures == 10
    assert "No smaller N was tried" in str(advice)


def test_one_row_more_in_every_seed_is_no_evidence():
    advice = Advice(3_000, "acc_answer", COUNTS, np.tile([0, 0, 0.002, 0, 0], (4, 1)), confidence=0.9)
    assert (advice.can_tell, advice.num_structures) == (False, None)
    assert "cannot tell" in str(advice)


def test_the_best_n_stays_in_as_often_as_is_promised():
    """The hardest case: all N are equal, and some are far noisier than others."""
    rng, noise = np.random.default_rng(1), [0.02, 0.2, 0.02, 0.05, 0.1]
    kept = np.mean([advice_on([0.5] * 5, rng, noise).is_plausible for _ in range(1_500)], axis=0)
    assert 0.89 <= kept.min() <= 0.97


@pytest.mark.parametrize("budget", [997, 20_000])
def test_circuit_pilots_can_be_built_and_keep_to_the_budget(budget):
    pilots = circuit_pilots(PlanOptions(budget=budget, num_seeds=2), {"max_steps": 300})
    assert len(pilots.configs) == 5
    for config in pilots.every:
        check_feasible(config.task)
        assert 0.95 * budget <= config.budget <= budget
        assert config.max_steps == 225


def test_a_diverged_pilot_costs_its_seed_at_every_n(tmp_path):
    options = PlanOptions(budget=100, num_structures=[10, 50], num_seeds=3)
    pilots = circuit_pilots(options, {})
    runs = place(pilots.every, tmp_path)
    for config, run in runs.items():
        run.start(config.identity, "cpu")
        run.add_scores(config.max_steps, {"test_ood": {"acc_trace": config.seed / 10}})
        run.end("diverged" if (config.seed, config.num_structures) == (1, 50) else "finished", config.max_steps)
    assert advise(pilots, runs, options).scores.tolist() == [[0, 0], [0.2, 0.2]]


def test_no_pilot_trains_on_a_held_out_question():
    table = TablePilots(ROWS * 2, PlanOptions(budget=48), {"structure_column": "kind"}, None)
    held = [problem.prompt for test in table.tests for problem in test]
    assert len(set(held)) == len(held) == 48
    for count, training_sets in table.training_sets.items():
        for problems in training_sets:
            assert len(problems) == 48
            assert len({problem.prompt.split()[-1] for problem in problems}) == count
            assert not {problem.prompt for problem in problems} & set(held)


def test_no_variant_is_made_of_a_held_out_problem(tmp_path):
    rows = [row | {"kind": index % 2} for index, row in enumerate(read_rows(write_problems(tmp_path)))]
    options = PlanOptions(budget=30, num_seeds=2)
    table = TablePilots(rows, options, {"structure_column": "kind", "top_up": True}, None)
    held = {problem.prompt.split()[3] for test in table.tests for problem in test}  # each problem has its own goods
    trained = {each.prompt.split()[3] for sets in table.training_sets.values() for one in sets for each in one}
    assert len(held) == 2
    assert trained.isdisjoint(held)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {}, "budget is missing"),
        (None, {"budget": 100, "num_structures": 10}, "two or more values"),
        (None, {"budget": 100, "num_realizations": 10}, "set for each pilot"),
        (None, {"budget": 100, "metric": "loss"}, "use acc_trace or acc_answer"),
        (None, {"budget": 100, "form": "flat"}, "is for your own rows"),
        (None, {"budget": 6, "component_depth": 2}, "no two N to compare"),
        (ROWS, {"budget": 230, "structure_column": "kind"}, "48 questions held out.*at most 192"),
        (ROWS, {"budget": 48, "structure_column": "kind", "test_size": 100}, "needs 400 held-out questions"),
        (ROWS, {"budget": 48, "structure": lambda row: "all alike"}, "nothing to compare"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        plan(source, output_dir=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def run_plan(capsys, folder, *arguments) -> dict:
    shared = "--num_seeds 2 --num_pilots 2 --max_steps 2 --test_size 10 --num_workers 1 --json --output_dir"
    main(["plan", *map(str, arguments), *shared.split(), str(folder)])
    advice = json.loads(capsys.readouterr().out)
    assert advice == json.loads((folder / "plan.json").read_text())
    assert "data:image/png" in (folder / "report.html").read_text()
    return advice


def test_clear_advice_for_a_file_ends_in_a_select_command(monkeypatch, capsys):
    monkeypatch.setattr("hf_diversity.curation.plan.plan", lambda **_: advice_on([0.3, 0.4, 0.5, 0.4, 0.3]))
    main(["plan", "my rows.csv", "--budget", "3000", "--form", "merged", "--model", "gpt2"])
    assert "select 'my rows.csv' --budget 3000 --form merged --num_structures 100" in capsys.readouterr().out


def test_untrained_decoders_cannot_tell(tmp_path, capsys):
    advice = run_plan(capsys, tmp_path, "--budget", 100, "--num_layers", 1, "--fast", "false")
    assert (advice["can_tell"], advice["num_structures"], advice["interval"]) == (False, None, [2, 100])


def test_a_file_is_selected_from_tuned_on_and_scored(tmp_path, capsys):
    write_rows(file := tmp_path / "rows.csv", ROWS)
    write_tiny_model(model := tmp_path / "model", "gpt2")
    arguments = [file, "--budget", 24, "--structure_column", "kind", "--model", model, "--metric", "loss"]
    advice = run_plan(capsys, tmp_path / "plan", *arguments)
    assert [(pilot["num_structures"], len(pilot["loss"])) for pilot in advice["pilots"]] == [(2, 2), (12, 2)]
