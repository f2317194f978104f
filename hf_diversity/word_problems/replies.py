"""Replies from an OpenAI-compatible endpoint, each paid for once.

A reply is appended to a journal as it arrives, under a hash of the endpoint and the whole request. A request whose
hash is there is not sent again. A killed process leaves at most a broken last line, which the next one cuts off.
"""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import filelock

from hf_diversity.core.options import InputError
from hf_diversity.word_problems.options import VariantOptions

FORMAT_VERSION = 1
KEY_VARIABLE = "OPENAI_API_KEY"
MIN_KEY_LENGTH = 8  # a shorter one is a placeholder, and hiding it would garble the text


class Reply(NamedTuple):
    text: str
    is_cut_off: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Refused(Exception):
    """The endpoint will not serve this request, though it may serve others."""


class Endpoint:
    """Safe to share between threads. Make one with `connect`."""

    def __init__(self, options: VariantOptions, client: Any, journal: BinaryIO, stored: dict[str, Reply]) -> None:
        self.options, self.client, self.journal, self.stored = options, client, journal, stored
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
        name = hashlib.sha256(json.dumps([str(self.client.base_url), request]).encode()).hexdigest()
        if name not in self.stored:
            reply = self._send(request)
            line = json.dumps({"format_version": FORMAT_VERSION, "request": name, "reply": reply._asdict()})
            with self._writing:
                self.journal.write(f"{line}\n".encode())
                self.journal.flush()
                self.stored[name] = reply
                self.received.append(reply)
        return self.stored[name]

    def _send(self, request: dict[str, Any]) -> Reply:
        import openai

        try:
            response = self.client.chat.completions.create(**request)
            choice, usage = next(iter(response.choices or ()), None), response.usage
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            raise Refused(_without_key(str(error))[:200]) from None
        except (openai.OpenAIError, AttributeError, ValueError) as error:
            remedies = {
                401: f"check {KEY_VARIABLE}",
                404: "check model, and that base_url ends in /v1",
                429: "lower concurrency, raise max_retries, or check your quota",
            }
            remedy = remedies.get(getattr(error, "status_code", 0), "check base_url, and that the server is up")
            raise InputError(
                f"the request for model={self.options.model!r} failed ({_without_key(str(error)):.300}); {remedy}. "
                "The replies so far are kept, and the same command goes on from them"
            ) from None
        return Reply(
            _without_key(str((choice and choice.message and choice.message.content) or "")),
            is_cut_off=bool(choice and choice.finish_reason == "length"),
            prompt_tokens=(usage and usage.prompt_tokens) or 0,
            completion_tokens=(usage and usage.completion_tokens) or 0,
        )


@contextmanager
def connect(options: VariantOptions, journal: Path) -> Iterator[Endpoint]:
    with _client(options) as client:
        journal.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(journal.with_name(f".{journal.name}.lock")).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another process is writing {journal}; wait for it, or choose another output") from None
        with held, journal.open("a+b") as file:
            yield Endpoint(options, client, file, _recover(journal, file))


def _client(options: VariantOptions) -> Any:
    try:
        import openai
    except ImportError:
        raise InputError("method='llm' needs the openai package; run pip install openai") from None
    base_url, key = options.base_url or os.environ.get("OPENAI_BASE_URL"), _key()
    if not key and not base_url:
        raise InputError(f"model={options.model!r} needs a key; set {KEY_VARIABLE}, or give the base_url of a server")
    return openai.OpenAI(
        base_url=base_url, api_key=key or "none", max_retries=options.max_retries, timeout=options.timeout
    )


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
            stored |= {} if is_newer else {entry["request"]: Reply(**entry["reply"])}
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{journal}, line {number}, is no stored reply; remove that line") from None
        if is_newer:
            raise InputError(f"{journal} has format version {entry['format_version']}; upgrade hf_diversity")
    file.truncate(file.tell() - len(unfinished))
    return stored


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def _without_key(text: str) -> str:
    """Some servers quote the key when they reject it."""
    return text.replace(_key(), "[key]") if len(_key()) >= MIN_KEY_LENGTH else text
