import pytest

from hf_diversity import cli
from hf_diversity.cli.flags import read_yaml
from hf_diversity.core.runs import find_runs


def refusal(command, *arguments):
    with pytest.raises(SystemExit) as stopped:
        command([str(argument) for argument in arguments])
    assert stopped.value.code.startswith("error: ")
    assert "\n" not in stopped.value.code
    return stopped.value.code


def pretrain(arguments):
    cli.main(["pretrain", *arguments])


def test_help_loads_no_heavy_library(shell):
    program = """
import contextlib, sys
from hf_diversity import cli
cli.main(["--help"])
for name in cli.commands.COMMANDS:
    with contextlib.suppress(SystemExit):
        cli.main([name, "--help"])
print("loaded:", sorted({"torch", "transformers", "datasets", "pandas", "matplotlib", "numba"} & set(sys.modules)))
"""
    output = shell("python", "-c", program).stdout
    assert "--learning_rate" in output
    assert output.endswith("loaded: []\n")


@pytest.mark.parametrize("command", [pretrain, lambda arguments: cli.main(["sweep", *arguments])])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--max_step 3", "did you mean 'max_steps'"),
        ("--lr 3", "did you mean 'learning_rate'"),
        ("--epochs 3", "did you mean 'num_train_epochs'"),
        ("--zzz 3", "--help lists them"),
        ("--div 0.25", "use 0.2 or 0.3"),
        ("--div 0,2", "div='0,2' will not do"),
        ("--seed", "seed needs a value"),
        ("--num_templates 30", "use seq_len=60"),
        ("--seq_len 5000", "less than or equal to 4096"),
        ("--num_facts 100001", "less than or equal to 100000"),
        ("--num_layers 96 --hidden_size 8192", "the limit for a model from scratch"),
        ("--task traces --depth 7", "depth="),
        ("--preset papr", "did you mean 'paper'"),
        ("--freeze atention", "did you mean 'attention'"),
        ("--num_structures 10", "belongs to task traces"),
        ("--task traces --num_structures 5000", "num_structures=5000"),
        ("--init_from nowhere", "no readable model.safetensors"),
        ("--config missing.yaml", "cannot read missing.yaml"),
    ],
)
def test_bad_input_is_one_line_before_any_work(tmp_path, command, arguments, message):
    assert message in refusal(command, *arguments.split(), "--output_dir", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_help_shows_what_applies_with_its_choices_and_the_presets_defaults(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["sweep", "--preset", "paper", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert all(part in text for part in ("--div", "--optim [{adamw,muon,sgd} ...]", "steps. Default: 50000."))
    assert not any(flag in text for flag in ("--lora_r", "--depth", "--prompt_column"))


def test_other_refusals(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in refusal(pretrain, "--output_dir", tmp_path)
    assert "takes one value" in refusal(pretrain, "--div", 0.1, 0.2)
    assert "given twice" in refusal(pretrain, "--div", 0.1, "--div", 0.9)
    assert "tunes a pretrained model" in refusal(pretrain, "--preset", "finetune")
    assert "from scratch" in refusal(cli.main, "finetune", "--preset", "quick")
    assert "for a model from scratch" in refusal(cli.main, "sweep", "--preset", "finetune", "--num_layers", 2)
    assert "fp16 needs a GPU" in refusal(pretrain, "--fp16", "--use_cpu")
    assert "report_to" in refusal(pretrain, "--report_to", "wand", "--output_dir", tmp_path / "out")
    assert "from 0 to n - 1" in refusal(cli.main, "sweep", "--shard", "2/2")
    assert "the limit is 10,000" in refusal(cli.main, "sweep", "--seed", *range(101), "--max_steps", *range(1, 101))
    assert "did you mean 'sweep'" in refusal(cli.main, "swep")
    assert "no run" in refusal(cli.main, "report", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_repeated_flag_adds_to_an_axis_and_a_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "grid.yaml").write_text("output_dir: ~/runs\nmax_steps: 1\ntest_size: 2\nnum_workers: 1\n")
    monkeypatch.setattr("hf_diversity.report.build.write_report", str)
    cli.main(["sweep", "--config", "~/grid.yaml", "--div", "0.1", "--div", "0.9", "--use_cpu"])
    assert [run.config["div"] for run in find_runs(tmp_path / "runs")] == [0.1, 0.9]


def test_yaml_as_people_save_it(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes("\ufeffDIV: [0.1, 0.2]\r\n\r\nmax-steps: 7\r\n".encode())
    assert read_yaml(path) == {"div": [0.1, 0.2], "max_steps": 7}
    path.write_text("div: 0.1\ndiv: 0.2\n")
    assert "line 2 gives div a second time" in refusal(pretrain, "--config", path)
