"""The subcommands that work on a user's own dataset."""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_diversity.cli.flags import Parser
from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError

SOURCE = (
    "A JSONL, JSON, CSV, Excel or Parquet file, a folder of splits, or a Hub id such as openai/gsm8k or "
    "OWNER/NAME:CONFIG."
)
AUDITED = ".audited"  # in a report's default folder: what it is a report of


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
    parser.add_argument("--test", metavar="X", help="A test set: a file, a folder of test splits or a Hub id.")
    parser.add_argument("--output_dir", metavar="X", help="The page's folder. Default: runs/audit-NAME, if free.")
    parser.add_argument("--json", action="store_true", help="Print every figure as JSON, in place of the summary.")
    parser.names += ["test", "output_dir", "json"]
    parser.add_options("the audit", [AuditOptions])
    options = parser.read(arguments)
    as_json = options.pop("json", False)
    from hf_diversity.curation.audit import audit

    identity = _identity(options)
    folder = None if "output_dir" in options else _audit_folder(options["source"], identity)
    result = audit(output_dir=options.pop("output_dir", folder), **options)
    if folder:
        write_file(folder / AUDITED, identity)
    show(json.dumps(result.to_dict(), indent=1) if as_json else str(result))


def select(parser: Parser, arguments: Sequence[str]) -> None:
    """Choose the rows of a dataset that spend a budget best: many structures, and varied rows of each."""
    from hf_diversity.curation.options import SelectOptions

    _add_files(parser, " Default: NAME-selected-BUDGET.")
    parser.add_flag("test", "A test set. Rows that equal or contain one of its prompts are left out.")
    parser.add_flag("test_split", "The split to read if test is a folder or a Hub dataset. By default all test splits.")
    parser.add_options("the selection", [SelectOptions])
    options = parser.read(arguments)
    if "budget" not in options:
        raise InputError("say how many rows to choose, as in --budget 1000")
    source = Path(options["source"])
    suffix = source.suffix if source.suffix in (".json", ".csv", ".tsv", ".parquet") else ".jsonl"
    options.setdefault("output", f"{_stem(options['source'])}-selected-{options['budget']}{suffix}")
    output, overwrite = _output(options), options.pop("overwrite", False)
    from hf_diversity.curation.selection import make_selection
    from hf_diversity.data import tables

    for given, split in (("source", "split"), ("test", "test_split"), ("variants", "")):
        tables.check_output(output, True, options.get(given), split=options.get(split))
    selection = make_selection(**options)
    tables.write_rows(output, selection.table, overwrite)
    show(f"{selection}\nWritten to {output}")


def show(text: str) -> None:
    """Print text that quotes a user's rows, which a terminal may not be able to spell."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))


def _identity(options: dict[str, Any]) -> str:
    """The same for the same command, from whichever working directory."""
    paths = {name: Path(options[name]).expanduser() for name in ("source", "test") if name in options}
    places = {name: path.resolve() for name, path in paths.items() if path.exists()}
    return hashlib.sha256(json.dumps(options | places, default=str, sort_keys=True).encode()).hexdigest()[:8]


def _stem(source: str) -> str:
    return Path(source).stem.replace(":", "-")


def _audit_folder(source: str, identity: str) -> Path:
    """runs/audit-NAME, unless that holds the report of another audit."""
    folder = Path("runs", f"audit-{_stem(source)}")
    is_own = (folder / AUDITED).is_file() and (folder / AUDITED).read_bytes() == identity.encode()
    return folder if is_own or not folder.exists() else folder.with_name(f"{folder.name}-{identity}")


def _add_files(parser: Parser, default: str = "") -> None:
    parser.add_argument("source", help=SOURCE)
    parser.add_argument(
        "--output", metavar="X", help=f"The file to write: .jsonl, .json, .csv, .tsv or .parquet.{default}"
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace the output if it holds something else.")
    parser.names += ["output", "overwrite"]


def _output(options: dict[str, str]) -> Path:
    if "output" not in options:
        raise InputError("name the file to write, as in --output out.jsonl")
    return Path(options.pop("output"))
