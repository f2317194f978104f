"""What users stored in format version 1 must open in every later release. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import pytest
import transformers
from conftest import ROOT

from hf_diversity import cli, load_results, select, sweep
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.report.settings import settings_of
from hf_diversity.training import checkpoints
from hf_diversity.training.grid import default_output_dir, run_name
from hf_diversity.training.presets import run_config

STORED = ROOT / "tests/fixtures/format-1"
OPTIONS = {"num_templates": 2, "num_facts": 4, "seq_len": 8, "num_layers": 1, "hidden_size": 8, "num_heads": 1}
OPTIONS |= {"max_steps": 8, "batch_size": 4, "num_evals": 2, "test_size": 8, "use_cpu": True, "num_workers": 1}


def test_a_finished_run_opens_whole():
    finished, _ = find_runs(STORED / "sweep")
    lines = map(json.loads, (finished.path / "scores.jsonl").read_text().splitlines())
    written = [value for line in lines for scores in line["scores"].values() for value in scores.values()]
    assert load_results(finished.path)["value"].tolist() == written
    assert transformers.AutoModelForCausalLM.from_pretrained(finished.path).config.n_embd == 8
    assert transformers.AutoTokenizer.from_pretrained(finished.path).decode([0, 3]) == "g0 s0"


def test_a_sweep_goes_on_from_its_checkpoint(tmp_path):
    """The stored run was stopped after its last scores, and its checkpoint is of half-way."""
    _, stopped = find_runs(shutil.copytree(STORED / "sweep", tmp_path / "sweep"))
    assert (stopped.status, checkpoints.last_step(stopped)) == ("running", 4)
    expected = stopped.scores[8]["test_id"]
    sweep(**OPTIONS, seed=[0, 1], output_dir=tmp_path / "sweep")
    assert [run.status for run in find_runs(tmp_path)] == ["finished"] * 2
    assert stopped.scores[8]["test_id"] == pytest.approx(expected, abs=1e-4)
    assert len(settings_of(find_runs(tmp_path))) == 1  # the old record and the new one are seeds of one setting


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("relative", "pretrain"), ("traces", "pretrain"), ("classify", "classify"), ("lora", "finetune")],
)
def test_each_kind_of_run_resumes_to_the_scores_that_it_had(tmp_path, monkeypatch, name, recipe):
    """Each was stopped after its last scores, and its checkpoint is of half-way."""
    monkeypatch.chdir(shutil.copytree(STORED / "unfinished", tmp_path / "copy"))
    monkeypatch.setattr("hf_diversity.report.build.write_report", str)
    expected = (run := Run(Path(name))).scores[8]
    assert checkpoints.last_step(run) == 4
    cli.main([recipe, "--config", f"{name}/run.json", "--use_cpu", "--disable_tqdm"])
    assert run.status == "finished"
    for split, scores in expected.items():
        assert {metric: run.scores[8][split][metric] for metric in scores} == pytest.approx(scores, abs=1e-4)


def test_a_relative_position_model_opens():
    folder = STORED / "unfinished/relative/checkpoint-4"
    assert transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True).config.n_embd == 4


def test_a_command_finds_the_folder_that_it_had():
    config = run_config()
    assert default_output_dir([config], run_name(config)).name == "structure=MC10Pos10,div=0.5,seed=0-dd8e5e41"


def test_a_variants_file_tops_up_its_problems():
    chosen = select(STORED / "problems.jsonl", budget=4, num_structures=2, variants=STORED / "variants.jsonl")
    written = [json.loads(line)["question"] for line in (STORED / "variants.jsonl").read_text().splitlines()]
    assert [row["question"] for row in chosen if row["variant_of"] is not None] == written
