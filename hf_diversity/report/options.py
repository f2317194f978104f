"""What a user can ask a figure to show."""

from typing import Any

from pydantic import field_validator

from hf_diversity.core.options import InputError, Options


class PlotOptions(Options):
    x: str | None = None
    """The option along the x axis, or step. Default: the task's own axis, or else whatever varies."""
    hue: str | None = None
    """The option that colours the lines. Any other that varies and has no facet joins it; only seeds are averaged."""
    metric: str | None = None
    """The score along the y axis. Default: the task's main one."""
    split: str | None = None
    """The one split to show, such as test_ood, or train for the training loss. Default: a panel for each."""
    col: str | None = None
    """The option that has a column of panels for each value."""
    row: str | None = None
    """The option that has a row of panels for each value."""
    where: dict[str, list[Any]] = {}  # noqa: RUF012
    """Keep only these runs, as in optim=muon div=0.1,0.9."""

    @field_validator("where", mode="before")
    @classmethod
    def _read_filters(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: list(value) if isinstance(value, list | tuple) else [value] for name, value in given.items()}
        filters = [str(each).partition("=") for each in (given if isinstance(given, list) else [given])]
        for name, _, _ in (each for each in filters if not each[1]):
            raise InputError(f"where={name!r} will not do: write OPTION=VALUE, with commas between several values")
        return {name: values.split(",") for name, _, values in filters}
