"""`hf-diversity preview`: a user's data as the other commands read it, and as a model will see it."""

import json
from collections.abc import Sequence

from hf_diversity.cli.data import SOURCE, show
from hf_diversity.cli.flags import Parser


def preview(parser: Parser, arguments: Sequence[str]) -> None:
    """Show how a dataset is read: its format, columns and lengths, and its first rows with the trained text marked."""
    from hf_diversity.data.options import PreviewOptions

    parser.add_argument("source", help=SOURCE)
    parser.add_argument("--json", action="store_true", help="Print JSON, in place of the summary.")
    parser.names += ["json"]
    parser.add_options("the preview", [PreviewOptions])
    given = parser.read(arguments)
    source, as_json = given.pop("source"), given.pop("json", False)
    options = PreviewOptions(**given)
    from hf_diversity.data.preview import make_preview

    result = make_preview(source, options)
    show(json.dumps(result.to_dict(), indent=1) if as_json else str(result))
