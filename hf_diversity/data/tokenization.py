"""Examples as tokens, with the places that the loss is on.

A row is the prompt's tokens, the completion's, and one end token. Generation starts from exactly the prompt's tokens,
so no token may straddle the border. Spaces that end a prompt move into the completion, where tokenizers expect them:
`Answer: ` and `12` become `Answer`, `:` and ` 12`.
"""

import bisect
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hf_diversity.core.options import InputError
from hf_diversity.data.chat_templates import Chat, around_a_reply, render_chat
from hf_diversity.data.example import Example

IGNORED = -100
END_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<end_of_turn>")
"""Texts that end a completion for any model, since data is often templated for another one."""
BATCH_SIZE = 2_000  # a tokenizer's output takes far more memory than its ids


class Row(NamedTuple):
    tokens: list[int]
    prompt_length: int
    """Generation starts after this many tokens. All the later ones are trained on."""
    earlier_turns: tuple[range, ...] = ()
    """The places within the prompt that are trained on too: the assistant's earlier turns."""

    @property
    def prompt(self) -> list[int]:
        return self.tokens[: self.prompt_length]

    @property
    def labels(self) -> list[int]:
        """The tokens, with IGNORED wherever there is no loss."""
        labels = [IGNORED] * self.prompt_length + self.tokens[self.prompt_length :]
        for turn in self.earlier_turns:
            labels[turn.start : turn.stop] = self.tokens[turn.start : turn.stop]
        return labels


def tokenize(tokenizer: Any, examples: Sequence[Example]) -> list[Row]:
    encoder, rows = _Encoder(tokenizer), dict[int, Row]()
    chats = [index for index, example in enumerate(examples) if example.messages]
    plain = [index for index, example in enumerate(examples) if not example.messages]
    for indices, is_bare in ((plain, False), (chats, bool(tokenizer.chat_template))):
        for start in range(0, len(indices), BATCH_SIZE):
            batch = indices[start : start + BATCH_SIZE]
            texts = [_texts(tokenizer, examples[index], index) for index in batch]
            rows.update(zip(batch, encoder.rows(texts, is_bare), strict=True))
    return [rows[index] for index in range(len(examples))]


def end_token_ids(tokenizer: Any) -> set[int]:
    """The tokens at which a completion ends: the tokenizer's end token, and the end of a turn."""
    return {index for index in _end_tokens(tokenizer).values() if index is not None}


def without_end_token(tokenizer: Any, text: str) -> str:
    """The text before its first end token, which is where a model's own completion would stop."""
    return _any_of(_end_tokens(tokenizer)).split(text, maxsplit=1)[0]


def _texts(tokenizer: Any, example: Example, index: int) -> Chat:
    if not example.messages:
        return Chat(example.prompt, example.completion, [])
    try:
        return render_chat(tokenizer, example.messages)
    except InputError as error:
        raise InputError(f"row {index}: {error}") from None


def _end_tokens(tokenizer: Any) -> dict[str, int | None]:
    """Each text that ends a completion, with its id if it is one of this tokenizer's tokens."""
    return _find_end_tokens(tokenizer, tokenizer.eos_token, str(tokenizer.chat_template))


@functools.lru_cache(maxsize=4)
def _find_end_tokens(tokenizer: Any, *settings: str) -> dict[str, int | None]:
    added, after = tokenizer.get_added_vocab(), around_a_reply(tokenizer)[1]
    written = sorted((text for text in added if text.strip() and text in after), key=after.index)
    ends = {text: added.get(text) for text in (*END_TOKENS, *written[:1])}
    return ends | {tokenizer.eos_token: tokenizer.eos_token_id}


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)))


class _Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.ends = tokenizer, _end_tokens(tokenizer)
        self.end_text, self.end_ids = _any_of(self.ends), end_token_ids(tokenizer)

    def rows(self, chats: Sequence[Chat], is_bare: bool) -> Iterator[Row]:
        """Text from a tokenizer's own template `is_bare`: it has its special tokens already."""
        tokenizer, end = self.tokenizer, self.tokenizer.eos_token_id
        heads = [chat.prompt.rstrip(" ") for chat in chats]
        texts = [chat.prompt + self._up_to_end(chat.completion) for chat in chats]
        settings = {"add_special_tokens": not is_bare, "verbose": False}
        offsets = {"return_offsets_mapping": True} if any(chat.earlier_turns for chat in chats) else {}
        prompts, wholes = tokenizer(heads, **settings, **offsets), tokenizer(texts, **settings)["input_ids"]
        for index, (chat, head, text, whole) in enumerate(zip(chats, heads, texts, wholes, strict=True)):
            prompt = prompts["input_ids"][index]
            if prompt[-1:] == [end] and not head.endswith(tokenizer.eos_token):  # some tokenizers close every text
                prompt = prompt[:-1]
            completion = whole[len(prompt) :]
            if whole[: len(prompt)] != prompt:
                completion = tokenizer(text[len(head) :], add_special_tokens=False, verbose=False)["input_ids"]
            stop = next((place + 1 for place, token in enumerate(completion) if token in self.end_ids), None)
            completion = completion[:stop] if stop else [*completion, end]
            extra = int(prompt[:2] == [tokenizer.bos_token_id] * 2)  # the text has a start token of its own
            prompt = prompt[extra:] or [end]
            turns = self._turns(chat, prompt, prompts["offset_mapping"][index][extra:]) if chat.earlier_turns else ()
            yield Row(prompt + completion, len(prompt), turns)

    def _up_to_end(self, completion: str) -> str:
        """Another model's end token is only text to this one, so it goes too."""
        if not (end := self.end_text.search(completion)):
            return completion
        return completion[: end.start() if self.ends[end[0]] is None else end.end()]

    def _turns(self, chat: Chat, prompt: list[int], offsets: list[tuple[int, int]]) -> tuple[range, ...]:
        """Each earlier turn's tokens, with the end token that follows it."""
        ends, turns = [end for _, end in offsets[: len(prompt)]], []
        for turn in chat.earlier_turns:
            closing = self.end_text.search(chat.prompt, turn.stop)
            is_closed = closing and not chat.prompt[turn.stop : closing.start()].strip()
            last = closing.end() if closing and is_closed else turn.stop
            turns.append(range(bisect.bisect_right(ends, turn.start), bisect.bisect_right(ends, last)))
        return tuple(turns)
