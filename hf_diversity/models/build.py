"""A model with random weights, of any architecture, and whether it can be trained in a stack."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, GenerationConfig

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream_key
from hf_diversity.models import trials
from hf_diversity.models.configs import new_config
from hf_diversity.models.custom import from_factory
from hf_diversity.models.options import FACTORY, MAX_WEIGHTS, ModelOptions
from hf_diversity.models.parts import inherit_and_freeze

KNOWN_TO_STACK = ("gpt2", "relative_gpt2", "bert", "llama")  # the tests try these, which spares each run the trial


def new_model(
    options: ModelOptions, seed: int, vocab_size: int, max_length: int, num_labels: int | None = None, **token_ids: int
) -> Any:
    """A run's model before its first step: a transformers causal LM or, given `num_labels`, a classifier."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(stream_key(seed, "weights"))
            if FACTORY.fullmatch(options.model_type) and not num_labels:
                model = from_factory(options, vocab_size, max_length, token_ids)
            else:
                model = _from_config(new_config(options, vocab_size, max_length, num_labels, token_ids), options)
            if not num_labels:
                trials.check_causal_lm(model, vocab_size, max_length)
    except InputError:
        raise
    except Exception as error:  # each family, and a user's code, fails in its own way
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(
            f"model_type={options.model_type} does not run with these sizes ({cause:.300}); "
            "change them, set its other fields in config_overrides, or choose another type"
        ) from error
    if not num_labels:  # otherwise `generate` would sample from the 50 likeliest tokens, fewer than there are facts
        model.generation_config = GenerationConfig(do_sample=True, top_k=0, max_length=max_length, **token_ids)
    inherit_and_freeze(model, options)
    return model.train()


def can_stack(model: Any) -> bool:
    """Whether models like this one train and generate under `torch.vmap`, in a step that a CUDA graph can record."""
    rope_type = (getattr(model.config, "rope_parameters", None) or {}).get("rope_type", "default")
    is_stock = type(model).__module__.startswith(("transformers.", "hf_diversity.")) and rope_type == "default"
    return (is_stock and model.config.model_type in KNOWN_TO_STACK) or trials.stacks(model)


def _from_config(config: Any, options: ModelOptions) -> Any:
    auto_class = AutoModelForSequenceClassification if config.model_type == "bert" else AutoModelForCausalLM
    if options.model_type not in ("gpt2", "bert") or options.overrides:  # the options know the size of those
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            size = auto_class.from_config(config).num_parameters()
        if size > MAX_WEIGHTS:
            raise InputError(
                f"this {config.model_type} has {size:,} weights, and the limit for a model from scratch is "
                f"{MAX_WEIGHTS:,}; lower its sizes, in config_overrides if no option reaches them"
            )
    model = auto_class.from_config(config)
    model._weight_conversions = []  # weights are saved under their own names, by which a run resumes and inherits
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.padding_idx = None  # the padding token may also be the end token, whose embedding must learn
    return model
