"""The base of every config class: one definition serves keyword arguments, flags, YAML and the saved record."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

MAX_LISTED = 16
FILLED_IN: Any = None  # the default of a field that a validator works out


class InputError(ValueError):
    """A user's mistake. The message names the cause and the remedy; the command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    known, wanted = sorted(known), name.lower()
    by_initials = [
        each for each in sorted(known, key=len, reverse=True) if "".join(word[:1] for word in each.split("_")) == wanted
    ]  # lr, bs
    by_part = sorted((each for each in known if len(wanted) > 2 and wanted in each), key=len)
    by_spelling = difflib.get_close_matches(wanted, known, n=1, cutoff=0.75)
    nearest = by_spelling or by_initials or by_part or difflib.get_close_matches(wanted, known, n=1)
    remedy = f"choose from {', '.join(known)}" if len(known) <= MAX_LISTED or kind != "option" else "--help lists them"
    return InputError(f"unknown {kind} {name!r}; {f'did you mean {nearest[0]!r}?' if nearest else remedy}")


def is_same(stored: Any, given: Any) -> bool:
    """Whether a stored option has the value that a user gave, which may still be the text of a flag."""
    try:
        return float(stored) == float(given)
    except (TypeError, ValueError):
        return str(stored).lower() == str(given).lower()


class Options(BaseModel):
    """Frozen, hashable and checked when built. A field's docstring is its `--help` text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def __init__(self, **options: Any) -> None:
        for name in options.keys() - type(self).model_fields.keys():
            raise unknown("option", name, type(self).model_fields)
        for name, value in options.items():  # a bare flag, or YAML's `yes`, would pass for the number 1
            if value is True and "bool" not in str(type(self).model_fields[name].annotation):
                raise InputError(f"{name} needs a value; it is no switch")
        try:
            super().__init__(**options)
        except ValidationError as error:
            first = error.errors()[0]
            if cause := first.get("ctx", {}).get("error"):
                raise InputError(str(cause)) from None
            field, demand = first["loc"][0], first["msg"].replace("Input should", "it should")
            raise InputError(f"{field}={first['input']!r:.80} will not do: {demand}") from None
        self.settle(**{name: value.expanduser() for name, value in self if isinstance(value, Path)})

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Build from those of `options` that are this class's fields, and remove them."""
        return cls(**{name: options.pop(name) for name in cls.model_fields if name in options})

    def settle(self, **values: Any) -> None:
        """For validators: fill in fields that follow from the others, so that equal settings compare equal."""
        self.__dict__.update(values)
