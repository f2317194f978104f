"""Complete prompts with a causal language model, token by token.

Sampling inverts the model's distribution at a given uniform number, so a completion is a function of the model, the
prompt and its noise: it does not depend on the batch, the device's generator or the other runs of a stack.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.models.trials import cache_of
from hf_diversity.ssdm.inputs import Columns


class Completions(NamedTuple):
    sequences: Int[Tensor, "*row position"]
    """The prompts, followed by the model's tokens."""
    logits: Float[Tensor, "*row step vocab"]
    """The output that chose each of those tokens. There are no steps in it without `keep_logits`."""


def roll_out(
    model: Callable[..., Any],
    prompts: Int[Tensor, "*row prompt"],
    noise: Float[Tensor, "*row step"],
    greedy: bool,
    forced: Int[Tensor, "*row step"] | None = None,
    end_token: int | None = None,
    keep_logits: bool = True,
) -> Completions:
    """One new token for each step of `noise`. A model that returns no cache is shown the whole sequence each time.

    Where `forced` is not negative it stands in for the model's choice, which lets prompts differ in length. A row that
    has chosen `end_token` repeats it from there on, with logits of 0. Outside `torch.vmap` such rows cost no more time.
    """
    cache: dict[str, Any] = {}
    sequences, steps, ended = prompts, [], torch.zeros_like(prompts[..., 0], dtype=torch.bool)
    can_stop = end_token is not None and torch.func.debug_unwrap(prompts) is prompts
    live = None  # the rows that the model still reads, once that is not all of them
    for step, uniform in enumerate(noise.unbind(-1)):
        shown = sequences[..., -1:] if cache else sequences
        output = model(input_ids=shown if live is None else shown[live], use_cache=True, **cache)
        cache, logits = cache_of(output), output["logits"][..., -1, :].float()
        if live is not None:
            logits = logits.new_zeros(len(ended), logits.shape[-1]).index_copy_(0, live, logits)
        token = _choose(logits, uniform, greedy)
        is_free: Any = True if forced is None else forced[..., step] < 0
        if forced is not None:
            token = torch.where(is_free, token, forced[..., step])
        if keep_logits:
            steps.append(logits if end_token is None else logits.masked_fill(ended[..., None], 0))
        if end_token is not None:
            token = token.masked_fill(ended, end_token)
            ended = ended | (token == end_token) & is_free
        sequences = torch.cat([sequences, token[..., None]], -1)
        if can_stop and ended.all():
            break
        if can_stop and ended.ndim == 1:
            live = _without_ended(live, ended, cache)
    missing = prompts.shape[-1] + noise.shape[-1] - sequences.shape[-1]
    kept = torch.stack(steps + [torch.zeros_like(logits)] * missing, -2) if steps else logits[..., None, :][..., :0, :]
    return Completions(torch.nn.functional.pad(sequences, (0, missing), value=end_token), kept)


def _choose(logits: Float[Tensor, "*row vocab"], uniform: Float[Tensor, "*row"], greedy: bool) -> Int[Tensor, "*row"]:
    if greedy:
        return logits.argmax(-1)
    cumulative = logits.softmax(-1).cumsum(-1)
    return (cumulative[..., :-1] <= uniform[..., None] * cumulative[..., -1:]).sum(-1)


def _without_ended(live: Tensor | None, ended: Bool[Tensor, " row"], cache: dict[str, Any]) -> Tensor | None:
    """Drop the rows that have ended, from the cache too, when they are a quarter of those left."""
    rows = torch.arange(len(ended), device=ended.device) if live is None else live
    kept = (~ended[rows]).nonzero()[:, 0]
    if len(kept) > 0.75 * len(rows) or not all(hasattr(each, "reorder_cache") for each in cache.values()):
        return live
    for each in cache.values():
        each.reorder_cache(kept)
    return rows[kept]


def sampling_noise(seed: int, num_rows: int, num_steps: int) -> Float[Tensor, "row step"]:
    return torch.from_numpy(stream(seed, "roll-out").random((num_rows, num_steps), dtype="float32"))


def check_fits(model: Any, vocab_size: int, length: int) -> None:
    config = model.config.get_text_config()
    for field, needed in (("vocab_size", vocab_size), ("max_position_embeddings", length - 1)):
        if 0 < (has := getattr(config, field, None) or needed) < needed:
            raise InputError(f"the model's {field} is {has}, but these rows need {needed}; use rows of its own world")


@torch.no_grad()
def complete(model: Any, rows: Any, *, greedy: bool = False, seed: int = 0, batch_size: int = 256) -> Completions:
    """Let any transformers causal LM write the second half of each SSDM row.

    It samples at temperature 1 from the whole vocabulary, unless `greedy`; the model's generation config plays no part.
    Pass the result's `sequences` to a metric as `predictions`, and its `logits` as `logits`.
    """
    columns = Columns(rows)
    num_rows, length = columns["input_ids"].shape
    vocab_size = int(columns["num_generic"][0] + 2 * columns["num_facts"][0])
    check_fits(model, vocab_size, length)

    forward = model
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        forward = functools.partial(model, logits_to_keep=1)
    prompts, noise = columns["input_ids"][:, : length // 2], sampling_noise(seed, num_rows, length // 2)
    was_training, batches = model.training, []
    try:
        model.eval()
        for batch in zip(prompts.split(batch_size), noise.split(batch_size), strict=True):
            completions = roll_out(forward, batch[0].to(model.device), batch[1].to(model.device), greedy)
            batches.append([part.cpu() for part in completions])
    finally:
        model.train(was_training)
    sequences, logits = map(torch.cat, zip(*batches, strict=True))
    if num_undefined := int(logits.isnan().flatten(1).any(1).sum()):
        raise InputError(
            f"the model gives NaN for {num_undefined} of {num_rows} rows, so they have no completion; "
            "it has diverged, or it is an oracle whose prior rules those prompts out"
        )
    return Completions(sequences, logits)
