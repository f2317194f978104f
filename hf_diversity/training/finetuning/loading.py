"""Pretrained models and their tokenizers: loading, copying and adapting them.

Models stay in evaluation mode, so there is no dropout: a step is a function of its rows and the weights alone.
"""

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import GatedRepoError
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream_key
from hf_diversity.training.finetuning.options import FinetuneRun


def is_adapter(name: str) -> bool:
    return (Path(name).expanduser() / "adapter_config.json").exists()


def base_of(name: str) -> str:
    """The model that an adapter belongs to. Any other model is its own base."""
    return str(PeftConfig.from_pretrained(_located(name)).base_model_name_or_path) if is_adapter(name) else name


def load_description(name: str) -> tuple[Any, Any]:
    """The config and the tokenizer, which are small and show most mistakes."""
    with _explained(base := base_of(name)):
        config = AutoConfig.from_pretrained(_located(base))
        tokenizer = AutoTokenizer.from_pretrained(_located(base))
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder or _is_masked_model(config):
        raise InputError(f"model_name_or_path={name!r} is a {config.model_type}; use a causal model, such as gpt2")
    if tokenizer.eos_token_id is None or not tokenizer("1", add_special_tokens=False)["input_ids"]:
        raise InputError(f"model_name_or_path={name!r} has no tokenizer with an eos_token; save one beside the model")
    return config, tokenizer


def load_model(name: str, dtype: torch.dtype, device: torch.device) -> Any:
    """With its adapter, if `name` is an adapter's folder."""
    with _explained(base := base_of(name)):
        model = AutoModelForCausalLM.from_pretrained(_located(base), dtype=dtype, device_map={"": device})
    return PeftModel.from_pretrained(model, _located(name)).eval() if is_adapter(name) else model


def copy_of(model: Any, share_weights: bool) -> Any:
    """New modules, which can be adapted and changed. Weights that will stay frozen need no copy."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()} if share_weights else {})


def with_adapter(model: Any, config: FinetuneRun) -> Any:
    targets = config.lora_target_modules.replace(" ", "")
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        r=config.lora_r,
        lora_alpha=config.lora_alpha,
        target_modules=targets if targets == "all-linear" else targets.split(","),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    linear = {
        name.rpartition(".")[2] for name, each in model.named_modules() if type(each) in (torch.nn.Linear, Conv1D)
    }
    if targets != "all-linear" and not all(target.rpartition(".")[2] in linear for target in targets.split(",")):
        raise InputError(f"lora_target_modules={targets!r} will not do: use all-linear, or some of {sorted(linear)}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_key(config.seed, "adapter"))
        return get_peft_model(model, adapter).eval()


def _is_masked_model(config: Any) -> bool:
    return any(name.endswith("MaskedLM") for name in config.architectures or ())


def _located(name: str) -> str:
    """An adapter records this name, and must find its base from any working directory."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, GatedRepoError):
            remedy = f"it is gated: accept its terms at https://huggingface.co/{name}, then run `hf auth login`"
        elif Path(name).expanduser().exists():
            remedy = "give a folder that save_pretrained wrote, with the model's config, weights and tokenizer"
        else:
            remedy = (
                "check the name and your connection. If it is gated or private, get access on its page and run "
                "`hf auth login`. Or give the folder of a downloaded copy"
            )
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load model_name_or_path={name!r}; {remedy} ({cause:.200})") from None
