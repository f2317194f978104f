"""Telling the user what was assumed about a file."""

import functools
import logging

_log = logging.getLogger(__name__)


@functools.cache
def note(text: str) -> None:
    """Each note is printed once, however often its file is read."""
    _log.warning("Note: %s", text)
