"""Replies from an OpenAI-compatible endpoint, each paid for once.

A reply is appended to a journal as it arrives, under a hash of the endpoint and the whole request. A request whose
hash is there is not sent again. A killed process leaves at most a broken last line, which the next one cuts off.
"""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import filelock

from hf_diversity.core.options import InputError
from hf_diversity.word_problems.endpoints import Endpoint, Reply
from hf_diversity.word_problems.options import VariantOptions

FORMAT_VERSION = 1


class Journal:
    """An endpoint's replies, stored or new. Safe to share between threads. Make one with `connect`."""

    def __init__(self, endpoint: Endpoint, file: BinaryIO, stored: dict[str, Reply]) -> None:
        self.endpoint, self.options, self.file, self.stored = endpoint, endpoint.options, file, stored
        self.received: list[Reply] = []
        self._writing = threading.Lock()

    def ask(self, prompt: str, seed: int) -> Reply:
        request = {
            "model": self.options.model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": self.options.max_tokens,
            "temperature": self.options.temperature,
            "seed": seed,
        }
        name = hashlib.sha256(json.dumps([str(self.endpoint.client.base_url), request]).encode()).hexdigest()
        if name not in self.stored:
            reply = self.endpoint.send(request)
            entry = {"format_version": FORMAT_VERSION, "request": name, "reply": reply._asdict(), "is_reply": True}
            with self._writing:
                self.file.write(f"{json.dumps(entry)}\n".encode())
                self.file.flush()
                self.stored[name] = reply
                self.received.append(reply)
        return self.stored[name]


@contextmanager
def connect(options: VariantOptions, journal: Path) -> Iterator[Journal]:
    endpoint = Endpoint(options)
    with endpoint.client:
        journal.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(journal.with_name(f".{journal.name}.lock")).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another process is writing {journal}; wait for it, or choose another output") from None
        with held, journal.open("a+b") as file:
            yield Journal(endpoint, file, _recover(journal, file))


def _recover(journal: Path, file: BinaryIO) -> dict[str, Reply]:
    file.seek(0)
    *lines, unfinished = file.read().split(b"\n")
    if not b'{"format_version"'.startswith(unfinished[:17]):
        raise InputError(f"{journal}, line {len(lines) + 1}, is no stored reply; remove that line")
    stored: dict[str, Reply] = {}
    for number, line in enumerate(lines, 1):
        try:
            entry = json.loads(line)
            is_newer = entry["format_version"] > FORMAT_VERSION
            if not is_newer:
                reply = Reply(**entry["reply"])
                # A line without the flag may hold a server's error, stored as an empty reply.
                if entry.get("is_reply") or reply.text or reply.is_cut_off or reply.completion_tokens:
                    stored[entry["request"]] = reply
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{journal}, line {number}, is no stored reply; remove that line") from None
        if is_newer:
            raise InputError(f"{journal} has format version {entry['format_version']}; upgrade hf_diversity")
    file.truncate(file.tell() - len(unfinished))
    return stored
