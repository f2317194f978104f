"""What a model can do is found by trying it on a few tokens."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hf_diversity.core.options import InputError
from hf_diversity.kernels.patching import Vmapped, plain_sdpa

CACHE_FIELDS = ("cache", "past_key_values", "cache_params")  # by model family and transformers version
NUM_TOKENS = 5


def cache_of(output: Any) -> dict[str, Any]:
    """The argument that hands a model's cache back to it; none if it keeps no cache."""
    return next(({field: output[field]} for field in CACHE_FIELDS if field in output), {})


@torch.no_grad()
def check_causal_lm(model: Any, vocab_size: int, max_length: int) -> None:
    """A model that sees the next token would reach a loss of 0 and learn nothing."""
    ordinary = torch.tensor(
        [token for token in range(vocab_size)[:9] if token != getattr(model.config, "pad_token_id", None)]
    )
    places = torch.arange(min(NUM_TOKENS, max_length)).repeat(2, 1)
    places[1, -1] += 1
    tokens = ordinary[places % len(ordinary)]  # transformers would warn of padding
    logits = model.eval()(input_ids=tokens, use_cache=False).logits
    name = getattr(model.config, "factory", model.config.model_type)
    if not isinstance(logits, Tensor) or logits.shape != (*tokens.shape, vocab_size):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"model_type={name} gives {found} for tokens of shape {tuple(tokens.shape)}; "
            f"it must give logits of shape {(*tokens.shape, vocab_size)}"
        )
    if (logits[0, :-1] - logits[1, :-1]).abs().max() > 1e-4 * logits.abs().max():
        raise InputError(f"model_type={name} is not causal: its logits change with a later token; mask the future")
    if (_last_by_cache(model, tokens)[0] - logits[:, -1]).abs().max() > 1e-3 * logits.abs().max():
        raise InputError(f"model_type={name} gives other logits in generation than in one pass; choose another type")


def stacks(model: Any) -> bool:
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]), torch.enable_grad():
            warnings.filterwarnings("error", "There is a performance drop")  # vmap would run an operation as a loop
            _try_stack(model, torch.device("cpu"))
            _try_stack(model, torch.device("meta"))
    except Exception:  # whatever it was, the model still trains alone
        return False
    return True


def _try_stack(model: Any, device: torch.device) -> None:
    """Meta tensors have no values, so a step that reads one on the host fails there, as recording it would."""
    own = copy.deepcopy(model).to(device)
    weights = {name: torch.stack([weight.detach()] * 2).requires_grad_() for name, weight in own.named_parameters()}
    stack, tokens = Vmapped(own, weights, device), torch.ones(2, 3, NUM_TOKENS - 1, dtype=torch.long, device=device)
    versions = [buffer._version for buffer in stack.twin.buffers()]
    with plain_sdpa(), _NoCopiesFromHost():
        logits = stack.logits({"input_ids": tokens}, torch.ones(2, dtype=torch.int32, device=device))
        logits.sum().backward()
    if versions != [buffer._version for buffer in stack.twin.buffers()]:
        raise RuntimeError("the runs would share a buffer that training changes")
    if device.type == "cpu":
        with torch.no_grad():
            stack.apply(_last_by_cache, tokens)


def _last_by_cache(model: Any, tokens: Tensor) -> tuple[Tensor]:
    cache = cache_of(model(input_ids=tokens[:, :-1], use_cache=True))
    return (model(input_ids=tokens[:, -1:] if cache else tokens, use_cache=True, **cache).logits[:, -1],)


class _NoCopiesFromHost(TorchFunctionMode):
    """A CUDA graph can record no copy from ordinary memory, and no tensor that is made on the host."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [*args, *(kwargs or {}).values()]
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.is_meta:
            from_values = function in (torch.tensor, torch.as_tensor, Tensor.new_tensor)
            by_list = function is Tensor.__getitem__ and any(isinstance(each, list) for each in _flat(args[1]))
            on_host = any(isinstance(each, Tensor) and each.is_cpu for part in given for each in _flat(part))
            if from_values or by_list or on_host:
                raise RuntimeError(f"{function} copies from the host")
        return result


def _flat(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
