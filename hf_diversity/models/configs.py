"""A transformers config of any family, sized by the options, without the defaults that would change an experiment."""

import dataclasses
import re
from typing import Any

from transformers import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from hf_diversity.core.options import InputError, unknown
from hf_diversity.models.fields import OPTION_FIELDS, read_config_file, spelled_as
from hf_diversity.models.options import ModelOptions

VOCAB_FIELDS = ("vocab_size", "vocab_size_per_layer_input")
LENGTH_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
DROPOUT_FIELD = re.compile(r"(?!summary|classifier).*(dropout|dropout_prob|dropout_rate|pdrop)")
NOT_FROM_FILES = ("model_type", "architectures", "auto_map", "dtype", "torch_dtype", "quantization_config")
NUM_EXPERTS, EXPERTS_PER_TOKEN, STATE_SIZE = 4, 2, 16


def new_config(
    options: ModelOptions, vocab_size: int, max_length: int, num_labels: int | None, token_ids: dict[str, int]
) -> Any:
    """Each of these wins over the one before: the options, a config file, `config_overrides`, and the task."""
    in_file = read_config_file(options.config_file) if options.config_file else {}
    model_type = in_file.get("model_type", options.model_type)
    config_class = _config_class(model_type, options.positions, num_labels)
    defaults, aliases = config_class().to_dict(), config_class.attribute_map
    known = {field.name: str(field.type) for field in dataclasses.fields(config_class)}
    if "text_config" in known:
        hint = f"use {model_type}_text" if f"{model_type}_text" in CONFIG_MAPPING else "choose one for text alone"
        raise InputError(f"model_type={model_type} is made of several models; {hint}")

    sized = {name: value for name, value in _sizes(options, model_type, defaults).items() if name in known}
    overrides = spelled_as(options.overrides, [*known, *aliases], f"{model_type} config field")
    of_task = {name: None if "None" in kind else 0 for name, kind in known.items() if name.endswith("_token_id")}
    of_task |= token_ids | {name: vocab_size for name in VOCAB_FIELDS if name in known}
    of_task |= {name: max_length for name in LENGTH_FIELDS if name in known}
    overrides = {aliases.get(name, name): value for name, value in overrides.items()}
    for name in overrides.keys() & of_task.keys():
        raise InputError(f"config_overrides sets {name}, which follows from the task; leave it out")
    for name, value in overrides.items():  # one entry of a nested field leaves the others as they are
        if isinstance(value, dict) and isinstance(base := in_file.get(name, defaults.get(name)), dict):
            overrides[name] = base | value
    in_file = {aliases.get(name, name): value for name, value in in_file.items() if name not in NOT_FROM_FILES}
    labels = {"num_labels": num_labels, "pad_token_id": None} if num_labels else {}
    return config_class(**sized | in_file | overrides | of_task | labels)


def _config_class(model_type: str, positions: str, num_labels: int | None) -> Any:
    if model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise unknown("model_type", model_type, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    if num_labels and model_type != "bert":
        raise InputError(f"model_type={model_type} writes text, and this task needs a classifier; use bert")
    if model_type == "bert" and not num_labels:
        raise InputError("model_type=bert is a classifier, and this task needs a causal LM; use gpt2, llama or another")
    if positions == "relative":
        from hf_diversity.models.relative import RelativeGPT2Config

        return RelativeGPT2Config
    return CONFIG_MAPPING[model_type]


def _sizes(options: ModelOptions, model_type: str, defaults: dict[str, Any]) -> dict[str, Any]:
    """Values under every name that a family may have for them."""
    width, heads = options.hidden_size, options.num_heads
    head_dim = width // heads
    groups: dict[str, Any] = {" ".join(names): getattr(options, option) for option, names in OPTION_FIELDS.items()}
    groups |= {
        "word_embed_proj_dim embedding_size attention_hidden_size lru_width": width,
        "num_key_value_heads num_kv_heads linear_num_key_heads linear_num_value_heads mamba_n_heads": heads,
        "head_dim query_pre_attn_scalar kv_channels rotary_dim linear_key_head_dim linear_value_head_dim": head_dim,
        "v_head_dim qk_nope_head_dim qk_rope_head_dim": head_dim,
        "kv_lora_rank q_lora_rank": width // 2,
        "intermediate_size ffn_dim decoder_ffn_dim ffn_hidden_size dff": options.intermediate_size,
        "moe_intermediate_size shared_intermediate_size shared_expert_intermediate_size": options.intermediate_size,
        "n_inner": None if options.mlp_ratio == 4 else options.intermediate_size,
        "num_experts num_local_experts n_routed_experts": NUM_EXPERTS,
        "num_experts_per_tok": EXPERTS_PER_TOKEN,
        "n_group topk_group n_groups mamba_n_groups type_vocab_size": 1,
        "state_size mamba_d_state chunk_size mamba_chunk_size": STATE_SIZE,
        "layerdrop decoder_layerdrop": 0.0,
        "attention_types": [[["global"], options.num_layers]],
        "tie_word_embeddings": options.tie_word_embeddings,
        "is_decoder": model_type != "bert",
    }
    sizes = {name: value for names, value in groups.items() for name in names.split()}
    sizes |= {name: options.dropout for name in defaults if DROPOUT_FIELD.fullmatch(name)}
    if model_type == "mamba2":  # its heads share a stream that is `expand` times as wide
        sizes["head_dim"] = options.overrides.get("expand", defaults["expand"]) * head_dim
    if model_type == "gpt2":  # which is causal without that field
        del sizes["is_decoder"]
    return sizes
