"""`hf-diversity plan`: pilots, and what they advise."""

import json
from collections.abc import Sequence

from hf_diversity.cli.data import show
from hf_diversity.cli.flags import Parser


def plan(parser: Parser, arguments: Sequence[str]) -> None:
    """Race selections of your rows in short pilots, and write the one that spends a budget best."""
    from hf_diversity.curation.options import SelectOptions
    from hf_diversity.curation.pilots import SET_BY_PLAN, PlanOptions
    from hf_diversity.tasks.registry import TASKS
    from hf_diversity.training.config import ALL_BUT_TASKS
    from hf_diversity.training.options import SweepLaunch

    parser.add_argument("source", nargs="?", metavar="FILE", help="Your rows, or a Hub id. Default: circuits.")
    parser.add_argument("--json", action="store_true", help="Print the advice as JSON.")
    parser.names += ["json", *SET_BY_PLAN]
    parser.add_flag("model", "A pretrained model to tune with LoRA. Default: a small decoder is trained from scratch.")
    parser.add_flag("test", "The rows to score on. Default: usual rows and whole structures, held out of FILE.")
    parser.add_flag("output", "The selected file. Default: selected.jsonl in output_dir, in FILE's format.")
    parser.add_flag("overwrite", "Replace that file if it holds something else.")
    parser.add_flag(
        "preset", "The settings to start from. Default: finetune with --model; else scratch, or on circuits traces."
    )
    parser.add_flag("config", "A YAML file of options. Flags win over it.")
    parser.add_options("the pilots", [PlanOptions])
    parser.add_options("the structures of a FILE", [SelectOptions])
    parser.add_options("the full run", [*ALL_BUT_TASKS, TASKS["table"], TASKS["circuits"]])
    parser.add_flag("task", "On circuits: traces, classify or circuits.")
    parser.add_options("how it is carried out", [SweepLaunch])
    parser.names = [name for name in parser.names if name not in SET_BY_PLAN]
    options = parser.read(arguments)
    as_json = options.pop("json", False)
    from hf_diversity.curation.plan import plan

    advice = plan(**options)
    if as_json:
        print(json.dumps(advice.as_json()))
        return
    selected = f"Selected: {advice.output}\n" if hasattr(advice, "output") else ""
    show(f"\n{advice.table}\n\n{advice}\n{selected}Report: {advice.report}")
