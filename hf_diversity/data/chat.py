"""A chat's turns, from the layouts of OpenAI, TRL and ShareGPT."""

import json
import re
from collections.abc import Sequence
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.data.example import Message

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
ROLES = {
    **dict.fromkeys([SYSTEM, "developer"], SYSTEM),
    **dict.fromkeys([USER, "human", "prompter"], USER),
    **dict.fromkeys([ASSISTANT, "gpt", "chatgpt", "model", "bot", "bard", "bing"], ASSISTANT),
    **dict.fromkeys(["tool", "observation"], "tool"),
}
_AS_JSON = re.compile(r'\s*\[\s*\{\s*"(role|content|from|value)"\s*:')


def is_chat(cell: Any) -> bool:
    """A list of turns, or its JSON, as in a CSV file."""
    if isinstance(cell, str):
        return bool(_AS_JSON.match(cell))
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], dict) and bool({"role", "from"} & {*cell[0]})


def messages_in(cell: Any, role: str) -> list[Message]:
    """The turns that a cell holds. Plain text is one turn, of this `role`. An error's message goes on from the row."""
    if isinstance(cell, str) and is_chat(cell):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            raise InputError("holds turns that are not valid JSON; mend or remove the row") from None
    if isinstance(cell, dict):
        cell = [cell]
    return [_message(turn) for turn in cell] if isinstance(cell, list) else [Message(role, str(cell))]


def as_text(messages: Sequence[Message]) -> str:
    return "\n\n".join(message.content for message in messages)


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise InputError(f'has the turn {turn!r:.40}; write each as {{"role": "user", "content": "..."}}')
    role = str(turn.get("role") or turn.get("from")).strip().lower()
    if turn.get("tool_calls") or turn.get("function_call") or role == "function_call":
        raise InputError("has a tool call, which is not read; write it into the turn's content as text")
    if role not in ROLES:
        raise InputError(f"has a turn with the role {role!r:.40}; use system, user, assistant or tool")
    content = next((turn[key] for key in ("content", "value", "text") if turn.get(key) is not None), None)
    if not isinstance(content, str | list | int | float):
        raise InputError(f"has a turn whose content is {content!r:.40}; give text")
    text = "".join(map(_part, content)) if isinstance(content, list) else str(content)
    if reasoning := turn.get("reasoning_content") or turn.get("thinking"):
        text = f"<think>\n{reasoning}\n</think>\n\n{text}"
    return Message(ROLES[role], text)


def _part(part: Any) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    if not isinstance(text, str):
        raise InputError(f"has a turn with the part {part!r:.40}; only text is read, so remove the part or the row")
    return text
