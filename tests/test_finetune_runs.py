"""Fine-tuning as users run it: the recipe, the sweep and `score`, on tiny models that are saved here."""

import json
import shutil
import socket
from unittest import mock

import peft
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from test_finetune_parts import tiny_model, tiny_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaTokenizer, MistralConfig

from hf_diversity import InputError, cli, sweep
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.data import tables
from hf_diversity.evaluation.verdicts import summarize
from hf_diversity.models import pretrained
from hf_diversity.training import assembly, checkpoints, trainer
from hf_diversity.training.estimate import estimate_seconds
from hf_diversity.training.options import RecipeLaunch, SweepLaunch
from hf_diversity.training.predictor import SinglePredictor
from hf_diversity.training.presets import run_config
from hf_diversity.training.scoring import score_saved
from hf_diversity.training.single_learner import SingleLearner
from hf_diversity.training.sweep import train_job

QUIET = {"disable_tqdm": True, "use_cpu": True}
SUMS = [{"prompt": f"What is {number}{'+1' * (number % 3)}? ", "completion": f"#### {number}"} for number in range(8)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with a tiny model of each kind, eight training problems and seven test problems."""
    folder = tmp_path_factory.mktemp("saved")
    for kind in ("gpt2", "mistral", "bloom", "mamba"):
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
    train_job({run_config(**options): Run(folder)}, SweepLaunch(**QUIET, **launch or {}))
    return Run(folder)


def check(**options):
    return assembly.check(run_config(**options), RecipeLaunch())[0]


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
    scores = summarize(
        [
            {"is_right": right < 8, "is_right_strict": False, "stop": "end", "match": "number", "reference": "1"}
            for right in range(10)
        ]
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
    compute = SingleLearner.backward
    with mock.patch.object(SingleLearner, "backward", autospec=True, side_effect=compute) as steps:
        unbroken = recipe(tmp_path / "unbroken", **options)
        killed_in_second_save(first, tmp_path / "broken", **options)
        resumed = second(tmp_path / "broken", **options)
    order = [(labels := call.args[1]["labels"])[labels > 0].tolist() for call in steps.call_args_list]
    assert order[12:] == order[:10] + order[5:12]
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert resumed.scores == unbroken.scores
    assert not list(resumed.path.glob("checkpoint*"))


def test_the_plain_path_trains_the_same_adapter(tmp_path, options):
    fast, plain = (in_sweep(tmp_path / str(fast), {"fast": fast}, **options) for fast in (True, False))
    torch.testing.assert_close(weights(fast), weights(plain), atol=1e-3, rtol=0)
    assert verdicts(fast) == verdicts(plain)


@pytest.mark.parametrize("kind", ["bloom", "mamba"])
def test_a_model_without_a_fast_form_is_tuned_too(tmp_path, options, saved, kind):
    run = recipe(tmp_path, **options | {"model_name_or_path": saved / kind})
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
    script = ["tests/fsdp_on_a_cpu.py", "finetune"] if kind == "fsdp" else ["recipes/finetune.py"]
    done = shell(*launcher, *script, *flags, "--save_steps=5", GLOO_SOCKET_IFNAME="lo")
    assert done.stdout.count("was sharded") == 2 * (kind == "fsdp")
    two = Run(tmp_path / "two")
    torch.testing.assert_close(weights(two), weights(alone), atol=1e-3, rtol=0)
    assert [row["prompt"] for row in verdicts(two)] == [row["prompt"] for row in SUMS[:7]]
    for split in ("train", "test"):
        assert two.scores[12][split] == pytest.approx(alone.scores[12][split], abs=1e-3)


def test_a_sweep_loads_the_base_once_and_leaves_it_unchanged(tmp_path, options, saved):
    options |= {"model_name_or_path": saved / "gpt2", "max_steps": 3}
    alone = recipe(tmp_path / "alone", seed=2, **options)
    assembly._shared_base.cache_clear()
    with (
        mock.patch.object(pretrained, "load_model", wraps=pretrained.load_model) as load,
        mock.patch.object(SinglePredictor, "evaluate", autospec=True, side_effect=SinglePredictor.evaluate) as score,
    ):
        folder = sweep(seed=[1, 2], output_dir=tmp_path / "sweep", **options, **QUIET)
    assert (load.call_count, score.call_count) == (1, 3)
    first, second = find_runs(folder)
    torch.testing.assert_close(weights(second), weights(alone), atol=1e-5, rtol=0)
    assert first.scores[3] != second.scores[3]
    assert (folder / "report.html").exists()


def test_an_estimate_grows_with_the_steps(options, tmp_path):
    short, long = (
        estimate_seconds([run_config(**options, max_steps=steps)], SweepLaunch(**QUIET, output_dir=tmp_path))
        for steps in (1, 1_000)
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
    assert list(run.scores[2]) == ["test_id", "test_ood", "train"]


def test_the_mistral_preset_learns_under_mistrals_own_conventions(tmp_path):
    """Its tokenizer's class, with bytes for unknown text and no pad token; its config; and weights in bfloat16."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁0123456789#", "▁#"]
    tokenizer = LlamaTokenizer({piece: n for n, piece in enumerate(pieces)}, [("▁", "#")], add_bos_token=True)
    torch.manual_seed(0)
    config = MistralConfig(vocab_size=len(pieces), hidden_size=128, intermediate_size=64, num_hidden_layers=1)
    config.initializer_range = 0.2
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    assert (tokenizer.pad_token, tokenizer("1\n").tokens()) == (None, ["<s>", "▁", "1", "<0x0A>"])

    rows = [{"prompt": f"{n}{end}", "completion": f"# €\n{2 * n}"} for n, end in ((3, "\n"), (7, ": "))]
    tables.write_rows(data := tmp_path / "rows.jsonl", rows)
    options = {"dataset": data, "test_dataset": data, "batch_size": 2, "max_steps": 60, "learning_rate": 0.01}
    run = recipe(tmp_path / "run", preset="mistral", model_name_or_path=tmp_path / "model", **options)
    assert [each["completion"].strip() for each in verdicts(run, step=60)] == [row["completion"] for row in rows]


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
        check(**options)
    data = check(**options, long_rows="skip")
    assert len(data.splits["train"].rows) == 8
    recipe(tmp_path / "run", **options, long_rows="skip", max_steps=1)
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
        run.check(run_config(**options).identity)


def test_without_a_test_file_the_same_whole_prompts_are_held_out_for_every_seed(tmp_path):
    tables.write_rows(file := tmp_path / "twice.jsonl", SUMS * 2)
    splits, others = (run_config(dataset=file, test_size=3, seed=seed).splits() for seed in (0, 1))
    assert (len(splits["train"]), len(splits["test"])) == (10, 3)
    assert not set(splits["train"]) & set(splits["test"])
    assert splits == others


def test_a_folders_own_test_split_is_used(tmp_path):
    tables.write_rows(tmp_path / "train.jsonl", SUMS[:6])
    tables.write_rows(tmp_path / "test.jsonl", SUMS[6:])
    assert [problem.reference for problem in run_config(dataset=tmp_path).splits()["test"]] == ["#### 6", "#### 7"]


def test_options_are_laid_over_a_preset_as_users_mean_them(saved):
    assert run_config("gpt2-xl", num_structures=45).num_realizations == 100
    assert run_config("gpt2-xl", num_structures=45, num_realizations=2).budget == 90
    assert run_config("mistral", use_peft="false").learning_rate == 2e-5
    assert run_config(model_name_or_path="gpt2").options["task"] == "circuits"
    config = run_config("mistral", dataset=saved / "train.jsonl", batch_size=2)
    assert (config.options["task"], config.model_name_or_path, config.max_steps) == (
        "table",
        "mistralai/Mistral-7B-v0.1",
        11,
    )


def test_a_table_too_small_to_hold_rows_out_is_refused(tmp_path):
    tables.write_rows(file := tmp_path / "one.jsonl", SUMS[:1])
    with pytest.raises(InputError, match="leaves none to train on"):
        run_config(dataset=file)


def test_a_model_that_cannot_be_used_is_explained(tmp_path, options, saved):
    def load(name):
        check(**options | {"model_name_or_path": name})

    with pytest.raises(InputError, match="check the name"):
        load(tmp_path / "no" / "such")
    with pytest.raises(InputError, match="give a folder that save_pretrained wrote"):
        load(tmp_path)
    with pytest.raises(InputError, match="is an adapter; give its base"):
        load(in_sweep(tmp_path / "run", **options, max_steps=1).path)
    refusal = OSError("You are trying to access a gated repo.")
    refusal.__cause__ = GatedRepoError("401", response=mock.MagicMock())
    with (
        mock.patch.object(pretrained.AutoConfig, "from_pretrained", side_effect=refusal),
        pytest.raises(InputError, match=r"accept its terms at https://huggingface.co/owner/gated, then run `hf auth"),
    ):
        load("owner/gated")
    with pytest.raises(InputError, match="use all-linear, or some of"):
        in_sweep(tmp_path / "typo", **options, lora_target_modules="q_proj,vproj")


def test_a_run_that_diverges_says_so(tmp_path, options):
    run = recipe(tmp_path, **options | {"learning_rate": 1e30, "use_peft": False})
    assert run.status == "diverged"
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_query_is_not_right_for_ending_in_the_same_number(tmp_path, options, capsys):
    tables.write_rows(tmp_path / "train.jsonl", [{"prompt": f"Count {n}:", "completion": "SELECT 2"} for n in range(4)])
    tables.write_rows(tmp_path / "test_far.jsonl", [{"prompt": "Count 5:", "completion": "SELECT a FROM b LIMIT 2"}])
    tables.write_rows(tmp_path / "test_near.jsonl", [{"prompt": "Count 1:", "completion": "SELECT 2</s>\n"}])
    given = options | {"dataset": tmp_path, "max_steps": 40, "max_new_tokens": 12, "output_dir": tmp_path / "run"}
    cli.main(
        ["finetune", "--use_cpu", *(f"--{name}={value}" for name, value in given.items() if name != "test_dataset")]
    )
    scores, printed = Run(tmp_path / "run").scores[40], capsys.readouterr()
    assert (scores["test_far"]["acc_answer"], scores["test_near"]["acc_answer"]) == (0, 1)
    assert "matched as text" in printed.out
    assert "Leak: 1 of the 1 test_near prompts" in printed.err


def test_on_prose_the_loss_leads(tmp_path, saved, capsys):
    prose = "Rivers carry silt to the sea, where it settles in {} and slowly builds new land along the coast."
    rows = [{"instruction": f"Explain {word}.", "output": prose.format(word)} for word in ("deltas", "banks")]
    tables.write_rows(file := tmp_path / "prose.jsonl", rows)
    score_saved(saved / "gpt2", dataset=file, max_new_tokens=2, output_dir=tmp_path / "out", **QUIET)
    assert "test, on 2 problems: loss is" in capsys.readouterr().out


@pytest.mark.parametrize(
    "adapter",
    [
        peft.LoraConfig(
            task_type="CAUSAL_LM",
            init_lora_weights=False,
            alora_invocation_tokens=[tiny_tokenizer("mistral").convert_tokens_to_ids("?")],
        ),
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
        peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    ],
    ids=["alora", "prompt", "prefix"],
)
def test_other_adapters_score_as_peft_runs_them(tmp_path, saved, adapter):
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(saved / "mistral"), adapter).eval()
    model.save_pretrained(tmp_path / "adapter")
    scores = score_saved(
        tmp_path / "adapter", dataset=saved / "held.csv", max_new_tokens=4, output_dir=tmp_path, **QUIET
    )
    tokenizer, total, count = tiny_tokenizer("mistral"), 0, 0
    for row, verdict in zip(SUMS, tables.read_rows(tmp_path / "test.jsonl"), strict=False):
        prompt = tokenizer(row["prompt"].strip(), return_tensors="pt")
        written = model.generate(**prompt, max_new_tokens=4, pad_token_id=0)[0, (start := prompt.input_ids.shape[1]) :]
        assert verdict["completion"] == tokenizer.decode(written).removesuffix("</s>")
        whole = tokenizer(f"{row['prompt']}{row['completion']}</s>", return_tensors="pt")
        labels = whole.input_ids.index_fill(1, torch.arange(start), -100)
        total += model(**whole, labels=labels).loss.item() * (labels.shape[1] - start)
        count += labels.shape[1] - start
    assert scores["test"]["loss"] == pytest.approx(total / count, 1e-4)


def test_an_adapter_is_scored_with_its_own_tokenizer(tmp_path, options, saved):
    run = in_sweep(tmp_path / "run", **options, max_steps=1)
    tiny_tokenizer("gpt2").save_pretrained(run.path)
    assert (
        assembly.describe(pretrained.Source.of(run.path)).tokenizer("a").input_ids
        == tiny_tokenizer("gpt2")("a").input_ids
    )
    assert tiny_tokenizer("gpt2")("a").input_ids != tiny_tokenizer("mistral")("a").input_ids


def test_a_users_own_files_in_a_run_folder_are_kept(tmp_path, options):
    killed_in_second_save(recipe, tmp_path, **options)
    shutil.copytree(tmp_path / "checkpoint-5", tmp_path / "checkpoint-7")
    own = [tmp_path / "README.md", tmp_path / "checkpoint-10" / "notes.txt", tmp_path / "checkpoint-7" / "notes.txt"]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert recipe(tmp_path, {"save_steps": 5}, **options).status == "finished"
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert not (tmp_path / "checkpoint-5").exists()


def test_a_changed_model_is_refused_and_lost_weights_are_named(tmp_path, options, saved):
    base = shutil.copytree(saved / "gpt2", tmp_path / "base")
    run = recipe(tmp_path / "run", **(options := options | {"model_name_or_path": base, "max_steps": 1}))
    (run.path / "adapter_model.safetensors").unlink()
    with pytest.raises(InputError, match="its weights are gone"):
        recipe(run.path, **options)
    with pytest.raises(InputError, match="has no weights"):
        score_saved(run.path, output_dir=tmp_path / "out", **QUIET)
    tiny_model(initializer_range=0.1).save_pretrained(base)
    with pytest.raises(InputError, match="the content of its model_name_or_path has changed"):
        recipe(run.path, **options)


@pytest.mark.parametrize(
    "launch", [{"gradient_accumulation_steps": 2}, {"gradient_checkpointing": True}, {"fast": False}]
)
def test_trainers_own_step_trains_the_same_adapter(tmp_path, options, saved, launch):
    options |= {"model_name_or_path": saved / "gpt2"}  # whose own dropout must stay off
    stock, fast = recipe(tmp_path / "stock", launch, **options), in_sweep(tmp_path / "fast", **options)
    torch.testing.assert_close(weights(stock), weights(fast), atol=1e-3, rtol=0)
    assert stock.scores[12]["train"] == pytest.approx(fast.scores[12]["train"], abs=1e-4)


def test_lora_dropout_acts_and_resumes_exactly(tmp_path, options):
    without, options = in_sweep(tmp_path / "without", **options), options | {"lora_dropout": 0.5}
    killed_in_second_save(recipe, tmp_path / "broken", **options)
    resumed, unbroken = (in_sweep(tmp_path / name, **options) for name in ("broken", "unbroken"))
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert unbroken.scores[0]["test"] == pytest.approx(without.scores[0]["test"])
    assert abs(unbroken.scores[12]["train"]["loss"] - without.scores[12]["train"]["loss"]) > 0.01


def test_weights_in_4_bits_train(tmp_path, options):
    pytest.importorskip("bitsandbytes")
    with mock.patch.object(pretrained, "with_adapter", wraps=pretrained.with_adapter) as adapt:
        run = recipe(tmp_path, **options, load_in_4bit=True)
    assert torch.uint8 in {weight.dtype for weight in adapt.call_args.args[0].parameters()}
    assert run.scores[12]["test"]["loss"] < run.scores[0]["test"]["loss"] - 0.5


def test_a_model_too_large_for_the_device_is_refused_before_it_is_loaded(tmp_path, options):
    with (
        mock.patch("hf_diversity.models.memory._total", return_value=1_000),
        pytest.raises(InputError, match="load_in_4bit"),
    ):
        recipe(tmp_path, **options)


def test_a_models_own_code_runs_only_if_it_is_trusted(tmp_path, options, saved):
    base = shutil.copytree(saved / "gpt2", tmp_path / "base")
    (base / "own.py").write_text(
        "import transformers\n"
        "class Config(transformers.GPT2Config):\n    model_type = 'own'\n"
        "class Model(transformers.GPT2LMHeadModel):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (base / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | own))
    options |= {"model_name_or_path": base, "max_steps": 1}
    with pytest.raises(InputError, match="add --trust_remote_code"):
        recipe(tmp_path / "run", **options)
    assert recipe(tmp_path / "run", {"trust_remote_code": True}, **options).status == "finished"


def test_push_to_hub_sends_the_model_and_none_of_the_data(tmp_path, options):
    with mock.patch("huggingface_hub.create_repo") as create, mock.patch("huggingface_hub.upload_folder") as upload:
        recipe(tmp_path, {"push_to_hub": True, "hub_model_id": "owner/sums"}, **options, max_steps=1)
    create.assert_called_once_with("owner/sums", private=True, exist_ok=True)
    sent = ["adapter_config.json", "adapter_model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert upload.call_args.kwargs["allow_patterns"] == sent
