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


def end_of_turn(tokenizer: Any) -> str:
    """What the template writes after the assistant's last words."""
    return _apply(tokenizer, [Message(USER, "Hello"), Message(ASSISTANT, _MARK)]).rpartition(_MARK)[2]


def _chat(tokenizer: Any, messages: Sequence[Message]) -> Chat:
    prompt, whole = _apply(tokenizer, messages[:-1], True), _apply(tokenizer, messages)
    reply, completion = messages[-1].content.strip(), whole[len(prompt) :]
    if not (whole.startswith(prompt) and _squeezed(reply) in _squeezed(completion)):
        if "</think>" not in reply and reply in whole:  # generation would open a <think> that this reply never closes
            prompt, completion = whole[: whole.rindex(reply)], whole[whole.rindex(reply) :]
        else:
            is_open = prompt.rstrip().endswith("<think>")
            completion = (reply.removeprefix("<think>").lstrip() if is_open else reply) + end_of_turn(tokenizer)
    return Chat(prompt, completion, _earlier_turns(tokenizer, messages[:-1], prompt))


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
