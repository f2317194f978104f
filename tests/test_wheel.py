"""The built wheel, used offline from an empty folder. The README's commands run here, cut to a few steps."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from conftest import ROOT

from hf_diversity.studies.data_diversity.mocks import write_problems, write_tiny_model

EVERY_DATASET_AND_METRIC = """
import datasets, evaluate, hf_diversity
from hf_diversity import dataset_path, metric_path
rows = datasets.load_dataset(dataset_path("ssdm"), div=0.2, train_size=8, split="test_id[:8]")
sequences, logits = hf_diversity.complete(hf_diversity.BayesOracle(div=0.2), rows)
for name in ("acc_fact", "acc_pos", "acc_mem", "loss_fact", "loss_pos"):
    score = evaluate.load(metric_path(name)).compute(predictions=sequences, references=rows, logits=logits)[name]
    assert round(score, 3) == name.startswith("acc"), name
assert evaluate.load(metric_path("loss_stat")).compute(predictions=sequences, references=rows, logits=logits)
rows = datasets.load_dataset(dataset_path("circuits"), split="test_ood")
assert evaluate.load(metric_path("acc_trace")).compute(predictions=rows["completion"], references=rows)["acc_trace"]
rows = datasets.load_dataset(dataset_path("gsm8k"), dataset="stand-ins/problems", budget=4, arm="semantic")["train"]
assert evaluate.load(metric_path("acc_answer")).compute(predictions=rows["completion"], references=rows["answer"])
print(hf_diversity.recipe_path("pretrain"))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")], check=True)
    return folder / "site"


@pytest.fixture
def installed(site, shell, tmp_path):
    write_problems(tmp_path)
    return lambda *command: shell(*command, cwd=tmp_path, PYTHONPATH=os.fspath(site), HF_HUB_OFFLINE="1").stdout


def test_it_installs_one_name(site):
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info" and path.name != "bin"] == [
        "hf_diversity"
    ]


def test_datasets_metrics_and_a_recipe(installed, site):
    script = installed("python", "-c", EVERY_DATASET_AND_METRIC).strip()
    assert script.startswith(str(site))
    assert "OOD" in installed("accelerate", "launch", script, "--max_steps", 2, "--num_evals", 1)


def test_the_readmes_commands(installed, tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_bytes((tmp_path / f"stand-ins/problems/{split}.jsonl").read_bytes())
    write_tiny_model(tmp_path / "stand-ins/tiny-gpt2", "gpt2")
    commands = re.findall(r"^hf-diversity .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert commands
    shortened = {
        "sweep": "--max_steps 2 --num_evals 1 --num_workers 1",
        "reproduce": "--only data",
        "finetune": "--model_name_or_path stand-ins/tiny-gpt2 --max_steps 2 --max_new_tokens 4",
    }
    for command in commands:
        words = shlex.split(command, comments=True)
        if words[1] == "plan":  # it reads a folder of the clone, and test_plan.py runs it
            continue
        if words[1] == "select":
            words[-1] = "10"
        assert installed(*words, *shortened.get(words[1], "").split())
