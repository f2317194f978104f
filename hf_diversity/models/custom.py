"""A user's own model, from `package.module:factory`. A plain `nn.Module` is wrapped as a transformers causal LM.

The wrapper is not registered with the auto classes, since opening its folder imports the factory. That takes
`trust_remote_code=True`.
"""

import inspect
from pathlib import Path
from typing import Any, Self

from jaxtyping import Int
from safetensors.torch import load_model
from torch import Tensor, nn
from transformers import GenerationConfig, GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

from hf_diversity.core.imports import import_named
from hf_diversity.core.options import InputError
from hf_diversity.models.fields import spelled_as
from hf_diversity.models.installed import Installed, write_shim
from hf_diversity.models.options import ModelOptions

OFFERED = (
    "num_layers", "num_heads", "hidden_size", "intermediate_size", "tie_word_embeddings", "dropout",
    "initializer_range",
)  # fmt: skip


def from_factory(options: ModelOptions, vocab_size: int, max_length: int, token_ids: dict[str, int]) -> Any:
    """The factory is given those of the sizes that it names, or all if it takes `**kwargs`, and `config_overrides`."""
    factory = import_named("model_type", options.model_type)
    sizes = {name: getattr(options, name) for name in OFFERED} | {"vocab_size": vocab_size, "max_length": max_length}
    parameters, overrides = inspect.signature(factory).parameters, options.overrides
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        sizes = {name: value for name, value in sizes.items() if name in parameters}
        overrides = spelled_as(overrides, parameters, f"argument of {options.model_type}")
    built = factory(**sizes | overrides)
    if isinstance(built, PreTrainedModel):
        return built
    if not isinstance(built, nn.Module):
        raise InputError(f"model_type={options.model_type} returned a {type(built).__name__}; return an nn.Module")
    fields = {"vocab_size": vocab_size, "max_position_embeddings": max_length, **token_ids}
    return CustomForCausalLM(CustomConfig(factory=options.model_type, arguments=sizes | overrides, **fields), built)


class CustomConfig(Installed, PreTrainedConfig):
    model_type = "hf_diversity_custom"

    factory: str = ""
    arguments: dict | None = None
    vocab_size: int = 0
    max_position_embeddings: int = 0
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    pad_token_id: int | None = None

    def save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> None:
        write_shim(self, CustomForCausalLM, Path(save_directory, "modeling_custom.py"))
        super().save_pretrained(save_directory, *args, **kwargs)


class CustomForCausalLM(Installed, PreTrainedModel, GenerationMixin):
    """`network` maps tokens (batch, position) to logits (batch, position, vocab), and never looks ahead."""

    config_class = CustomConfig

    def __init__(self, config: CustomConfig, network: nn.Module) -> None:
        super().__init__(config)
        self.network, self.loss_type = network, "ForCausalLM"
        self.post_init()
        first: dict[int, str] = {}
        self._tied_weights_keys = {  # a shared weight is saved once
            name: first[id(weight)]
            for name, weight in self.named_parameters(remove_duplicate=False)
            if first.setdefault(id(weight), name) != name
        }

    @classmethod
    def from_pretrained(cls, folder: str | Path, *_: Any, **__: Any) -> Self:
        """The stock form builds on the meta device, which would lose whatever the network computes as it is built."""
        config = CustomConfig.from_pretrained(folder)
        model = cls(config, import_named("model_type", config.factory)(**config.arguments))
        load_model(model, Path(folder, "model.safetensors"))
        model.generation_config = GenerationConfig.from_pretrained(folder)
        return model.eval()

    def init_weights(self) -> None:
        """The factory has done that."""

    def forward(
        self,
        input_ids: Int[Tensor, "batch position"],
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> CausalLMOutput:
        if attention_mask is not None and (attention_mask.long().diff() > 0).any():
            raise InputError(f"{self.config.factory} takes no attention mask, so it cannot skip padding on the left")
        logits = self.network(input_ids)
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        return CausalLMOutput(loss=loss, logits=logits)

    def prepare_inputs_for_generation(self, input_ids: Tensor, attention_mask: Any = None, **_: Any) -> dict[str, Any]:
        """There is no KV cache, so each step reads the whole sequence."""
        return {"input_ids": input_ids, "attention_mask": attention_mask}

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False
