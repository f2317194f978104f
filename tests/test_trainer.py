"""What the recipes take from `Trainer` and accelerate, and `SSDMCallback` in a user's own `Trainer`."""

import inspect
import socket
from unittest import mock

import datasets
import pytest
import torch
import transformers
from accelerate import PartialState
from test_training import TINY, WORLD, assert_close, new_model, recipe, sweep

from hf_diversity import InputError, SSDMCallback, load_results
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.report.settings import settings_of
from hf_diversity.ssdm.described import world_of
from hf_diversity.ssdm.recognition import mismatch
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.training import trainer
from hf_diversity.training.presets import run_config


def test_what_we_override_exists_upstream_and_is_called(tmp_path):
    own = {
        name
        for kind in (trainer.PlainTrainer, trainer.FastTrainer)
        for name, each in vars(kind).items()
        if inspect.isfunction(each)
    }
    overridden = own - {"__init__", "configure", "mean_loss"}
    assert all(hasattr(transformers.Trainer, name) for name in overridden)
    assert [name for name in overridden if name.startswith("_")] == ["_get_grad_norm"]
    with mock.patch.object(trainer.FastTrainer, "_get_grad_norm", return_value=None) as private:
        recipe(tmp_path, **TINY)
    assert private.call_count == 12


def test_several_visible_gpus_do_not_multiply_the_batch(tmp_path):
    args = trainer.training_arguments(run_config(), Run(tmp_path), trainer.RecipeLaunch(use_cpu=True))
    args._n_gpu = 2  # the private field that `training_arguments` sets
    assert args.train_batch_size == 2 * 64


@pytest.mark.parametrize("launch", [{"gradient_accumulation_steps": 4}, {"gradient_checkpointing": True}])
def test_a_flag_that_the_fast_path_cannot_honour_selects_trainers_own_step(tmp_path, launch):
    stock = transformers.Trainer.training_step
    with mock.patch.object(transformers.Trainer, "training_step", autospec=True, side_effect=stock) as step:
        plain = recipe(tmp_path / "plain", launch, **TINY, max_grad_norm=0.5)
    assert step.call_count == 12 * launch.get("gradient_accumulation_steps", 1)
    assert step.call_args.args[1].is_gradient_checkpointing == ("gradient_checkpointing" in launch)
    assert_close(plain, recipe(tmp_path / "fast", **TINY, max_grad_norm=0.5))


@pytest.mark.parametrize("fast", [True, False])
def test_the_launchers_mixed_precision_is_used(tmp_path, monkeypatch, fast):
    exact = recipe(tmp_path / "exact", **TINY).scores[12]["train"]["loss"]
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert 1e-6 < abs(recipe(tmp_path / "low", {"fast": fast}, **TINY).scores[12]["train"]["loss"] - exact) < 0.02


def test_a_sweep_sends_each_run_to_a_tracker(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    PartialState._reset_state()  # as in a process that has made no Trainer
    for run in sweep(tmp_path, {"report_to": "tensorboard", "stack_size": 2}, **TINY, seed=[0, 1]):
        logged = events.EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("eval_train_loss")
        expected = {step: scores["train"]["loss"] for step, scores in run.scores.items()}
        assert {event.step: event.value for event in logged} == pytest.approx(expected)


def own_run(folder, callback, make_optimizer=None, seed=0, **world):
    rows = datasets.load_dataset("dataset_scripts/ssdm", split="train", train_size=96, **WORLD | world)
    args = transformers.TrainingArguments(
        folder, max_steps=2, use_cpu=True, disable_tqdm=True, save_strategy="no", seed=seed
    )
    model = new_model(**TINY)
    optimizers = make_optimizer and make_optimizer(model.parameters(), args.learning_rate), None
    rows = rows.add_column("labels", rows["input_ids"][:])
    transformers.Trainer(model, args, None, rows, callbacks=[callback], optimizers=optimizers).train()


def test_the_callback_keeps_apart_runs_of_other_arguments_or_labels(tmp_path):
    options = WORLD | {"test_size": 4, "num_evals": 1}
    own_run(tmp_path / "a", SSDMCallback(**options))
    own_run(tmp_path / "b", SSDMCallback(**options), seed=1)
    own_run(tmp_path / "c", SSDMCallback(**options), torch.optim.SGD)
    own_run(tmp_path / "d", SSDMCallback(labels={"idea": "new"}, **options))
    assert [[run.path.name for run in each.runs] for each in settings_of(find_runs(tmp_path))] == [
        ["a", "b"],
        ["c"],
        ["d"],
    ]
    assert load_results(tmp_path).query("idea == 'new'")["run"].unique().tolist() == ["d"]
    with pytest.raises(InputError, match=r"not of the world with div=0\.75"):
        own_run(tmp_path / "e", SSDMCallback(**options, div=0.75), div=0.25)


@pytest.mark.parametrize("structure", ["MC1Pos10", "MC10Pos1", "MC10Pos10"])
def test_rows_are_told_from_those_of_another_div_or_seed(structure):
    def differs(data, told, start=50_000, count=2_000):
        rows = Sampler(world_of({"structure": structure} | data), "train").rows(start, start + count)["input_ids"]
        return bool(mismatch(world_of({"structure": structure} | told), rows))

    for seed in range(5):
        low, high = ({"div": div, "seed": seed} for div in (0.1, 0.5))
        assert not any(differs(world, world, count=count) for world in (low, high) for count in (3, 64, 2_000))
        assert differs(low, high)
        assert differs(high, low)
        assert differs(high, high | {"seed": 9})


def test_the_callback_scores_under_fsdp(tmp_path, shell):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "--main_process_ip", "127.0.0.1", "--main_process_port", probe.getsockname()[1]
    launcher = "accelerate", "launch", "--config_file", "recipes/accelerate/fsdp.yaml", *address
    done = shell(*launcher, "tests/fsdp_on_a_cpu.py", "callback", tmp_path, GLOO_SOCKET_IFNAME="lo")
    assert done.stdout.count("was sharded") == 2
    assert (Run(tmp_path).status, list(Run(tmp_path).scores)) == ("finished", [1, 2])
