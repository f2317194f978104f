"""Writing a file atomically, so that neither a reader nor a later run ever meets half of it."""

import os
from pathlib import Path

PARTIAL = ".partial"


def write_file(path: Path, content: str | bytes) -> None:
    """Write under a temporary name, and then rename. If that fails, `path` is as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        partial.unlink(missing_ok=True)


def unwritable(path: Path, cause: Exception) -> OSError:
    return OSError(
        f"cannot write {path} ({' '.join(str(cause).split()):.200}); if the disk is full, make room and run the same "
        "command again"
    )
