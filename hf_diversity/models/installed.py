"""How the folder of a model that this package defines opens with `trust_remote_code=True`."""

from pathlib import Path
from typing import Any


class Installed:
    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Loading through the shim calls this, which would make every later save copy the module's source."""


def write_shim(config: Any, model_class: type, path: Path) -> None:
    """Write a file of one line that imports the two classes, and point the config at it."""
    names = {"AutoConfig": type(config).__name__, "AutoModelForCausalLM": model_class.__name__}
    config.auto_map = {auto_class: f"{path.stem}.{name}" for auto_class, name in names.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"from {model_class.__module__} import {', '.join(names.values())}\n")
