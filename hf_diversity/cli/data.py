"""The subcommands that work on a user's own dataset."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from hf_diversity.cli.flags import Parser
from hf_diversity.core.options import InputError

SOURCE = (
    "A JSONL, JSON, CSV or Parquet file, a folder of splits, or a Hub id such as openai/gsm8k or OWNER/NAME:CONFIG."
)


def variants(parser: Parser, arguments: Sequence[str]) -> None:
    """Write new word problems with the structures of a dataset's own, by rule or with an LLM."""
    from hf_diversity.word_problems.options import VariantOptions

    _add_files(parser)
    parser.add_options("the variants", [VariantOptions])
    options = parser.read(arguments)
    output = _output(options)
    from hf_diversity.word_problems.variants import make_variants

    print(make_variants(output=output, **options), f"Written to {output}", sep="\n")


def audit(parser: Parser, arguments: Sequence[str]) -> None:
    """Measure a dataset's structural and semantic diversity, and its overlap with a test set."""
    from hf_diversity.curation.options import AuditOptions

    parser.add_argument("source", help=SOURCE)
    parser.add_argument("--test", metavar="X", help="A test set with the same columns.")
    parser.add_argument("--output_dir", metavar="X", help="The folder of the HTML page. Default: runs/audit-NAME.")
    parser.add_argument("--json", action="store_true", help="Print every figure as JSON, in place of the summary.")
    parser.names += ["test", "output_dir", "json"]
    parser.add_options("the audit", [AuditOptions])
    options = parser.read(arguments)
    as_json = options.pop("json", False)
    options.setdefault("output_dir", Path("runs", f"audit-{Path(options['source']).stem}"))
    from hf_diversity.curation.audit import audit

    result = audit(**options)
    text, encoding = json.dumps(result.to_dict(), indent=1) if as_json else str(result), sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))  # it quotes questions, which a terminal may not spell


def select(parser: Parser, arguments: Sequence[str]) -> None:
    """Choose an exact budget of a dataset's rows, spread evenly over a number of structures."""
    from hf_diversity.curation.options import SelectOptions

    _add_files(parser)
    parser.add_options("the selection", [SelectOptions])
    given = parser.read(arguments)
    source, output, overwrite = given.pop("source"), _output(given), given.pop("overwrite", False)
    if "budget" not in given:
        raise InputError("say how many rows to choose, as in --budget 1000")
    options = SelectOptions(**given)
    from hf_diversity.curation.selection import choose
    from hf_diversity.curation.structures import assign_structures
    from hf_diversity.data import tables

    tables.check_output(output, source=tables.local_file(source, options.split))
    rows = tables.read_rows(source, options.split)
    selection = choose(rows, assign_structures(rows, options), options)
    tables.write_rows(output, selection.rows, overwrite)
    print(selection, f"Written to {output}", sep="\n")


def _add_files(parser: Parser) -> None:
    parser.add_argument("source", help=SOURCE)
    parser.add_argument("--output", metavar="X", help="The file to write: .jsonl, .json, .csv, .tsv or .parquet.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output if it holds something else.")
    parser.names += ["output", "overwrite"]


def _output(options: dict[str, str]) -> Path:
    if "output" not in options:
        raise InputError("name the file to write, as in --output out.jsonl")
    return Path(options.pop("output"))
