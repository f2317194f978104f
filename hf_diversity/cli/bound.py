"""`hf-diversity bound`: the best split of a budget by the generalization bound. Only a figure loads matplotlib."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_diversity import theory
from hf_diversity.cli.flags import Parser
from hf_diversity.core.options import InputError

FIGURE_FORMATS = (".png", ".pdf", ".svg")


def bound(parser: Parser, arguments: Sequence[str]) -> None:
    """The N and M at which the generalization bound is least, for a budget."""
    for name, field in theory.BoundOptions.model_fields.items():  # lambda_ is typed as --lambda
        parser.names.append(flag := name.rstrip("_"))
        parser.add_argument(f"--{flag}", metavar="X", help=f"{field.description} Default: {field.default:g}.")
    parser.add_argument("--json", action="store_true", help="Print the answer as JSON.")
    parser.add_argument("--figure", type=Path, metavar="FILE", help="Draw the bound and its derivative against N.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the figure's file if it exists.")
    parser.names += ["json", "figure", "overwrite"]
    given = parser.read(arguments)
    as_json, figure, overwrite = (given.pop(name, None) for name in ("json", "figure", "overwrite"))
    options = _checked(given)
    if figure:
        _draw(options, figure, overwrite)

    best = theory.best_allocation(options)
    note = _range_note(best, options.budget)
    if as_json:
        print(json.dumps(best._asdict() | {"at_end_of_range": bool(note)}))
        return
    print(
        f"The bound is least at N = {best.num_structures:,} structures with M = {best.num_realizations:,} each, "
        f"which takes {best.num_structures * best.num_realizations:,} of the {options.budget:,} rows.",
        note or f"Its stationary point is N* = {best.stationary_point:,.1f}.",
        "Its constants are unknown, so it shows trends and forecasts nothing; `hf-diversity plan` measures.",
        *([f"Figure: {figure}"] if figure else []),
        sep="\n",
    )


def _checked(given: dict[str, Any]) -> theory.BoundOptions:
    try:
        return theory.BoundOptions(**{name.replace("lambda", "lambda_"): value for name, value in given.items()})
    except InputError as error:
        raise InputError(str(error).replace("lambda_", "lambda")) from None


def _range_note(best: theory.Allocation, budget: int) -> str:
    if 2 < best.num_structures < budget:
        return ""
    end = "lower" if best.num_structures == 2 and best.stationary_point < budget else "upper"
    return f"That is the {end} end of the range of N, 2 to {budget:,}; N* is {best.stationary_point:,.4g}."


def _draw(options: theory.BoundOptions, path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in FIGURE_FORMATS:
        raise InputError(f"figure={path} has no known format; end its name in {' or '.join(FIGURE_FORMATS)}")
    if path.exists() and not overwrite:
        raise InputError(f"figure={path} exists; choose another name, or add --overwrite")
    import matplotlib

    from hf_diversity.report.page import DOTS_PER_INCH
    from hf_diversity.report.plots import STYLE
    from hf_diversity.studies.data_diversity.bound import bound_figure

    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):
        bound_figure(options).figure.savefig(path, dpi=DOTS_PER_INCH)
