"""Fine-tuning as users run it: the recipe, the sweep and `score`, on tiny models that are saved here."""

import json
import socket
from unittest import mock

import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from test_finetune_parts import tiny_model, tiny_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_diversity import InputError, cli, sweep
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.data import tables
from hf_diversity.training import checkpoints
from hf_diversity.training.finetuning import gradients, loading, scoring, trainer
from hf_diversity.training.finetuning.job import data_of
from hf_diversity.training.finetuning.saved import score_saved
from hf_diversity.training.grid import run_config
from hf_diversity.training.options import RecipeLaunch, SweepLaunch

QUIET = {"disable_tqdm": True, "use_cpu": True}
SUMS = [{"prompt": f"What is {number}{'+1' * (number % 3)}? ", "completion": f"#### {number}"} for number in range(8)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with a tiny model of each kind, eight training problems and seven test problems."""
    folder = tmp_path_factory.mktemp("saved")
    for kind in ("gpt2", "mistral", "bloom"):
        tiny_model(kind).save_pretrained(folder / kind)
        tiny_tokenizer(kind).save_pretrained(folder / kind)
    tables.write_rows(folder / "train.jsonl", SUMS)
    tables.write_rows(folder / "held.csv", SUMS[:7])
    return folder


@pytest.fixture
def options(saved):
    data = {"dataset": saved / "train.jsonl", "test_dataset": saved / "held.csv", "max_new_tokens": 8}
    steps = {"batch_size": 2, "num_train_epochs": 3, "warmup_steps": 2, "learning_rate": 0.01}
    return {"model_name_or_path": saved / "mistral"} | data | steps


def recipe(folder, launch=None, **options):
    trainer.train(run_config(**options), Run(folder), RecipeLaunch(**QUIET, **launch or {}))
    return Run(folder)


def in_sweep(folder, launch=None, **options):
    trainer.train_in_sweep(run_config(**options), Run(folder), SweepLaunch(**QUIET, **launch or {}), lambda _: None)
    return Run(folder)


def weights(run):
    (path,) = run.path.glob("*.safetensors")
    return load_file(path)


def verdicts(run, step=12):
    return tables.read_rows(run.path / "completions" / f"test-step{step}.jsonl")


class Killed(BaseException):
    pass


def killed_in_second_save(train, folder, **options):
    """Leaves the checkpoint of step 5, which is in the second epoch, and half of that of step 10."""
    save = torch.save

    def dying(state, path):
        if checkpoints.last_step(Run(folder)) and path.name == "scheduler.pt":
            raise Killed
        save(state, path)

    with mock.patch("torch.save", dying), pytest.raises(Killed):
        train(folder, {"save_steps": 5}, **options)
    assert checkpoints.last_step(Run(folder)) == 5


@pytest.mark.parametrize("use_peft", [True, False])
def test_a_model_learns_its_answers_and_opens_with_the_stock_classes(tmp_path, options, saved, use_peft):
    options |= {"model_name_or_path": saved / "gpt2", "use_peft": use_peft, "max_steps": 80, "batch_size": 8}
    run = recipe(tmp_path / "run", **options)
    before, after = (run.scores[step]["test"] for step in (0, 80))
    assert (before["acc_answer_strict"], after["acc_answer_strict"], after["unfinished"]) == (0, 1, 0)
    assert after["loss"] < before["loss"]
    assert [(row["prompt"], row["completion"].strip(), row["stop"]) for row in verdicts(run, 80)] == [
        (row["prompt"], row["completion"], "end") for row in SUMS[:7]
    ]

    model = (AutoPeftModelForCausalLM if use_peft else AutoModelForCausalLM).from_pretrained(run.path)
    tokenizer = AutoTokenizer.from_pretrained(run.path)
    written = model.generate(**tokenizer("What is 4+1?", return_tensors="pt"), max_new_tokens=9)
    assert tokenizer.decode(written[0]) == "What is 4+1? #### 4</s>"

    assert score_saved(run.path, output_dir=tmp_path / "again", **QUIET)["test"] == pytest.approx(after, abs=1e-4)
    assert tables.read_rows(tmp_path / "again" / "test.jsonl") == verdicts(run, 80)


def test_score_takes_a_model_and_scores_all_of_a_file(tmp_path, saved, capsys):
    cli.main(["score", f"{saved}/gpt2", "--dataset", f"{saved}/held.csv", "--output_dir", str(tmp_path), "--use_cpu"])
    assert "on 7 problems" in capsys.readouterr().out
    assert json.loads((tmp_path / "scores.json").read_text())["test"]["acc_answer_strict"] == 0
    (tmp_path / "scores.json").unlink()
    with pytest.raises(InputError, match=r"test\.jsonl exists"):  # it might be the user's own test set
        score_saved(saved / "gpt2", dataset=saved / "held.csv", output_dir=tmp_path)


def test_the_interval_is_wilsons():
    scores = scoring.summarize(
        [{"is_right": right < 8, "is_right_strict": False, "stop": "end"} for right in range(10)]
    )
    assert [scores[f"acc_answer{end}"] for end in ("_low", "", "_high")] == pytest.approx([0.4902, 0.8, 0.9433], 1e-3)


def test_answers_without_numbers_are_compared_as_text(tmp_path, options):
    tables.write_rows(file := tmp_path / "words.json", [{"Question": "Yes?", "Answer": "yes"}] * 2)
    run = in_sweep(tmp_path / "run", **options | {"dataset": file, "test_dataset": file, "max_steps": 30})
    assert [run.scores[step]["test"]["acc_answer"] for step in (0, 30)] == [0, 1]


@pytest.mark.parametrize(
    ("first", "second", "use_peft"), [(recipe, recipe, True), (in_sweep, recipe, False), (recipe, in_sweep, True)]
)
def test_a_run_killed_while_saving_resumes_exactly(tmp_path, options, first, second, use_peft):
    options |= {"use_peft": use_peft, "num_evals": 4}
    compute = gradients.Gradients.compute
    with mock.patch.object(gradients.Gradients, "compute", autospec=True, side_effect=compute) as steps:
        unbroken = recipe(tmp_path / "unbroken", **options)
        killed_in_second_save(first, tmp_path / "broken", **options)
        resumed = second(tmp_path / "broken", **options)
    order = [call.args[1] for call in steps.call_args_list]
    assert order[12:] == order[:10] + order[5:12]
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert resumed.scores == unbroken.scores
    assert not list(resumed.path.glob("checkpoint*"))


def test_the_plain_path_trains_the_same_adapter(tmp_path, options):
    fast, plain = (in_sweep(tmp_path / str(fast), {"fast": fast}, **options) for fast in (True, False))
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-3, rtol=0)
    assert verdicts(fast) == verdicts(plain)


def test_a_model_without_a_fast_form_is_tuned_too(tmp_path, options, saved):
    run = in_sweep(tmp_path, **options | {"model_name_or_path": saved / "bloom"})
    assert run.scores[12]["test"]["loss"] < run.scores[0]["test"]["loss"]


@pytest.mark.parametrize(("kind", "use_peft"), [("ddp", True), ("fsdp", False)])
def test_two_processes_go_on_from_one_and_score_each_problem_once(tmp_path, options, shell, kind, use_peft):
    options |= {"use_peft": use_peft, "num_evals": 30}
    alone = in_sweep(tmp_path / "one", **options)
    killed_in_second_save(in_sweep, tmp_path / "two", **options)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "--main_process_ip", "127.0.0.1", "--main_process_port", probe.getsockname()[1]
    flags = [f"--{name}={value}" for name, value in (options | QUIET | {"output_dir": tmp_path / "two"}).items()]
    launcher = "accelerate", "launch", "--config_file", f"recipes/accelerate/{kind}.yaml", *address
    shell(*launcher, "recipes/finetune.py", *flags, "--save_steps=5", GLOO_SOCKET_IFNAME="lo")
    two = Run(tmp_path / "two")
    torch.testing.assert_close(weights(two), weights(alone), atol=1e-3, rtol=0)
    assert [row["prompt"] for row in verdicts(two)] == [row["prompt"] for row in SUMS[:7]]
    assert two.scores[12]["test"] == pytest.approx(alone.scores[12]["test"], abs=1e-3)


def test_a_sweep_loads_the_base_once_and_leaves_it_unchanged(tmp_path, options, saved):
    options |= {"model_name_or_path": saved / "gpt2", "max_steps": 3}
    alone = recipe(tmp_path / "alone", seed=2, **options)
    with (
        mock.patch.object(loading, "load_model", wraps=loading.load_model) as load,
        mock.patch.object(scoring, "score", wraps=scoring.score) as score,
    ):
        folder = sweep(seed=[1, 2], output_dir=tmp_path / "sweep", **options, **QUIET)
    assert (load.call_count, score.call_count) == (1, 3)
    first, second = find_runs(folder)
    torch.testing.assert_close(weights(second), weights(alone), atol=1e-5, rtol=0)
    assert first.scores[3] != second.scores[3]
    assert (folder / "report.html").exists()


def test_an_estimate_grows_with_the_steps(options):
    short, long = (
        trainer.estimate_seconds(run_config(**options, max_steps=steps), SweepLaunch(**QUIET)) for steps in (1, 1_000)
    )
    assert 0 < 10 * short < long


@pytest.mark.parametrize(
    ("preset", "name", "kind"),
    [("gpt2-xl", "openai-community/gpt2-xl", "gpt2"), ("mistral", "mistralai/Mistral-7B-v0.1", "mistral")],
)
def test_a_preset_runs_on_a_tiny_model_of_its_architecture(tmp_path, saved, preset, name, kind):
    config = run_config(preset)
    assert (config.model_name_or_path, config.budget, config.test_size) == (name, 4_500, 500)
    small = {"max_steps": 2, "test_size": 10, "max_new_tokens": 4}
    run = recipe(tmp_path, preset=preset, model_name_or_path=saved / kind, **small)
    assert run.status == "finished"
    assert list(run.scores[2]) == ["test_id", "test_ood"]


def test_gsm8k_is_tuned_on_and_scored(tmp_path, saved):
    for split, items in (("train", ["pears", "plums", "figs"]), ("test", ["nuts"])):
        solution = "He has 3 + 4 = <<3+4=7>>7.\n#### 7"
        rows = [{"question": f"Tom has 3 {item} and buys 4 more. How many now?", "answer": solution} for item in items]
        tables.write_rows(tmp_path / "gsm8k" / f"{split}.jsonl", rows)
    options = {"task": "gsm8k", "dataset": tmp_path / "gsm8k", "batch_size": 3, "num_train_epochs": 2}
    run = in_sweep(tmp_path / "run", model_name_or_path=saved / "gpt2", max_new_tokens=4, **options)
    assert "nuts" in verdicts(run, step=2)[0]["prompt"]


def test_a_pretrained_model_learns_to_mark_its_answer_and_stop(tmp_path, options):
    options |= {"model_name_or_path": "distilbert/distilgpt2", "learning_rate": 2e-3, "max_steps": 16}
    run = in_sweep(tmp_path, **options | {"max_new_tokens": 4})
    assert [run.scores[step]["test"]["unfinished"] for step in (0, 16)] == [1, 0]
    assert all("####" in row["completion"] for row in verdicts(run, 16))


def test_a_long_row_is_refused_or_reported_and_never_cut(tmp_path, options, capsys):
    tables.write_rows(file := tmp_path / "long.jsonl", [*SUMS, {"prompt": "Count: ", "completion": "1 2 3 " * 20}])
    options |= {"dataset": file, "max_length": 30}
    with pytest.raises(InputError, match=r"1 of the train rows \(8\) had more than 30 tokens; set max_length=\d+, or"):
        trainer.check(run_config(**options))
    data = data_of(run_config(**options, long_rows="skip"))
    assert len(data.splits["train"].rows) == 8
    in_sweep(tmp_path / "run", **options, long_rows="skip", max_steps=1)
    assert "Skipped: 1 of the train rows (8)" in capsys.readouterr().err


@pytest.mark.parametrize("fast", [True, False])
def test_generation_stops_at_the_end_of_the_context(tmp_path, options, fast):
    tiny_model(n_positions=32).save_pretrained(tmp_path / "short")
    tiny_tokenizer().save_pretrained(tmp_path / "short")
    options |= {"model_name_or_path": tmp_path / "short", "max_new_tokens": 100, "max_steps": 1}
    assert in_sweep(tmp_path / "run", {"fast": fast}, **options).scores[0]["test"]["unfinished"] > 0.5


def test_a_changed_file_is_another_run(tmp_path, options):
    tables.write_rows(file := tmp_path / "data.jsonl", SUMS)
    run = in_sweep(tmp_path / "run", **(options := options | {"dataset": file, "max_steps": 1}))
    tables.write_rows(file, [*SUMS[1:], SUMS[0]], overwrite=True)
    with pytest.raises(InputError, match="its data_digest is"):
        run.check(run_config(**options))


def test_without_a_test_file_the_same_whole_prompts_are_held_out_for_every_seed(tmp_path):
    tables.write_rows(file := tmp_path / "twice.jsonl", SUMS * 2)
    splits, others = (run_config(dataset=file, test_size=3, seed=seed).splits() for seed in (0, 1))
    assert (len(splits["train"]), len(splits["test"])) == (10, 3)
    assert not set(splits["train"]) & set(splits["test"])
    assert splits == others


def test_a_folders_own_test_split_is_used(tmp_path):
    tables.write_rows(tmp_path / "train.jsonl", SUMS[:6])
    tables.write_rows(tmp_path / "test.jsonl", SUMS[6:])
    assert [problem.answer for problem in run_config(dataset=tmp_path).splits()["test"]] == ["#### 6", "#### 7"]


def test_options_are_laid_over_a_preset_as_users_mean_them(saved):
    assert run_config("gpt2-xl", num_structures=45).num_realizations == 100
    assert run_config("gpt2-xl", num_structures=45, num_realizations=2).budget == 90
    assert run_config("mistral", use_peft="false").learning_rate == 2e-5
    assert run_config(model_name_or_path="gpt2").task == "circuits"
    config = run_config("mistral", dataset=saved / "train.jsonl", batch_size=2)
    assert (config.task, config.model_name_or_path, config.max_steps) == ("table", "mistralai/Mistral-7B-v0.1", 11)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"text": "a"}], "set prompt_column to one of 'text'"),
        ([*SUMS, {"prompt": "a", "completion": None}], "row 8, has nothing in column 'completion'"),
        ([{"prompt": [{"role": "user"}], "completion": "b"}], "give text"),
        (SUMS[:1], "leaves none to train on"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, rows, message):
    tables.write_rows(file := tmp_path / "bad.jsonl", rows)
    with pytest.raises(InputError, match=message):
        run_config(dataset=file)


def test_a_model_that_cannot_be_used_is_explained(tmp_path, options, saved):
    def check(name):
        trainer.check(run_config(**options | {"model_name_or_path": name}))

    with pytest.raises(InputError, match="check the name"):
        check(tmp_path / "no" / "such")
    with pytest.raises(InputError, match="give a folder that save_pretrained wrote"):
        check(tmp_path)
    with pytest.raises(InputError, match="is an adapter; give its base"):
        check(in_sweep(tmp_path / "run", **options, max_steps=1).path)
    refusal = OSError("You are trying to access a gated repo.")
    refusal.__cause__ = GatedRepoError("401", response=mock.MagicMock())
    with (
        mock.patch.object(loading.AutoConfig, "from_pretrained", side_effect=refusal),
        pytest.raises(InputError, match=r"accept its terms at https://huggingface.co/owner/gated, then run `hf auth"),
    ):
        check("owner/gated")
    with pytest.raises(InputError, match="use all-linear, or some of"):
        in_sweep(tmp_path / "typo", **options, lora_target_modules="q_proj,vproj")


def test_a_run_that_diverges_says_so(tmp_path, options):
    run = recipe(tmp_path, **options | {"learning_rate": 1e30, "use_peft": False})
    assert run.status == "diverged"
    assert not list(tmp_path.glob("*.safetensors"))
