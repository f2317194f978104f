"""The base of every config class: one definition serves keyword arguments, flags, YAML and the saved record."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

FILLED_IN: Any = None  # the default of a field that a validator works out


class InputError(ValueError):
    """A user's mistake. The message names the cause and the remedy; the command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    known = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return InputError(f"unknown {kind} {name!r}; {remedy}")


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
