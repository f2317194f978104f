"""The kinds of structure that can be asked for."""

from typing import Literal

Kind = Literal["auto", "arithmetic", "sql", "python", "json", "brackets", "grammar", "templates", "topics"]
