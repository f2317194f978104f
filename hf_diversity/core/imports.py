"""A user's own code, named as `package.module:name`."""

import os
import pkgutil
import sys
from typing import Any

from hf_diversity.core.options import InputError


def import_named(option: str, name: str) -> Any:
    if os.getcwd() not in sys.path:  # a console script, unlike `python -m`, does not look there
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {option}={name}: {error}; install it, or run from its folder") from None
