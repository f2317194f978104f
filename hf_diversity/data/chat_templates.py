"""A chat as the text that a model sees, through its tokenizer's template or else a plain one.

Templates may rewrite turns: some drop earlier reasoning, and some move the system turn. So the prompt is always what
the template gives for generation, and the assistant's earlier turns are found in that text.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_diversity.core.options import InputError
from hf_diversity.data.chat import ASSISTANT, SYSTEM, USER, as_text
from hf_diversity.data.example import Message

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}{{ '\\n\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
_MARK = "\ue000reply\ue001"  # stands for a turn's content, to show what a template puts around it
_OPEN_THINKING = re.compile(r"<think>\s*\Z")


class Chat(NamedTuple):
    prompt: str
    completion: str
    """With whatever the template puts after it."""
    earlier_turns: list[range]
    """The characters of the prompt that are the assistant's."""


def render_chat(tokenizer: Any, messages: Sequence[Message]) -> Chat:
    """A template that refuses a system turn gets its text at the start of the first turn."""
    from jinja2 import TemplateError

    try:
        return _chat(tokenizer, messages)
    except TemplateError as error:
        if messages[0].role == SYSTEM and messages[1].role == USER:
            return render_chat(tokenizer, [Message(USER, as_text(messages[:2])), *messages[2:]])
        roles = ", ".join(message.role for message in messages)
        raise InputError(f"the model's chat template refuses the turns {roles:.100} ({error}); mend the row") from None


def around_a_reply(tokenizer: Any) -> tuple[str, str]:
    """What the template writes between the prompt and the assistant's first word, and after its last."""
    question = Message(USER, "Hello")
    before, _, after = _apply(tokenizer, [question, Message(ASSISTANT, _MARK)]).rpartition(_MARK)
    prompt = _apply(tokenizer, [question], True)
    return before[len(prompt) :] if before.startswith(prompt) else "", after


def _chat(tokenizer: Any, messages: Sequence[Message]) -> Chat:
    prompt, whole = _apply(tokenizer, messages[:-1], True), _apply(tokenizer, messages)
    turns, reply = _earlier_turns(tokenizer, messages[:-1], prompt), messages[-1].content.strip()
    if whole.startswith(prompt) and _squeezed(reply) in _squeezed(whole[len(prompt) :]):
        return Chat(prompt, whole[len(prompt) :], turns)
    before, after = around_a_reply(tokenizer)
    if "</think>" not in reply:  # it would never close a <think> that the prompt opens
        return Chat(_OPEN_THINKING.sub("", prompt), before + reply + after, turns)
    if _OPEN_THINKING.search(prompt):
        reply = reply.removeprefix("<think>").lstrip()
    return Chat(prompt, before * before.isspace() + reply + after, turns)


def _earlier_turns(tokenizer: Any, messages: Sequence[Message], prompt: str) -> list[range]:
    if all(message.role != ASSISTANT for message in messages):
        return []
    marked = [Message(role, _MARK if role == ASSISTANT else content) for role, content in messages]
    first, *between = _apply(tokenizer, marked, True).split(_MARK)
    turns, start = [], len(first)
    for text in between:
        stop = prompt.find(text, start)
        if stop < 0 or not prompt.startswith(first):
            raise InputError("the model's chat template hides where the assistant's turns are; use one turn a row")
        turns.append(range(start, stop))
        start = stop + len(text)
    return turns


def _apply(tokenizer: Any, messages: Sequence[Message], for_generation: bool = False) -> str:
    return tokenizer.apply_chat_template(
        [message._asdict() for message in messages],
        chat_template=None if tokenizer.chat_template else PLAIN_TEMPLATE,
        add_generation_prompt=for_generation,
        tokenize=False,
    )


def _squeezed(text: str) -> str:
    return re.sub(r"\s+", "", text)
