"""One row of a user's data, whatever format it came in."""

from typing import NamedTuple


class Message(NamedTuple):
    role: str
    content: str


class Example(NamedTuple):
    prompt: str
    """What the model is given. For a chat, the turns before the last one, as plain text."""
    completion: str
    """What it learns to write."""
    answer: str | None = None
    """What its own completion is judged by, if not by `completion`."""
    messages: tuple[Message, ...] = ()
    """A chat's turns, the last of which is the completion."""

    @property
    def reference(self) -> str:
        return self.completion if self.answer is None else self.answer
