"""The model that the authors of *Stats or Facts* train: GPT-2 with relative positions in place of absolute ones.

A token does not know where it stands, only how far back each other token is. Every layer has two learned tables with
a row per distance, which its heads share (Shaw et al., 2018). For a query at position i and a key at j <= i,

    score[i, j] = query[i] · key[j] / √head_dim  +  query[i] · relative_keys[i - j]
    output[i]   = Σ_j softmax(score[i])[j] (value[j] + relative_values[i - j])

Only the output head has a bias, and it is not tied to the embeddings. The forward pass around the attention, the
modules' names and the weights' layout are GPT-2's own. Importing this module registers the model with the auto classes.
"""

from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel, GPT2Model, GPT2PreTrainedModel
from transformers import initialization as init
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention, GPT2Block
from transformers.pytorch_utils import Conv1D

from hf_diversity.core.options import InputError
from hf_diversity.models.installed import Installed, write_shim


class RelativeGPT2Config(Installed, GPT2Config):
    """GPT-2's fields. `n_positions` is the number of rows in a table; greater distances share the last row."""

    model_type = "relative_gpt2"
    tie_word_embeddings: bool = False

    def save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> None:
        write_shim(self, RelativeGPT2LMHeadModel, Path(save_directory, "modeling_relative_gpt2.py"))
        super().save_pretrained(save_directory, *args, **kwargs)


class Projection(Conv1D):
    """GPT-2's linear layer without its bias."""

    def __init__(self, like: Conv1D) -> None:
        super().__init__(like.nf, like.nx)
        self.bias = None

    def forward(self, inputs: Float[Tensor, "*token input"]) -> Float[Tensor, "*token output"]:
        return inputs @ self.weight


class RelativeAttention(GPT2Attention):
    def __init__(self, config: RelativeGPT2Config, layer_idx: int) -> None:
        super().__init__(config, layer_idx=layer_idx)
        self.relative_keys = nn.Parameter(torch.empty(config.n_positions, self.head_dim))
        self.relative_values = nn.Parameter(torch.empty(config.n_positions, self.head_dim))

    def forward(
        self,
        hidden_states: Float[Tensor, "batch query width"],
        attention_mask: Float[Tensor, "#batch 1 #query #key"] | None = None,
        **kwargs: Any,
    ) -> tuple[Float[Tensor, "batch query width"], Float[Tensor, "batch head query key"]]:
        heads = self.c_attn(hidden_states).unflatten(-1, (3, self.num_heads, self.head_dim))
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind()
        positions = torch.arange(query.shape[2], device=query.device)
        if (cache := kwargs.get("cache", kwargs.get("past_key_values"))) is not None:  # its name depends on the version
            positions = positions + cache.get_seq_length(self.layer_idx)
            key, value = cache.update(key, value, self.layer_idx)
        mixed, weights = self.attend(query, key, value, positions, attention_mask)
        return self.resid_dropout(self.c_proj(mixed.transpose(1, 2).flatten(2))), weights

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, positions: Tensor, mask: Tensor | None
    ) -> tuple[Float[Tensor, "batch head query dim"], Float[Tensor, "batch head query key"]]:
        # All sequences share their distances, so the tables are looked up once, whatever the batch's size.
        distances = positions[:, None] - torch.arange(key.shape[2], device=key.device)
        table_rows = distances.clamp(0, len(self.relative_keys) - 1)
        relative_keys = nn.functional.embedding(table_rows, self.relative_keys)
        relative_values = nn.functional.embedding(table_rows, self.relative_values)

        scores = (query * self.scaling) @ key.mT + torch.einsum("bhqd,qkd->bhqk", query, relative_keys)
        padding = self.relative_keys.new_zeros(()) if mask is None else mask
        scores = scores + torch.where(distances < 0, torch.finfo(padding.dtype).min, padding)
        weights = self.attn_dropout(scores.softmax(-1).to(value.dtype))
        return weights @ value + torch.einsum("bhqk,qkd->bhqd", weights, relative_values), weights


class RelativeBlock(GPT2Block):
    def __init__(self, config: RelativeGPT2Config, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.ln_1, self.ln_2 = _layer_norm(config), _layer_norm(config)
        self.attn = RelativeAttention(config, layer_idx)
        for module, names in ((self.attn, ("c_attn", "c_proj")), (self.mlp, ("c_fc", "c_proj"))):
            for name in names:
                setattr(module, name, Projection(like=getattr(module, name)))


class RelativeGPT2PreTrainedModel(Installed, GPT2PreTrainedModel):
    config_class = RelativeGPT2Config
    _no_split_modules = ("RelativeBlock",)
    _supports_sdpa = _supports_flash_attn = _supports_attention_backend = False  # no fused kernel adds relative values

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, RelativeAttention):
            init.normal_(module.relative_keys, std=self.config.initializer_range)
            init.normal_(module.relative_values, std=self.config.initializer_range)


class RelativeGPT2Model(RelativeGPT2PreTrainedModel, GPT2Model):
    def __init__(self, config: RelativeGPT2Config) -> None:
        if config.add_cross_attention:
            raise InputError("add_cross_attention=True needs an encoder, and this model is a decoder alone; use False")
        GPT2PreTrainedModel.__init__(self, config)
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.ModuleList(RelativeBlock(config, layer) for layer in range(config.n_layer))
        self.ln_f = _layer_norm(config)
        self.gradient_checkpointing = False
        self.post_init()

    def wpe(self, position_ids: Tensor) -> Float[Tensor, ""]:
        """GPT-2 adds this to the embeddings; here a position adds nothing."""
        return self.wte.weight.new_zeros(())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 2 and kwargs.get("attention_mask") is None and kwargs.get("position_ids") is None:
            # Nothing is padded or packed, and the attention is causal by itself. A ready mask says so, which spares
            # GPT-2 from building one per sequence and from waiting on the device to look for packing.
            kwargs["attention_mask"] = self.wte.weight.new_zeros(1, 1, 1, 1)
        return super().forward(*args, **kwargs)


class RelativeGPT2LMHeadModel(RelativeGPT2PreTrainedModel, GPT2LMHeadModel):
    def __init__(self, config: RelativeGPT2Config) -> None:
        GPT2PreTrainedModel.__init__(self, config)
        self.transformer = RelativeGPT2Model(config)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size)
        self.loss_type = "ForCausalLM"
        self.post_init()


def _layer_norm(config: RelativeGPT2Config) -> nn.LayerNorm:
    return nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon, bias=False)


AutoConfig.register(RelativeGPT2Config.model_type, RelativeGPT2Config)
AutoModelForCausalLM.register(RelativeGPT2Config, RelativeGPT2LMHeadModel)
