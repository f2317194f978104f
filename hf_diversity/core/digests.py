"""Whether an input has changed: one digest for files and folders, and one for values."""

import functools
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

MODEL_FILES = ("*.safetensors", "*.bin", "*config.json", "tokenizer*", "vocab.*", "merges.txt", "*.jinja", "*.py")


def digest_of(value: object, length: int = 16) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def digest_of_files(paths: Iterable[Path]) -> str:
    """A folder stands for all the files below it. A file is read again only when the system says that it changed."""
    return _digest(stamps_of(paths))


def stamps_of(paths: Iterable[Path]) -> tuple[tuple[Path, int, int], ...]:
    """The key of a cache, which changes when one of the files does."""
    files = [file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    return tuple((file.resolve(), file.stat().st_ctime_ns, file.stat().st_size) for file in files)


def model_files(folder: Path) -> list[Path]:
    """What `from_pretrained` reads, without the scores and reports beside it."""
    return sorted({file for pattern in MODEL_FILES for file in folder.glob(pattern) if file.is_file()})


@functools.lru_cache(maxsize=4_096)
def _digest(stamps: tuple[tuple[Path, int, int], ...]) -> str:
    digest = hashlib.sha256()
    for index, (path, _, _) in enumerate(stamps):
        digest.update(b"\0" if index else b"")
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]
