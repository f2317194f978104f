"""The table of subcommands, and those that need no file of their own."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from hf_diversity.cli.bound import bound
from hf_diversity.cli.data import audit, select, variants
from hf_diversity.cli.flags import Parser, run_command
from hf_diversity.cli.plan import plan
from hf_diversity.cli.preview import preview
from hf_diversity.cli.recipes import classify, finetune, pretrain
from hf_diversity.core.options import unknown


def sweep(parser: Parser, arguments: Sequence[str]) -> None:
    """Train a grid of runs. An option with several values is an axis."""
    from hf_diversity import sweeps
    from hf_diversity.training.grid import PRESETS, TASKS
    from hf_diversity.training.options import SweepLaunch

    parser.add_flag("preset", f"The settings to start from: {', '.join(sorted(PRESETS))}. Default: quick.", "*")
    parser.add_flag("config", "A YAML file of options, in which a list is an axis. Flags win over it.")
    parser.add_options("the runs (a preset may change these defaults)", TASKS.values(), "*")
    parser.add_options("how they are carried out", [SweepLaunch])
    sweeps.sweep(**parser.read(arguments))


def report(parser: Parser, arguments: Sequence[str]) -> None:
    """Write the HTML page and the figures of a run or a sweep."""
    parser.add_argument("folder", type=Path, help="The output_dir of a recipe or a sweep.")
    options = parser.read(arguments)
    from hf_diversity.report.build import write_report

    print(f"Report: {write_report(**options)}")


def reproduce(parser: Parser, arguments: Sequence[str]) -> None:
    """Run a paper's studies, and judge each of its claims."""
    from hf_diversity.studies.options import PAPERS, ReproduceOptions

    parser.add_argument("paper", help=" or ".join(PAPERS))
    parser.add_flag("only", ReproduceOptions.model_fields["only"].description or "", "*")
    parser.add_options("how it is carried out", [ReproduceOptions])
    options = parser.read(arguments)
    paper, checked = options.pop("paper"), ReproduceOptions(**options)
    from hf_diversity.studies.reproduce import reproduce

    print(f"\nReport: {reproduce(paper, checked)}")


def analyze(parser: Parser, arguments: Sequence[str]) -> None:
    """Look inside an SSDM run's model: how its hidden states cluster, and which heads hold the facts."""
    from hf_diversity.studies.options import AnalyzeOptions

    parser.add_argument("run", type=Path, help="A finished run's folder.")
    parser.add_options("the analyses", [AnalyzeOptions])
    options = parser.read(arguments)
    run, checked = options.pop("run"), AnalyzeOptions(**options)
    from hf_diversity.studies.analyze import analyze

    print(f"Report: {analyze(run, checked)}")


def score(parser: Parser, arguments: Sequence[str]) -> None:
    """Score a saved or pretrained language model's answers, without training it."""
    from hf_diversity.training.finetuning.saved import PROBLEM_OPTIONS, ScoreLaunch, score_saved

    parser.add_argument("model", help="A fine-tuning run's folder, an adapter's or a model's folder, or a Hub id.")
    for name, text in PROBLEM_OPTIONS.items():
        parser.add_flag(name, text)
    parser.add_options("how it is carried out", [ScoreLaunch])
    score_saved(**parser.read(arguments))


COMMANDS: dict[str, Callable[[Parser, Sequence[str]], None]] = {
    command.__name__: command
    for group in (
        (pretrain, classify, finetune, sweep, score),
        (report, reproduce, analyze, bound),
        (preview, variants, audit, select, plan),
    )
    for command in group
}


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    run_command(lambda: _dispatch(name, rest))


def _dispatch(name: str, arguments: Sequence[str]) -> None:
    if name in ("-h", "--help"):
        lines = (f"  {name:<10} {command.__doc__}" for name, command in COMMANDS.items())
        print("usage: hf-diversity COMMAND [--help] ...", "", *lines, sep="\n")
    elif name in COMMANDS:
        COMMANDS[name](Parser(prog=f"hf-diversity {name}", description=COMMANDS[name].__doc__), arguments)
    else:
        raise unknown("command", name, COMMANDS)
