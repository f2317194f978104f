"""The table of subcommands, and those that need no file of their own."""

import gc
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from hf_diversity.cli.bound import bound
from hf_diversity.cli.data import audit, select, variants
from hf_diversity.cli.flags import Parser, run_command
from hf_diversity.cli.plan import plan
from hf_diversity.cli.preview import preview
from hf_diversity.cli.recipes import add_run_flags, add_task_flags, classify, finetune, pretrain
from hf_diversity.core.options import unknown


def sweep(parser: Parser, arguments: Sequence[str]) -> None:
    """Train a grid of runs. An option with several values is an axis."""
    from hf_diversity import sweeps
    from hf_diversity.models.options import ModelOptions
    from hf_diversity.models.pretrained_options import PretrainedOptions
    from hf_diversity.tasks.registry import TASKS
    from hf_diversity.training.options import SweepLaunch

    add_run_flags(parser, arguments, list(TASKS), [ModelOptions, PretrainedOptions], "*")
    parser.add_options("how they are carried out", [SweepLaunch])
    sweeps.sweep(**parser.read(arguments))


def report(parser: Parser, arguments: Sequence[str]) -> None:
    """Write the HTML page and the figures of a run or a sweep or, with any flag, the one figure that it asks for."""
    from hf_diversity.report.options import PlotOptions

    parser.add_argument("folder", type=Path, help="The output_dir of a recipe or a sweep.")
    parser.add_options("one figure", [PlotOptions])
    options = parser.read(arguments)
    folder, wanted = options.pop("folder").expanduser(), PlotOptions(**options)
    from hf_diversity.report.build import write_report
    from hf_diversity.report.page import write_figure
    from hf_diversity.report.relations import steered

    print(
        f"Figure: {write_figure(folder, lambda: steered(folder, wanted))}"
        if options
        else f"Report: {write_report(folder)}"
    )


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
    from hf_diversity.training.scoring import ScoreLaunch, score_saved

    parser.add_argument("model", help="A run's folder, an adapter's or a model's folder, or a Hub id.")
    add_task_flags(parser, arguments, ["table", "circuits", "gsm8k"])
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
    gc.set_threshold(50_000)  # at the default of 700, collections take a tenth of the imports' time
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
