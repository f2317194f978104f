"""Whole runs on a GPU. The kernels and the gradients have their GPU cases beside their CPU ones."""

import pytest
import torch
from test_finetune_parts import completions, tiny_model, tiny_tokenizer, tuned
from test_finetune_runs import SUMS, weights
from test_training import CIRCUITS, EXTRAS, TINY, Killed, assert_close, dies_in_second_save, flags  # noqa: F401

from hf_diversity.core.runs import Run, find_runs
from hf_diversity.data import tables
from hf_diversity.evaluation.generation import generate
from hf_diversity.models import memory
from hf_diversity.training import sweep as sweeps
from hf_diversity.training import trainer
from hf_diversity.training.grid import grid
from hf_diversity.training.options import RecipeLaunch, SweepLaunch
from hf_diversity.training.presets import run_config
from hf_diversity.training.scoring import score_saved
from hf_diversity.training.sweep import train_grid

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def recipe(folder, **options):
    trainer.train(run_config(**options), Run(folder), RecipeLaunch(disable_tqdm=True, save_steps=5))


def sweep(folder, **options):
    train_grid(grid(**{"seed": [0, 1]} | options), SweepLaunch(output_dir=folder, disable_tqdm=True, save_steps=5))


@pytest.mark.usefixtures("dies_in_second_save")
@pytest.mark.parametrize("train", [recipe, sweep])
@pytest.mark.parametrize("options", [TINY | EXTRAS, CIRCUITS | {"preset": "traces", "num_structures": 6}])
def test_resumed_equals_unbroken(tmp_path, train, options):
    with pytest.raises(Killed):
        train(tmp_path / "broken", **options)
    for name in ("broken", "unbroken"):
        train(tmp_path / name, **options)
    for resumed, unbroken in zip(find_runs(tmp_path / "broken"), find_runs(tmp_path / "unbroken"), strict=True):
        assert resumed.record["device"] == torch.cuda.get_device_name()
        torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)


def test_a_stack_that_overflows_the_memory_is_halved(tmp_path, monkeypatch):
    stock, sizes = sweeps._train_stack, []
    monkeypatch.setattr(sweeps, "_train_stack", lambda *given: (sizes.append(len(given[0])), stock(*given)))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2e9) / torch.cuda.mem_get_info()[1])
    try:
        sweep(tmp_path, max_steps=2, num_evals=1, test_size=4, hidden_size=64, batch_size=256, seed=range(16))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sizes[:2] == [16, 8]
    assert [run.status for run in find_runs(tmp_path)] == ["finished"] * 16


@pytest.mark.parametrize("kind", ["gpt2", "mistral"])
def test_each_generated_token_is_the_plain_models_choice_within_rounding(kind, monkeypatch):
    monkeypatch.setitem(memory.ENOUGH_SLOTS, "cuda", 3)  # so that rows leave, move and join
    generate(tuned(kind, fast=True, device="cuda"), batch := completions(stop_after=lambda index: 2 + 2 * index))
    plain = tuned(kind, fast=False, device="cuda")
    for each in batch:
        logits = plain(torch.tensor([each.prompt + each.tokens]).cuda()).logits[0, len(each.prompt) - 1 : -1]
        assert (logits.amax(-1) - logits[range(len(logits)), each.tokens]).max() < 0.15


@pytest.mark.usefixtures("dies_in_second_save")
@pytest.mark.parametrize("use_peft", [True, False])
def test_a_tuned_model_resumes_and_learns_its_answers(tmp_path, use_peft):
    tiny_model().save_pretrained(tmp_path / "base")
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    tables.write_rows(file := tmp_path / "sums.jsonl", SUMS)
    data = {"dataset": file, "test_dataset": file, "max_new_tokens": 8, "batch_size": 8, "max_steps": 100}
    config = run_config(model_name_or_path=tmp_path / "base", use_peft=use_peft, learning_rate=0.01, **data)
    run, launch = Run(tmp_path / "run"), RecipeLaunch(disable_tqdm=True, save_steps=10)
    with pytest.raises(Killed):
        trainer.train(config, run, launch.model_copy(update={"save_steps": 5}))
    trainer.train(config, run, launch)
    assert [run.scores[step]["test"]["acc_answer_strict"] for step in (0, 100)] == [0, 1]
    assert score_saved(run.path, output_dir=tmp_path / "again", disable_tqdm=True)["test"]["acc_answer"] == 1


@pytest.mark.parametrize("launch", [{"fp16": True}, {"bf16": False}, {"bf16": True, "fast": False}])
def test_each_precision_trains(tmp_path, launch):
    trainer.train(run_config(**TINY), run := Run(tmp_path), RecipeLaunch(disable_tqdm=True, **launch))
    assert run.scores[12]["train"]["loss"] < run.scores[1]["train"]["loss"]


def test_a_table_trains_in_a_stack(tmp_path):
    tables.write_rows(file := tmp_path / "sums.jsonl", SUMS)
    sweep(tmp_path / "runs", preset="scratch", dataset=file, test_dataset=file, max_steps=100)
    assert [run.scores[100]["test"]["acc_answer"] for run in find_runs(tmp_path)] == [1, 1]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs a GPU for each process")
@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_two_gpus_train_the_same_model_as_one(tmp_path, shell, kind):
    launcher = "accelerate", "launch", "--config_file", f"recipes/accelerate/{kind}.yaml", "recipes/pretrain.py"
    shell(*launcher, *flags(TINY), "--bf16", "false", "--output_dir", tmp_path / "two")
    trainer.train(run_config(**TINY), one := Run(tmp_path / "one"), RecipeLaunch(disable_tqdm=True, bf16=False))
    assert_close(Run(tmp_path / "two"), one)
