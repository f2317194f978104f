"""The recipe and the sweep, as users call them, on models small enough to train in a second."""

import copy
import json
import socket

import datasets
import evaluate
import pytest
import torch
import transformers
from safetensors.torch import load_file

import hf_diversity
from hf_diversity import InputError, SSDMCallback, load_results
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.training import checkpoints
from hf_diversity.training import sweep as sweeps
from hf_diversity.training.assembly import check
from hf_diversity.training.grid import grid, place
from hf_diversity.training.options import RecipeLaunch, SweepLaunch
from hf_diversity.training.presets import run_config
from hf_diversity.training.sweep import plan_jobs, train_grid
from hf_diversity.training.trainer import train

WORLD = {"num_templates": 4, "num_facts": 8, "seq_len": 12}
SHORT = {"max_steps": 12, "batch_size": 8, "num_evals": 3, "test_size": 16}
TINY = WORLD | SHORT | {"num_layers": 1}
EXTRAS = {"weight_decay": 0.1, "max_grad_norm": 0.5, "warmup_steps": 3, "lr_scheduler_type": "cosine"}
CIRCUITS = SHORT | {"num_layers": 1, "budget": 60, "hidden_size": 32, "num_heads": 4}


def recipe(folder, launch=None, **options):
    train(run_config(**options), Run(folder), RecipeLaunch(disable_tqdm=True, use_cpu=True, **launch or {}))
    return Run(folder)


def sweep(folder, launch=None, **options):
    settings = {"output_dir": folder, "disable_tqdm": True, "use_cpu": True, "num_workers": 1} | (launch or {})
    return list(train_grid(grid(**options), SweepLaunch(**settings)).values())


def new_model(**options):
    return copy.deepcopy(check(run_config(**options), RecipeLaunch())[1])


def weights(run):
    return load_file(run.path / "model.safetensors")


def assert_close(first, second, with_training_loss=True):
    """Adam turns the rounding noise that is a key bias's only gradient into steps, so those biases are left out."""
    for name, weight in weights(first).items():
        if not name.endswith(("c_attn.bias", "key.bias")):
            torch.testing.assert_close(weight, weights(second)[name], atol=1e-4, rtol=0, msg=name)
    assert first.scores.keys() == second.scores.keys()
    for split, scores in first.scores[12].items():
        if split != "train" or with_training_loss:
            assert scores == pytest.approx(second.scores[12][split], abs=1e-3)


def flags(options):
    return [part for name, value in options.items() for part in (f"--{name}", value)]


def test_the_recipe_trains_as_a_stock_trainer_does(tmp_path):
    """The user's own Trainer reads the dataset's rows in order, and reports through the public callback."""
    ours = recipe(tmp_path / "ours", **TINY, max_grad_norm=0.5)
    rows = datasets.load_dataset("dataset_scripts/ssdm", split="train", train_size=96, **WORLD)
    args = transformers.TrainingArguments(
        tmp_path / "stock", max_steps=12, per_device_train_batch_size=8, learning_rate=3e-3, max_grad_norm=0.5,
        lr_scheduler_type="constant", train_sampling_strategy="sequential", use_cpu=True, disable_tqdm=True,
        logging_steps=1,
    )  # fmt: skip
    trainer = transformers.Trainer(
        new_model(**TINY),
        args,
        train_dataset=rows.map(lambda row: {"labels": row["input_ids"]}),
        callbacks=[SSDMCallback(**WORLD, test_size=16, num_evals=3)],
    )
    trainer.train()
    trainer.save_model()
    assert_close(ours, Run(tmp_path / "stock"), with_training_loss=False)
    first = torch.tensor(rows[:8]["input_ids"])
    assert ours.scores[1]["train"]["loss"] == pytest.approx(new_model(**TINY)(first, labels=first).loss.item(), 1e-5)
    logged = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert Run(tmp_path / "stock").scores[12]["train"]["loss"] == logged[-1]
    fall = ours.scores[12]["train"]["loss"] / ours.scores[1]["train"]["loss"]  # Trainer's logs have another scale
    assert fall == pytest.approx((logged[-2] + logged[-1]) / 2 / logged[0], 1e-3)
    assert any("eval_test_ood_acc_fact" in entry for entry in trainer.state.log_history)
    with pytest.raises(InputError, match="finished run"):
        trainer.train()


def test_a_run_folder_opens_and_its_scores_are_the_metrics(tmp_path):
    run = recipe(tmp_path, **TINY)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).decode([0, 3, 11]) == "g0 s0 t0"
    rows = datasets.load_dataset("dataset_scripts/ssdm", split="test_ood[:16]", train_size=96, **WORLD)
    sequences, logits = hf_diversity.complete(model, rows)
    scores = evaluate.combine(["metrics/acc_pos", "metrics/loss_fact"]).compute(sequences, rows, logits=logits)
    last = load_results(tmp_path).query("step == 12 and split == 'test_ood' and div == 0.5").set_index("metric")
    assert scores == pytest.approx(last["value"][list(scores)].to_dict(), rel=1e-4)
    assert run.record["versions"]["torch"] == torch.__version__


@pytest.mark.parametrize(
    ("options", "axes"),
    [
        (TINY | EXTRAS | {"dropout": 0.1}, {"div": [0.25, 1], "structure": ["MC1Pos4", "MC4Pos4"]}),
        (CIRCUITS | {"preset": "traces"}, {"num_structures": [3, 20]}),
        (CIRCUITS | {"preset": "classify"}, {"num_structures": [3, 20]}),
    ],
    ids=["ssdm", "traces", "classify"],
)
def test_stacked_equals_alone(tmp_path, options, axes):
    stacked = sweep(tmp_path / "stack", {"stack_size": 8}, **options, **axes)
    for index in (0, -1):
        own = {name: values[index] for name, values in axes.items()}
        assert_close(stacked[index], recipe(tmp_path / str(index), {"fast": "dropout" in options}, **options, **own))


def test_runs_with_other_optimisers_and_schedules_share_a_stack(tmp_path):
    options = TINY | {"max_grad_norm": 0.5, "warmup_steps": 2, "freeze": "mlp"}
    axes = {"seed": [0, 1], "optim": ["muon", "sgd"], "learning_rate": [1e-3, 1e-2], "weight_decay": [0, 0.5]}
    axes["lr_scheduler_type"] = ["constant", "cosine"]
    (job,) = plan_jobs(place(grid(**options, **axes), tmp_path), SweepLaunch(stack_size=32))
    assert len(job) == 32
    stacked = sweep(tmp_path / "stack", {"stack_size": 32}, **options, **axes)
    for index in (0, 13, 22, 31):
        own = {name: stacked[index].config[name] for name in axes}
        assert_close(stacked[index], recipe(tmp_path / str(index), **options, **own))


def test_the_saved_encoder_reads_text_as_it_was_trained(tmp_path):
    run = recipe(tmp_path, **CIRCUITS, preset="classify", num_structures=6)
    rows = datasets.load_dataset("dataset_scripts/circuits", budget=60, num_structures=6, test_size=16)["test_ood"]
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        rows[:]["expression"], padding=True, return_tensors="pt"
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    loss = model(**inputs, labels=torch.tensor(rows[:]["label"])).loss
    assert run.scores[12]["test_ood"]["loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_trace_scores_are_those_of_generate(tmp_path):
    data = {"depth": 2, "num_structures": 4, "num_realizations": 40, "test_size": 40, "trace_style": "compact"}
    run = recipe(tmp_path, task="traces", max_steps=120, num_evals=1, num_layers=1, hidden_size=32, **data)
    rows = datasets.load_dataset("dataset_scripts/circuits", split="test_id", **data)
    write = transformers.pipeline("text-generation", str(tmp_path), device="cpu")
    texts = [write(row["prompt"], do_sample=False, max_new_tokens=12, return_full_text=False)[0] for row in rows]
    scores = evaluate.load("metrics/acc_trace").compute(
        predictions=[t["generated_text"] for t in texts], references=rows
    )
    assert scores["acc_answer"] == run.scores[120]["test_id"]["acc_answer"] > 0
    assert scores["acc_trace"] == run.scores[120]["test_id"]["acc_trace"]


class Killed(BaseException):
    pass


@pytest.fixture
def dies_in_second_save(monkeypatch):
    stock, saves = transformers.TrainerState.save_to_json, []

    def save(state, path):
        saves.append(state.global_step)
        if state.global_step == 10 and saves.count(10) == 1:
            raise Killed
        stock(state, path)

    monkeypatch.setattr(transformers.TrainerState, "save_to_json", save)


@pytest.mark.parametrize("trainer", [recipe, sweep])
def test_resumed_equals_unbroken(tmp_path, trainer, dies_in_second_save):
    options = (
        TINY | EXTRAS | {"dropout": 0.1} | ({"seed": [0, 1], "optim": ["adamw", "muon"]} if trainer is sweep else {})
    )
    launch = {"stack_size": 4} if trainer is sweep else {}
    trainer(tmp_path / "unbroken", launch, **options)
    with pytest.raises(Killed):
        trainer(tmp_path / "broken", launch | {"save_steps": 5}, **options)
    assert {checkpoints.last_step(run) for run in find_runs(tmp_path / "broken")} == {5}
    trainer(tmp_path / "broken", launch | {"save_steps": 5}, **options)
    for unbroken, resumed in zip(find_runs(tmp_path / "unbroken"), find_runs(tmp_path / "broken"), strict=True):
        torch.testing.assert_close(weights(unbroken), weights(resumed), atol=0, rtol=0)
        assert unbroken.scores == resumed.scores
        assert not list(resumed.path.glob("checkpoint*"))


def test_the_recipe_resumes_a_sweeps_run(tmp_path, dies_in_second_save):
    with pytest.raises(Killed):
        sweep(tmp_path / "sweep", {"save_steps": 5}, **TINY, **EXTRAS)
    (run,) = find_runs(tmp_path / "sweep")
    assert_close(recipe(run.path, **TINY, **EXTRAS), recipe(tmp_path / "unbroken", **TINY, **EXTRAS))


def test_a_sweep_skips_what_is_done_and_shards_cover_the_grid(tmp_path):
    first = sweep(tmp_path, {"shard": "0/2"}, **TINY, seed=[0, 1, 2])
    assert [run.status for run in first] == ["finished", None, "finished"]
    written = (first[0].path / "model.safetensors").stat().st_mtime_ns
    sweep(tmp_path, {"shard": "1/2"}, **TINY, seed=[0, 1, 2])
    assert sweep(tmp_path, **TINY, learning_rate=[3e-3, 1e-3])[0] == first[0]
    assert [run.status for run in find_runs(tmp_path)] == ["finished"] * 4
    assert (first[0].path / "model.safetensors").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="its max_steps is 12, not 11"):
        sweep(tmp_path, **TINY | {"max_steps": 11})


def test_a_diverged_run_spoils_no_neighbour(tmp_path, capsys):
    healthy = recipe(tmp_path / "healthy", **TINY)
    model = transformers.AutoModelForCausalLM.from_pretrained(healthy.path)
    model.lm_head.weight.data[0, 0] = torch.inf
    model.save_pretrained(tmp_path / "poison")
    options = TINY | {"max_grad_norm": 1, "init_from": [tmp_path / "poison", None]}
    runs = find_runs(
        hf_diversity.sweep(**options, stack_size=2, num_workers=1, use_cpu=True, output_dir=tmp_path / "s")
    )
    assert "diverged" in capsys.readouterr().out.lower()
    (survivor,) = (run for run in runs if run.status != "diverged")
    assert_close(survivor, recipe(tmp_path / "alone", **TINY, max_grad_norm=1))
    assert recipe(tmp_path / "wild", **TINY, learning_rate=1e30).status == "diverged"


def test_a_stack_that_overflows_the_memory_is_halved(tmp_path, monkeypatch):
    stock, sizes = sweeps._train_stack, []

    def limited(runs, *rest):
        sizes.append(len(runs))
        if len(runs) > 2:
            raise torch.OutOfMemoryError
        stock(runs, *rest)

    monkeypatch.setattr(sweeps, "_train_stack", limited)
    assert {run.status for run in sweep(tmp_path, {"stack_size": 9}, **TINY, seed=[0, 1, 2])} == {"finished"}
    assert sizes == [3, 1, 2]


def test_init_from_and_freeze(tmp_path):
    donor = recipe(tmp_path / "donor", **TINY, seed=1)
    options = TINY | {"init_from": donor.path, "init_parts": "mlp,head", "freeze": "embeddings,mlp", "weight_decay": 1}
    (run,) = sweep(tmp_path / "sweep", **options)
    assert_close(run, recipe(tmp_path / "recipe", **options))
    fresh = new_model(**TINY).state_dict()
    for name, weight in weights(run).items():
        assert torch.equal(weight, weights(donor)[name]) == ("mlp" in name or "ln_2" in name), name
        assert torch.equal(weight, fresh[name]) == ("wte" in name or "wpe" in name), name
    with pytest.raises(InputError, match=r"has \(19, 32\)"):
        sweep(tmp_path / "other", **options | {"num_facts": 9})
    assert not (tmp_path / "other").exists()


def test_scores_break_down_by_fact_frequency(tmp_path):
    run = recipe(tmp_path, **TINY | {"test_size": 200}, zipf_exponent=1, num_celebrities=3)
    scores = {split: values["loss_fact"] for split, values in run.scores[12].items() if split != "train"}
    assert scores["test_id/facts_0-2"] == scores["test_id/celebrities"] < scores["test_id"] < scores["test_id/others"]
    assert "test_ood/celebrities" not in scores


def launch_two(shell, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    two = ["--multi_gpu", "--num_processes", "2", "--main_process_ip", "127.0.0.1", "--main_process_port"]
    return shell("accelerate", "launch", *two, port, *arguments, "--use_cpu", GLOO_SOCKET_IFNAME="lo")


def test_two_processes_train_the_same_model_as_one(tmp_path, shell):
    options = CIRCUITS | {"preset": "traces", "num_structures": 6}  # their rows have unequal numbers of labels
    done = launch_two(shell, "recipes/pretrain.py", *flags(options), "--output_dir", tmp_path / "two")
    assert done.stdout.count("Report:") == 1
    assert_close(Run(tmp_path / "two"), recipe(tmp_path / "one", **options))


def test_a_sweep_spreads_over_the_launchers_processes(tmp_path, shell):
    done = launch_two(shell, "-m", "hf_diversity", "sweep", *flags(TINY), "--seed", 0, 1, "--output_dir", tmp_path)
    assert done.stderr.count("Training 1 run: 100%") >= 2
    assert [run.status for run in find_runs(tmp_path)] == ["finished"] * 2


def test_a_sweep_on_two_workers(tmp_path):
    runs = sweep(tmp_path / "sweep", {"num_workers": 2}, **TINY, seed=[0, 1])
    assert_close(runs[1], recipe(tmp_path / "alone", **TINY, seed=1))


def test_the_three_calls_in_fresh_processes_without_a_compiler(tmp_path, shell):
    calls = """
import datasets
print(datasets.load_dataset("dataset_scripts/ssdm", div=0.2).num_rows["train"])
import evaluate
print(evaluate.load("metrics/acc_fact").compute(predictions=[5, 7], references=[5, 8]))
"""
    offline = {"HF_HUB_OFFLINE": "1", "CC": "none", "CXX": "none"}
    assert shell("python", "-c", calls, **offline).stdout == "100000\n{'acc_fact': 0.5}\n"
    (tmp_path / "settings.yaml").write_text("learning_rate: 1e-4\nmax_steps: 99\nnum_evals: 1\n")
    arguments = ["--config", tmp_path / "settings.yaml", "--max_steps", 3, "--output_dir", tmp_path / "run"]
    assert "OOD" in shell("accelerate", "launch", "recipes/pretrain.py", *arguments, **offline).stdout
    config = json.loads((tmp_path / "run/run.json").read_text())["config"]
    assert (config["learning_rate"], config["max_steps"], config["num_layers"]) == (1e-4, 3, 4)
    assert (tmp_path / "run/report.html").exists()
