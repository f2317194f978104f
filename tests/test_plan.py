"""`plan`: its statistic on made-up scores, its pilots, and the command on tiny models."""

import json

import numpy as np
import pytest
from scipy import stats

from hf_diversity import select
from hf_diversity.circuits.plan import check_feasible
from hf_diversity.cli import main
from hf_diversity.core.options import InputError
from hf_diversity.curation.advice import Advice
from hf_diversity.curation.pilot_tables import TablePilots
from hf_diversity.curation.pilots import PlanOptions, circuit_pilots
from hf_diversity.curation.plan import advise, plan
from hf_diversity.curation.race import Race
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


def kinds_of(examples):
    return {example.prompt.split()[-1] for example in examples}


def test_no_pilot_trains_on_a_held_out_question_or_structure():
    table = TablePilots(ROWS * 2, None, PlanOptions(budget=48, test_size=20), {"structure_column": "kind"})
    for seed in (0, 1):
        usual, novel = table.round(seed).tests.values()
        assert (len(usual), len(novel), len(kinds_of(novel))) == (20, 20, 2)
        for name in table.selections:
            trained = table.splits(table.selections[name], seed, 48)["train"]
            assert len(trained) == 48
            assert not {*trained} & {*usual}
            assert not kinds_of(trained) & kinds_of(novel)
    assert table.round(0).tests != table.round(1).tests
    assert len(table.select({"balance": 0}, 0, 48).structures.groups) == 12


def test_numbers_of_structures_can_be_raced_on_the_users_own_test():
    wishes = PlanOptions(budget=24, num_structures=[2, 8])
    table = TablePilots(ROWS, ROWS[::10], wishes, {"structure_column": "kind"})
    assert [len(kinds_of(table.splits(each, 0, 24)["train"])) for each in table.selections.values() if each] == [8, 2]
    assert len(table.round(0).tests["test"]) == 24
    assert not any(row in ROWS[::10] for row in table.select(None, 0, 200).table.rows)


def test_no_variant_is_made_of_a_held_out_problem(tmp_path):
    rows = [row | {"kind": index % 2} for index, row in enumerate(read_rows(write_problems(tmp_path)))]
    table = TablePilots(rows, None, PlanOptions(budget=8), {"structure_column": "kind", "top_up": True})
    held = {example.prompt.split()[3] for example in table.round(0).tests["test_usual"]}  # each has its own goods
    assert len(held) == 2
    assert held.isdisjoint(
        each.prompt.split()[3] for each in table.splits(table.selections[table.default], 0, 30)["train"]
    )


def raced(effects, rng, noise=0.02):
    """Rounds differ far more than the selections do."""
    names, rounds = list(effects), []
    while names and len(rounds) < 4:
        level = rng.normal(0.5, 0.1)
        rounds.append({name: level + effects[name] + rng.normal(0, noise) for name in names})
        names = Race(rounds, noise / 2, 0.9).next_round()
    return Race(rounds, noise / 2, 0.9)


def test_a_race_finds_a_clear_winner_in_few_pilots_and_its_interval_holds_the_gain():
    rng, effects = np.random.default_rng(0), {"random": 0, "a": 0.05, "b": 0.15, "c": -0.1, "d": 0}
    races = [raced(effects, rng) for _ in range(200)]
    assert np.mean([race.winner == "b" for race in races]) > 0.98
    assert np.mean([race.gain("b").interval[0] <= 0.15 <= race.gain("b").interval[1] for race in races]) >= 0.88
    assert np.mean([sum(map(len, race.rounds)) for race in races]) < 10


def test_random_is_recommended_where_the_others_are_worse():
    rng, effects = np.random.default_rng(0), {"random": 0, "a": -0.04, "b": -0.1}
    assert np.mean([raced(effects, rng).winner == "random" for _ in range(200)]) > 0.98


def test_with_two_selections_the_interval_is_the_paired_t_tests():
    ours, random = [0.61, 0.72, 0.55, 0.69], [0.5, 0.66, 0.52, 0.6]
    race = Race([{"random": first, "ours": second} for first, second in zip(random, ours, strict=True)], 0, 0.9)
    assert race.gain("ours").interval == pytest.approx(tuple(stats.ttest_rel(ours, random).confidence_interval(0.9)))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {}, "budget is missing"),
        (None, {"budget": 100, "num_structures": 10}, "two or more values"),
        (None, {"budget": 100, "num_realizations": 10}, "set for each pilot"),
        (None, {"budget": 100, "metric": "loss"}, "use acc_trace or acc_answer"),
        (None, {"budget": 100, "form": "flat"}, "is for your own rows"),
        (None, {"budget": 6, "component_depth": 2}, "no two N to compare"),
        (ROWS, {"budget": 239, "structure_column": "kind"}, "leaves nothing to choose"),
        (ROWS, {"budget": 48, "other_budgets": 230, "structure_column": "kind"}, "rows held out.*at most"),
        (ROWS, {"budget": 48, "metric": "acc_trace"}, "use acc_answer or loss"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        plan(source, output_dir=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def run_plan(capsys, folder, *arguments) -> dict:
    shared = "--num_seeds 2 --max_steps 2 --test_size 10 --num_workers 1 --json --output_dir"
    main(["plan", *map(str, arguments), *shared.split(), str(folder)])
    advice = json.loads(capsys.readouterr().out)
    assert advice == json.loads((folder / "plan.json").read_text())
    assert "data:image/png" in (folder / "report.html").read_text()
    return advice


def test_untrained_decoders_cannot_tell(tmp_path, capsys):
    advice = run_plan(capsys, tmp_path, "--num_pilots", 2, "--budget", 100, "--num_layers", 1, "--fast", "false")
    assert (advice["can_tell"], advice["num_structures"], advice["interval"]) == (False, None, [2, 100])


def test_pilots_that_learn_nothing_say_so_and_still_give_a_file(tmp_path, capsys):
    rows = [row | {"answer": row["question"].upper()[::-1]} for row in ROWS]
    write_rows(file := tmp_path / "rows.csv", rows)
    arguments = [file, "--budget", 24, "--structure_column", "kind", "--hidden_size", 16, "--other_budgets", 12]
    advice = run_plan(capsys, tmp_path / "plan", *arguments, "--max_new_tokens", 3)
    assert (advice["metric"], advice["selection"]) == ("loss", "--balance 0.5 --pick diverse")
    assert advice["obstacle"].startswith("The pilots learned nothing")
    assert read_rows(advice["output"]) == select(file, budget=24, structure_column="kind").to_list()
    assert [pilot["budget"] for pilot in advice["pilots"]][-3:] == [24, 12, 12]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    assert run_plan(capsys, tmp_path / "plan", *arguments, "--max_new_tokens", 3) == advice
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")} == written


def test_a_pretrained_model_can_be_the_pilot(tmp_path, capsys):
    write_rows(file := tmp_path / "rows.csv", ROWS)
    write_tiny_model(model := tmp_path / "model", "gpt2")
    arguments = [file, "--budget", 24, "--structure_column", "kind", "--model", model, "--metric", "loss"]
    advice = run_plan(capsys, tmp_path / "plan", *arguments, "--num_structures", "2,8", "--max_new_tokens", 3)
    assert list(advice["gains"]) == ["--num_structures 8", "--num_structures 2"]
    assert len(list(tmp_path.rglob("adapter_model.safetensors"))) == len(advice["pilots"])
