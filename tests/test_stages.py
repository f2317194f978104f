"""Runs that go on from others, and the seeds of data and weights."""

import numpy as np
import pytest
import torch
from test_training import CIRCUITS, TINY, recipe, sweep, weights

from hf_diversity import InputError, cli
from hf_diversity.core.runs import find_runs
from hf_diversity.report.settings import settings_of
from hf_diversity.ssdm.described import world_of
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.training.presets import run_config


@pytest.mark.parametrize("optim", ["adamw", "muon", "sgd"])
def test_a_finished_run_goes_on_to_the_unbroken_runs_result(tmp_path, optim):
    options = TINY | {"optim": optim, "warmup_steps": 15, "dropout": 0.1}
    (run,) = sweep(tmp_path / "sweep", **options)
    (run.path / "analysis").mkdir()
    assert sweep(tmp_path / "sweep", **options | {"max_steps": 29}) == [run]
    longer, unbroken = (recipe(path, **options | {"max_steps": 30}) for path in (run.path, tmp_path / "unbroken"))
    torch.testing.assert_close(weights(longer), weights(unbroken), atol=0, rtol=0)
    assert longer.scores[30] == unbroken.scores[30]
    assert 12 in longer.scores
    assert [path.name for path in run.path.glob("analysis*")] == ["analysis-step12"]


def test_a_schedule_that_has_ended_cannot_go_on(tmp_path):
    recipe(tmp_path, **TINY, lr_scheduler_type="cosine")
    with pytest.raises(InputError, match="its cosine schedule ends at that step"):
        recipe(tmp_path, **TINY | {"max_steps": 13}, lr_scheduler_type="cosine")


def test_data_seed_fixes_the_data_while_seed_varies_the_weights(tmp_path):
    runs = sweep(tmp_path, **TINY, data_seed=5, seed=[0, 1])
    rows = [
        Sampler(world_of(config), "train").rows(0, 9)["input_ids"]
        for config in (*(run.config for run in runs), run_config(**TINY, seed=5).options)
    ]
    assert all(np.array_equal(rows[0], other) for other in rows)
    assert runs[0].scores[1]["train"] != runs[1].scores[1]["train"]
    assert len(settings_of(runs)) == 1
    first, second = (run_config(**CIRCUITS, task="traces", num_structures=6, data_seed=3, seed=seed) for seed in (0, 1))
    assert first.task.splits() == second.task.splits()


def test_children_keep_their_parents_world_and_ood_is_unseen_in_every_stage(tmp_path):
    parent = recipe(tmp_path / "parent", **TINY, seed=7, div=0.75, structure="MC1Pos4")
    children = sweep(tmp_path / "children", init_from=parent.path, div=0.25, seed=[0, 1], num_layers=1, max_steps=1)
    grandchild = run_config(init_from=children[0].path, div=0.5, num_layers=1)
    before = world_of(parent.config)
    for world in (*(world_of(run.config) for run in children), world_of(grandchild.options)):
        assert np.array_equal(world.chains, before.chains)
        assert np.array_equal(world.slots, before.slots)
        rows = Sampler(world, "test_ood").rows(0, 200)
        assert not before.exposure[rows["template"], rows["fact"]].any()
    assert len(settings_of(children)) == 1


def test_each_seed_finds_its_own_parent_in_a_sweep(tmp_path):
    parents = sweep(tmp_path / "parents", **TINY, seed=[0, 1], div=[0.25, 0.5])
    options = TINY | {"init_from": tmp_path / "parents", "freeze": "mlp", "max_steps": 1}
    children = sweep(tmp_path / "children", **options, seed=[0, 1], div=0.5)
    name = "transformer.h.0.mlp.c_fc.weight"
    for child, parent in zip(children, parents[1::2], strict=True):
        assert torch.equal(weights(child)[name], weights(parent)[name])
    assert len(settings_of(children)) == 1
    with pytest.raises(InputError, match="2 runs with seed=0, which differ in div"):
        run_config(**options)
    with pytest.raises(InputError, match="no run with seed=2"):
        run_config(**options, seed=2)
    sweep(tmp_path / "parents", **TINY | {"max_steps": 13}, seed=[0, 1], div=[0.25, 0.5])
    with pytest.raises(InputError, match="the content of its init_from has changed"):
        sweep(tmp_path / "children", **options, seed=[0, 1], div=0.5)


def test_a_runs_record_gives_that_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_diversity.report.build.write_report", str)
    run = recipe(tmp_path, **TINY, preset="authors")
    cli.main(["pretrain", "--config", str(tmp_path / "run.json"), "--max_steps", "13", "--use_cpu"])
    assert (find_runs(tmp_path), max(run.scores), run.config["positions"]) == ([run], 13, "relative")
