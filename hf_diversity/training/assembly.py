"""From configs to a learner: each run's tokens, its model, and the path by which it is trained."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import set_peft_model_state_dict
from safetensors.torch import load_file

from hf_diversity.core.options import InputError
from hf_diversity.models import fused_lora, memory, pretrained
from hf_diversity.models.build import new_model
from hf_diversity.models.options import ModelOptions
from hf_diversity.models.precision import has_bfloat16, keep_logits_in_float32
from hf_diversity.models.pretrained import Source
from hf_diversity.models.pretrained_options import PretrainedOptions
from hf_diversity.tasks.tokens import Pretrained, Results, Tokens
from hf_diversity.training.config import RunConfig
from hf_diversity.training.learner import Learner
from hf_diversity.training.options import Launch
from hf_diversity.training.predictor import SinglePredictor
from hf_diversity.training.single_learner import SingleLearner
from hf_diversity.training.stack_learner import StackLearner

NO_LIMIT = 2**30
_checked: dict[object, Any] = {}  # the last model that `check` built; a grid has many of one kind in a row
_unused: dict[RunConfig, Tokens] = {}  # the last tokens that it made, since a large table is slow to tokenise


class Placement(NamedTuple):
    """Where and how the models are trained."""

    device: torch.device
    rank: int = 0
    size: int = 1
    is_stock: bool = False
    """A stock `Trainer` takes the steps."""
    is_sharded: bool = False
    may_pack: bool = True
    reuses_base: bool = False
    """A pretrained model stays loaded, and unchanged, for the next run."""


def compute_dtype(launch: Launch, device: torch.device) -> torch.dtype:
    if getattr(launch, "fp16", False):
        return torch.float16
    is_low = launch.fast and has_bfloat16(device) if launch.bf16 is None else launch.bf16
    return torch.bfloat16 if is_low else torch.float32


@functools.lru_cache(maxsize=2)
def describe(source: Source) -> Pretrained:
    config, tokenizer, end_tokens = pretrained.load_description(source)
    context = getattr(config.get_text_config(), "max_position_embeddings", None) or NO_LIMIT
    return Pretrained(tokenizer, context, end_tokens)


def tokens_of(config: RunConfig, launch: Launch) -> Tokens:
    """This refuses a missing model, impossible data or too long a row, without loading any weights."""
    if isinstance(config.model, ModelOptions):
        return config.task.tokens(None, is_encoder=config.model.model_type == "bert")
    if (source := _source(config.model, launch)).is_adapter:
        raise InputError(
            f"model_name_or_path={source.name!r} is an adapter; give its base, {source.base.name!r}, "
            "or a model that PEFT's merge_and_unload has made of the two"
        )
    return config.task.tokens(describe(source))


def scratch_model(config: RunConfig, tokens: Tokens, checkpoint: Path | None = None) -> Any:
    assert isinstance(config.model, ModelOptions)
    start = {"init_from": checkpoint, "init_parts": "all"} if checkpoint else {"init_from": config.start_from}
    sizes = tokens.vocab_size, tokens.context, tokens.num_labels
    return new_model(config.model.model_copy(update=start), config.training.seed, *sizes, **tokens.token_ids)


def check(config: RunConfig, launch: Launch) -> tuple[Tokens, Any]:
    """Refuse, before any training, what the config could not see. Also returns a model, if it is from scratch."""
    _unused.clear()
    tokens = _unused[config] = tokens_of(config, launch)
    if not isinstance(config.model, ModelOptions):
        return tokens, None
    kind = config.model, config.start_from, tokens.shape
    if kind not in _checked or config.start_from:
        _checked.clear()
        _checked[kind] = scratch_model(config, tokens)
    return tokens, _checked[kind]


def new_learner(
    configs: Sequence[RunConfig], checkpoints: Sequence[Path | None], launch: Launch, placement: Placement
) -> Learner:
    """With the weights of each run's checkpoint, if it has one."""
    tokens = [_unused.pop(config) if config in _unused else tokens_of(config, launch) for config in configs]
    device = placement.device
    if not configs[0].is_pretrained and not placement.is_stock:
        return StackLearner(configs, tokens, list(map(scratch_model, configs, tokens, checkpoints)), device, launch)

    (config,), (own,), (checkpoint,) = configs, tokens, checkpoints
    dtype, max_tokens = compute_dtype(launch, device), NO_LIMIT
    untuned: dict[object, Results] = {}
    if isinstance(config.model, PretrainedOptions):
        model, untuned = _tunable(config.model, config.training.seed, checkpoint, launch, placement)
        can_pack = placement.may_pack and not config.model.lora_dropout
        if launch.fast and can_pack and fused_lora.has_fast_form(model, own.longest):
            fused_lora.make_fast(model)
        num_shards = placement.size if placement.is_sharded else 1
        max_tokens = memory.fit_training(model, own.longest_trained, device, dtype, num_shards)
    else:
        model = scratch_model(config, own, checkpoint)
    if not placement.is_sharded and not getattr(model, "is_quantized", False):
        model.to(device)
    keep_logits_in_float32(model, dtype, is_whole=not placement.is_sharded)
    predictor = SinglePredictor(model, own, device, dtype, placement.rank, placement.size)
    predictor.disable_tqdm = launch.disable_tqdm
    return SingleLearner(config, predictor, max_tokens, untuned)


class _Base(NamedTuple):
    """A pretrained model that many runs start from, and its own results by the precision and path that gave them."""

    model: Any
    results: defaultdict[object, dict[object, Results]]


def _load_base(source: Source, dtype: torch.dtype, device: torch.device, in_4bit: bool) -> _Base:
    return _Base(pretrained.load_model(source, dtype, device, in_4bit), defaultdict(dict))


_shared_base = functools.lru_cache(maxsize=1)(_load_base)


def _tunable(
    options: PretrainedOptions, seed: int, checkpoint: Path | None, launch: Launch, placement: Placement
) -> tuple[Any, dict[object, Results]]:
    source, reuses, dtype = _source(options, launch), placement.reuses_base, compute_dtype(launch, placement.device)
    if checkpoint and not options.use_peft:
        source, reuses = Source.of(checkpoint, trust_remote_code=launch.trust_remote_code), False
    is_placed = options.load_in_4bit or (options.use_peft and not placement.is_sharded)
    device = placement.device if is_placed else torch.device("cpu")
    held = dtype if options.use_peft else torch.float32
    base = (_shared_base if reuses else _load_base)(source, held, device, options.load_in_4bit)
    untuned = base.results[dtype, launch.fast]
    model = pretrained.copy_of(base.model, share_weights=options.use_peft) if reuses else base.model
    if not options.use_peft:
        return model.requires_grad_(True), untuned
    model = pretrained.with_adapter(model, options, seed)
    if checkpoint:
        set_peft_model_state_dict(model, load_file(checkpoint / "adapter_model.safetensors"))
    return model, untuned


def _source(options: PretrainedOptions, launch: Launch) -> Source:
    return Source.of(options.model_name_or_path, options.model_revision, launch.trust_remote_code)
