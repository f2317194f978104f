"""Any task with any model, and a task of a user's own."""

import sys

import pytest
import torch
import transformers
from test_finetune_parts import tiny_model, tiny_tokenizer
from test_training import CIRCUITS, TINY, WORLD, assert_close, recipe, sweep

from hf_diversity import Example, InputError, Task, cli, load_results
from hf_diversity.core.runs import find_runs
from hf_diversity.data import tables
from hf_diversity.tasks.word_tokenizer import fit_tokenizer
from hf_diversity.training.presets import run_config
from hf_diversity.training.scoring import score_saved

SMALL = {"num_layers": 1, "hidden_size": 32, "batch_size": 8, "warmup_steps": 2, "max_steps": 12}
COLOURS = ["red", "green", "blue", "grey"]
OWN_TASK = '''
import hf_diversity

class Repeat(hf_diversity.Task):
    times: int = 2
    """How often a word is repeated."""

    def splits(self):
        examples = [hf_diversity.Example(word, " ".join([word] * self.times)) for word in "abcdef"]
        return {"train": examples[:4], "seen": examples[:2], "new": examples[4:]}

    def score(self, example, completion):
        return {"num_words": len(completion.split())}
'''


class Shout(Task):
    num_words: int = 4

    def splits(self):
        examples = [Example(word, word.upper()) for word in COLOURS[: self.num_words]]
        return {"train": examples, "test": examples}


def test_a_users_task_has_flags_axes_metrics_and_a_report(tmp_path, monkeypatch, capsys):
    (module := tmp_path / "own_tasks.py").write_text(OWN_TASK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    flags = [f"--{name}={value}" for name, value in (SMALL | {"max_steps": 60, "num_workers": 1}).items()]
    command = ["sweep", "--task", "own_tasks:Repeat", "--times", "1", "3", *flags, "--use_cpu", "--output_dir", "out"]
    cli.main(command)
    results = load_results("out").query("split == 'seen'").pivot(index="times", columns="metric", values="value")
    assert results["num_words"].to_dict() == {1: 1, 3: 3}
    assert results["acc_answer"].tolist() == [1, 1]
    assert "num_words seen" in capsys.readouterr().out
    assert "num_words" in (tmp_path / "out/report.html").read_text()

    with pytest.raises(InputError, match="add --task own_tasks:Repeat"):
        score_saved(find_runs("out")[0].path)
    module.write_text(OWN_TASK.replace("abcdef", "uvwxyz!"))
    del sys.modules["own_tasks"]
    with pytest.raises(SystemExit, match="the content of its task has changed"):
        cli.main(command)


def test_a_task_that_breaks_its_contract_is_told_how(tmp_path):
    class Pairs(Task):
        def splits(self):
            return {"train": [("a", "b")], "test": []}

    class Clash(Shout):
        batch_size: int = 1

    class Vague(Shout):
        def score(self, example, completion):
            return 1.0

    for task, message in (
        (Pairs, "give an Example"),
        (Clash, "rename it"),
        (Vague, "return a dict"),
        (int, "subclass"),
    ):
        with pytest.raises(InputError, match=message):
            recipe(tmp_path / task.__name__, task=task, **SMALL)


def test_tables_of_different_rows_train_in_one_stack_as_they_do_alone(tmp_path):
    for name, count in (("few", 2), ("many", 4)):
        rows = [{"prompt": f"say {word}", "completion": " ".join([word] * count)} for word in COLOURS[:count]]
        tables.write_rows(tmp_path / name / "train.jsonl", rows)
        tables.write_rows(tmp_path / name / "test.jsonl", rows)
    options, sources = SMALL | {"preset": "scratch", "optim": "adamw"}, [tmp_path / "few", tmp_path / "many"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_diversity.training.stack_learner.generate", None)  # which only a lone model uses
        stacked = sweep(tmp_path / "stack", {"stack_size": 2}, dataset=sources, **options)
    for run, source in zip(stacked, sources, strict=True):
        assert_close(run, alone := recipe(source / "run", dataset=source, **options))
        written = [(each.path / "completions/test-step12.jsonl").read_text() for each in (run, alone)]
        assert written[0] == written[1]


def test_a_model_from_scratch_opens_as_a_pipeline_and_can_be_scored(tmp_path):
    tables.write_rows(file := tmp_path / "rows.csv", [{"prompt": word, "completion": word.upper()} for word in COLOURS])
    run = recipe(tmp_path / "run", preset="scratch", dataset=file, test_dataset=file, **SMALL | {"max_steps": 60})
    assert run.scores[60]["test"]["acc_answer"] == 1
    model = transformers.AutoModelForCausalLM.from_pretrained(run.path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.path)
    written = model.generate(**tokenizer("blue", return_tensors="pt"), do_sample=False, max_new_tokens=5)
    assert tokenizer.decode(written[0]) == "blue<sep> BLUE<eos>"
    again = score_saved(run.path, output_dir=tmp_path / "again", use_cpu=True)
    assert again["test"] == pytest.approx(run.scores[60]["test"], abs=1e-4)


def test_the_fitted_tokenizer_loses_nothing():
    tokenizer = fit_tokenizer([Example("The cat sat.", "sit ( cat_1 ) AND t.name > 42")])
    for text in ("cat", " two  spaces\n\ttab ", "naïve 猫 🙂", "t.name>420"):
        assert tokenizer.decode(tokenizer(text, add_special_tokens=False).input_ids) == text
    assert len(tokenizer("cat t.name 42", add_special_tokens=False).input_ids) == 4


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ({"task": "ssdm", **WORLD}, "acc_fact"),
        ({"task": "traces", "budget": 100, "depth": 2, "num_structures": 4, "trace_style": "compact"}, "acc_trace"),
        ({"task": "classify", "budget": 100, "depth": 2, "num_structures": 4}, "accuracy"),
        ({"task": Shout}, "acc_answer"),
    ],
    ids=["ssdm", "traces", "classify", "own"],
)
@pytest.mark.parametrize("model", ["pretrained", "mamba"])
def test_any_task_meets_any_model(tmp_path, options, metric, model):
    options = options | ({} if options["task"] is Shout else {"test_size": 4})
    if model == "pretrained":
        tiny_model().save_pretrained(tmp_path / "base")
        tiny_tokenizer().save_pretrained(tmp_path / "base")
        options |= {"preset": "finetune", "model_name_or_path": tmp_path / "base", "learning_rate": 0.01}
    else:
        options |= {"model_type": "mamba", "num_layers": 1, "hidden_size": 16}
    (run,) = sweep(tmp_path / "runs", **options, max_steps=8, batch_size=4, warmup_steps=0, num_evals=2)
    first, last = run.scores[1], run.scores[8]
    assert last["train"]["loss"] < first["train"]["loss"]
    assert all(metric in scores for split, scores in last.items() if split != "train")


def test_a_model_that_cannot_stack_runs_alone_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hf_diversity.training.sweep.can_stack", lambda model: False)
    assert [run.status for run in sweep(tmp_path, {"stack_size": 2}, **TINY, seed=[0, 1])] == ["finished"] * 2
    assert capsys.readouterr().err.count("cannot be stacked") == 1


def test_a_trace_run_keeps_its_last_completions(tmp_path):
    run = recipe(tmp_path, **CIRCUITS, preset="traces", num_structures=6)
    assert sorted(path.name for path in (tmp_path / "completions").iterdir()) == [
        "test_id-step12.jsonl",
        "test_ood-step12.jsonl",
    ]
    rows = tables.read_rows(tmp_path / "completions/test_id-step12.jsonl")
    assert (
        torch.tensor([row["completion"] == row["reference"] for row in rows]).float().mean()
        == run.scores[12]["test_id"]["acc_trace"]
    )


def test_a_dataset_implies_fine_tuning_unless_a_model_from_scratch_is_named(tmp_path):
    tables.write_rows(file := tmp_path / "rows.jsonl", [{"prompt": word, "completion": "x"} for word in COLOURS])
    assert run_config(dataset=file).is_pretrained
    assert run_config(dataset=file, model_type="gpt_neox").options["optim"] == "muon"
    assert run_config("finetune", task="ssdm").is_pretrained
