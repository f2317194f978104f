"""Greedy generation for many prompts, each of which stops when it has answered.

`generate` pads a batch to its longest prompt, copies its whole cache at every token, and carries every row until the
last one is done. The fast path keeps each row in a slot of a fixed cache. A finished row leaves at once and the last
row takes its slot, so the rows at work are always the first ones. When enough slots are free, new prompts join, packed
without padding. The longest prompts go first, since they tend to have the longest answers.
"""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteriaList

from hf_diversity.data.collation import split_evenly
from hf_diversity.evaluation.rollout import roll_out
from hf_diversity.kernels.cuda_graphs import Tensors, moved, on_device
from hf_diversity.kernels.packed_attention import KVCache, Packed, can_replay, is_packed
from hf_diversity.models import memory

PLAIN_BATCH_SIZE = 32
TOKENS_BETWEEN_READINGS = {"cpu": 1, "cuda": 8}  # on a GPU, reading a text takes longer than writing a token


@dataclass(eq=False)
class Completion:
    """A prompt, when to stop, and what the model has written so far."""

    prompt: list[int]
    max_new_tokens: int
    end_tokens: Collection[int]
    has_answered: Callable[[list[int]], bool]
    tokens: list[int] = field(default_factory=list)
    stop: Literal["end", "answer", "length"] | None = None

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.tokens)

    def add(self, token: int, read_every: int = 1) -> None:
        """The result is the same however seldom the text is read."""
        if token in self.end_tokens:
            self.stop = "end"
        else:
            self.tokens.append(token)
            self.stop = "length" if len(self.tokens) >= self.max_new_tokens else None
        if (self.stop or len(self.tokens) % read_every == 0) and self.has_answered(self.tokens):
            self.stop = "answer"
            while len(self.tokens) > 1 and self.has_answered(self.tokens[:-1]):
                self.tokens.pop()


@torch.no_grad()
def generate(model: Any, completions: Sequence[Completion], on_finished: Callable[[int], Any] = int) -> None:
    """Write each of `completions` until it stops. `on_finished` is told how many more are done."""
    waiting = sorted(completions, key=lambda each: -len(each.prompt))
    if waiting and is_packed(model):
        return _generate_in_slots(model, deque(waiting), on_finished)
    adapters = getattr(model, "peft_config", {}).values()
    can_pad = not (any(adapter.is_prompt_learning for adapter in adapters) or hasattr(model.config, "factory"))
    for _, group in itertools.groupby(waiting, lambda each: (each.max_new_tokens, can_pad or len(each.prompt))):
        alike = list(group)
        for start in range(0, len(alike), PLAIN_BATCH_SIZE):
            generate_padded(model, batch := alike[start : start + PLAIN_BATCH_SIZE])
            on_finished(len(batch))


def generate_in_step(apply: Callable[..., Any], device: torch.device, each: Sequence[Sequence[Completion]]) -> None:
    """For a stack of models, or one that has nothing but a forward pass. All rows advance together.

    A row is fed its own prompt for as long as that lasts, so none needs left padding.
    """
    ordered = [sorted(own, key=lambda completion: len(completion.prompt)) for own in each]
    for start in range(0, max(map(len, ordered)), size := memory.ENOUGH_SLOTS[device.type]):
        parts = [own[start : start + size] for own in ordered]
        rows = [row for part in parts for row in part]
        shortest, width = (
            min(len(row.prompt) for row in rows),
            max(len(row.prompt) + row.max_new_tokens for row in rows),
        )
        forced = torch.zeros(len(parts), max(map(len, parts)), width, dtype=torch.long)
        for own, part in zip(forced, parts, strict=True):
            for tokens, row in zip(own, part, strict=False):
                tokens[:] = torch.tensor(row.prompt + [-1] * (width - len(row.prompt)))

        write = functools.partial(write_greedily, shortest=shortest, end_token=min(rows[0].end_tokens))
        for own, part in zip(apply(write, forced.to(device))[0].tolist(), parts, strict=True):
            for tokens, row in zip(own, part, strict=False):
                for token in tokens[len(row.prompt) :]:
                    if not row.stop:
                        row.add(token, TOKENS_BETWEEN_READINGS["cuda"])


def write_greedily(model: Any, forced: Tensor, shortest: int, end_token: int) -> tuple[Tensor]:
    """`forced` holds the prompts, and -1 wherever the model is to choose."""
    rest = forced[..., shortest:]
    return (roll_out(model, forced[..., :shortest], rest, True, rest, end_token, keep_logits=False).sequences,)


def generate_padded(model: Any, batch: Sequence[Completion]) -> None:
    """One call of transformers' `generate`. Padding is on the left, where it parts no prompt from its completion."""

    def take_tokens(input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        for completion, token in zip(batch, input_ids[:, -1].tolist(), strict=True):
            if not completion.stop:
                completion.add(token)
        return torch.tensor([bool(completion.stop) for completion in batch], device=input_ids.device)

    width, filler = max(len(each.prompt) for each in batch), min(batch[0].end_tokens)
    inputs = {
        "input_ids": torch.tensor([[filler] * (width - len(each.prompt)) + each.prompt for each in batch]),
        "attention_mask": torch.tensor([[0] * (width - len(each.prompt)) + [1] * len(each.prompt) for each in batch]),
    }
    greedy = GenerationConfig(
        max_new_tokens=batch[0].max_new_tokens, eos_token_id=filler, pad_token_id=filler, use_cache=True
    )
    core = model.get_base_model() if hasattr(model, "get_base_model") else model
    own, core.generation_config = core.generation_config, greedy  # its penalties would fill in what we leave unset
    model.generation_config = greedy
    try:
        model.generate(**moved(inputs, model.device), stopping_criteria=StoppingCriteriaList([take_tokens]))
    finally:
        model.generation_config = core.generation_config = own


def _generate_in_slots(model: Any, waiting: deque[Completion], on_finished: Callable[[int], Any]) -> None:
    capacity = max(len(each.prompt) + each.max_new_tokens for each in waiting)
    kind = model.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype
    slots = Slots(model, min(len(waiting), memory.fit_generation(model, capacity, dtype)), capacity, dtype)
    while waiting or slots.rows:
        if waiting and slots.num_free >= min(len(waiting), max(1, slots.cache.num_slots // 8)):
            slots.admit([waiting.popleft() for _ in range(min(len(waiting), slots.num_free))])
        else:
            slots.step()
        on_finished(slots.drop_finished())


class Slots:
    """The rows that are being written. Row i has slot i of the cache."""

    def __init__(self, model: Any, num_slots: int, capacity: int, dtype: torch.dtype) -> None:
        cache = KVCache(model.config, num_slots, capacity, dtype, model.device)

        def next_tokens(batch: Tensors) -> Tensor:
            return packed_logits(model, batch, cache.for_next_tokens(batch["position_ids"]), 0).argmax(-1)

        self.model, self.cache, self.replays = model, cache, can_replay(model)
        self.next_tokens = on_device(next_tokens, model, self.replays)
        self.rows: list[Completion] = []

    @property
    def num_free(self) -> int:
        return self.cache.num_slots - len(self.rows)

    def admit(self, rows: Sequence[Completion]) -> None:
        """Read the prompts into the first free slots, and write the first token of each."""
        device, lengths = self.model.device, [len(row.prompt) for row in rows]
        for part in split_evenly(lengths, memory.ENOUGH_TOKENS[device.type]):
            batch = end_to_end([row.prompt for row in rows[part]])
            slots = len(self.rows) + torch.repeat_interleave(torch.tensor(lengths[part]))
            inputs = moved(batch | {"slots": slots}, device)
            packed = Packed(inputs["bounds"], max(lengths))
            attend = self.cache.for_prompts(packed, inputs["slots"], inputs["position_ids"])
            logits = packed_logits(self.model, inputs, attend, inputs["bounds"][1:].long() - 1)
            self._add(rows[part], logits.argmax(-1))
            self.rows += rows[part]

    def step(self) -> None:
        """One more token for every row. Recorded steps come in a few sizes, which idle slots fill up."""
        idle = [0] * (min(self.num_free, -len(self.rows) % 64) if self.replays else 0)
        batch = {
            "input_ids": torch.tensor([row.tokens[-1] for row in self.rows] + idle),
            "position_ids": torch.tensor([row.length - 1 for row in self.rows] + idle),
        }
        self._add(self.rows, self.next_tokens(batch))

    def drop_finished(self) -> int:
        finished = [slot for slot, row in enumerate(self.rows) if row.stop]
        for slot in reversed(finished):
            last = self.rows.pop()
            if slot < len(self.rows):
                self.cache.move(len(self.rows), slot, last.length)
                self.rows[slot] = last
        return len(finished)

    def _add(self, rows: Sequence[Completion], tokens: Tensor) -> None:
        read_every = TOKENS_BETWEEN_READINGS[tokens.device.type]
        for row, token in zip(rows, tokens.tolist(), strict=False):
            row.add(token, read_every)


def end_to_end(sequences: Sequence[Sequence[int]]) -> dict[str, Tensor]:
    return {
        "input_ids": torch.tensor(list(itertools.chain.from_iterable(sequences))),
        "position_ids": torch.cat([torch.arange(len(sequence)) for sequence in sequences]),
        "bounds": torch.tensor([0, *itertools.accumulate(map(len, sequences))], dtype=torch.int32),
    }


def packed_logits(model: Any, batch: Tensors, attend: Any, read: Tensor | int) -> Tensor:
    """The logits at the tokens `read`, or with 0 at all."""
    inputs = {name: batch[name][None] for name in ("input_ids", "position_ids")}
    return model(**inputs, attend=attend, logits_to_keep=read, use_cache=False).logits.squeeze(0)
