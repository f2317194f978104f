"""Problems as tokens, and the order in which they are trained on.

A row is the prompt's tokens, the completion's, and the end token. Generation starts from exactly the prompt's tokens,
so no token may straddle the border. Spaces that end a prompt move into the completion, where tokenizers expect them:
`Answer: ` and `12` become `Answer`, `:` and ` 12`.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hf_diversity.core.seeds import stream
from hf_diversity.training.finetuning.problems import Problem


class Row(NamedTuple):
    tokens: list[int]
    prompt_length: int

    @property
    def prompt(self) -> list[int]:
        return self.tokens[: self.prompt_length]

    @property
    def labels(self) -> list[int]:
        """The tokens that the loss is on."""
        return self.tokens[self.prompt_length :]


def tokenize(tokenizer: Any, problems: Sequence[Problem]) -> list[Row]:
    end = tokenizer.eos_token_id
    texts = [problem.prompt + problem.completion for problem in problems]
    heads = [problem.prompt.rstrip(" ") for problem in problems]
    prompts, wholes = (tokenizer(each, verbose=False)["input_ids"] for each in (heads, texts))
    rows = []
    for head, text, prompt, whole in zip(heads, texts, prompts, wholes, strict=True):
        if prompt[-1:] == [end] and not head.endswith(tokenizer.eos_token):  # some tokenizers close every text
            prompt = prompt[:-1]
        completion = whole[len(prompt) :]
        if whole[: len(prompt)] != prompt:
            completion = tokenizer(text[len(head) :], add_special_tokens=False, verbose=False)["input_ids"]
        prompt = prompt or [end]
        rows.append(Row(prompt + completion + [end] * (completion[-1:] != [end]), len(prompt)))
    return rows


def rows_of_step(rows: Sequence[Row], step: int, batch_size: int, seed: int) -> list[Row]:
    """Epoch follows epoch, each in its own order. A step's rows follow from its number, so resuming needs no state."""
    places = (divmod(place, len(rows)) for place in range(step * batch_size, (step + 1) * batch_size))
    return [rows[_order(len(rows), epoch, seed)[index]] for epoch, index in places]


@functools.lru_cache(maxsize=2)
def _order(num_rows: int, epoch: int, seed: int) -> np.ndarray:
    return stream(seed, "fine-tuning order", epoch).permutation(num_rows)
