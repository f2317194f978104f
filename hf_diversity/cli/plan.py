"""`hf-diversity plan`: pilots at several N, and what they advise."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from hf_diversity.cli.flags import Parser


def plan(parser: Parser, arguments: Sequence[str]) -> None:
    """Train short pilots at several N, and advise how to split a budget."""
    from hf_diversity.curation.options import SelectOptions
    from hf_diversity.curation.pilots import SET_BY_PLAN, PlanOptions
    from hf_diversity.tasks.registry import TASKS
    from hf_diversity.training.config import ALL_BUT_TASKS
    from hf_diversity.training.options import SweepLaunch

    parser.add_argument("source", nargs="?", metavar="FILE", help="Your rows, or a Hub id. Default: circuits.")
    parser.add_argument("--json", action="store_true", help="Print the advice as JSON.")
    parser.names += ["json", *SET_BY_PLAN]
    parser.add_flag("model", "The pretrained model to tune. Without it or a FILE, a decoder is trained from scratch.")
    parser.add_flag("preset", "The settings to start from. Default: finetune, or from scratch traces.")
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
    lines = [f"\n{advice.table}\n", advice]
    if "source" in options and advice.can_tell:
        chosen = {name: value for name, value in options.items() if name in SelectOptions.model_fields}
        lines.append(f"Next: {_select_command(options['source'], chosen | {'num_structures': advice.leader})}")
    print(*lines, f"Report: {advice.report}", sep="\n")


def _select_command(source: str, options: Mapping[str, Any]) -> str:
    flags = (str(word) for name, value in options.items() for word in (f"--{name}", value))
    return shlex.join(["hf-diversity", "select", source, *flags, "--output", "selected.jsonl"])
