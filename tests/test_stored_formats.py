"""What users stored in format version 1 must open in every later release. Never regenerate these fixtures."""

import json
import shutil

import pytest
import transformers
from conftest import ROOT

from hf_diversity import load_results, select, sweep
from hf_diversity.core.runs import find_runs
from hf_diversity.training import checkpoints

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


def test_a_variants_file_tops_up_its_problems():
    chosen = select(STORED / "problems.jsonl", budget=4, num_structures=2, variants=STORED / "variants.jsonl")
    written = [json.loads(line)["question"] for line in (STORED / "variants.jsonl").read_text().splitlines()]
    assert [row["question"] for row in chosen if row["variant_of"] is not None] == written
