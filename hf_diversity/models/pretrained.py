"""Pretrained models and their tokenizers: loading, copying and adapting them."""

import contextlib
import copy
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, GenerationConfig
from transformers.pytorch_utils import Conv1D

from hf_diversity.core.digests import digest_of_files, model_files
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.core.seeds import stream_key
from hf_diversity.models import relative  # noqa: F401 (registers its model type)
from hf_diversity.models.memory import check_room
from hf_diversity.models.pretrained_options import PretrainedOptions


class Source(NamedTuple):
    """Where a model comes from: a Hub id, a model's folder or an adapter's."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False
    version: str = ""
    """A folder's digest, so that a cache tells a changed one apart."""

    @classmethod
    def of(cls, name: str | Path, revision: str | None = None, trust_remote_code: bool = False) -> "Source":
        """An adapter records the name, and must find its base from any working directory."""
        path = Path(name).expanduser()
        if not path.exists():
            return cls(str(name), revision, trust_remote_code)
        if Run(path).exists and not any(path.glob("*.safetensors")):
            raise InputError(f"the run {name} is {Run(path).status} and has no weights; give one that has its model")
        return cls(str(path.resolve()), revision, trust_remote_code, digest_of_files(model_files(path)))

    @property
    def is_adapter(self) -> bool:
        return Path(self.name, "adapter_config.json").exists()

    @property
    def base(self) -> "Source":
        """The model that an adapter belongs to. Any other model is its own base."""
        if not self.is_adapter:
            return self
        adapter = PeftConfig.from_pretrained(self.name)
        return Source.of(
            str(adapter.base_model_name_or_path), self.revision or adapter.revision, self.trust_remote_code
        )

    def load(self, kind: Any, **settings: Any) -> Any:
        with _explained(self.name):
            hub = {"revision": self.revision, "trust_remote_code": self.trust_remote_code}
            return kind.from_pretrained(self.name, **hub, **settings)


def load_description(source: Source) -> tuple[Any, Any, frozenset[int]]:
    """The config, the tokenizer and the tokens that end a text. They are small, and show most mistakes."""
    config = source.base.load(AutoConfig)
    has_own_tokenizer = Path(source.name, "tokenizer_config.json").exists()
    tokenizer = (source if has_own_tokenizer else source.base).load(AutoTokenizer)
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or hasattr(config, "auto_map")
    is_masked = any(name.endswith("MaskedLM") for name in config.architectures or ())
    if not is_causal or is_masked or config.is_encoder_decoder or config.model_type == "bert":
        raise InputError(f"model_name_or_path={source.name!r} is a {config.model_type}; use a causal one, such as gpt2")
    if tokenizer.eos_token_id is None or not tokenizer("1", add_special_tokens=False)["input_ids"]:
        raise InputError(f"model_name_or_path={source.name!r} has no tokenizer with an eos_token; save one beside it")
    ends = GenerationConfig.from_model_config(config).eos_token_id
    with contextlib.suppress(OSError):
        ends = GenerationConfig.from_pretrained(source.base.name, revision=source.base.revision).eos_token_id
    return config, tokenizer, frozenset(ends if isinstance(ends, list) else [ends]) - {None}


def load_model(source: Source, dtype: torch.dtype, device: torch.device, in_4bit: bool = False) -> Any:
    """Without dropout, and with its adapter if `source` is one."""
    settings: dict[str, Any] = {"dtype": dtype} | ({} if device.type == "cpu" else {"device_map": {"": device}})
    if in_4bit:
        if not importlib.util.find_spec("bitsandbytes"):
            raise InputError("load_in_4bit needs bitsandbytes; run `pip install bitsandbytes`")
        quantization = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
        )
        settings |= {"quantization_config": quantization, "device_map": {"": device}}
    if not hasattr(config := source.base.load(AutoConfig), "auto_map"):  # a model's own code may not build without data
        with torch.device("meta"):
            size = AutoModelForCausalLM.from_config(config).num_parameters()
        check_room(size * (0.6 if in_4bit else dtype.itemsize), device, source.name)
    model = _without_dropout(source.base.load(AutoModelForCausalLM, **settings))
    if not source.is_adapter:
        return model
    if (size := len(load_description(source)[1])) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(size, mean_resizing=False)  # the adapter brings tokens, and their embeddings
    return PeftModel.from_pretrained(model, source.name).eval()


def copy_of(model: Any, share_weights: bool = True) -> Any:
    """New modules, which can be adapted and changed. Weights that will stay frozen need no copy."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()} if share_weights else {})


def with_adapter(model: Any, options: PretrainedOptions, seed: int) -> Any:
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        revision=options.model_revision,
        r=options.lora_r,
        lora_alpha=options.lora_alpha,
        lora_dropout=options.lora_dropout,
        target_modules=_targets(model, options.lora_target_modules.replace(" ", "")),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_key(seed, "adapter"))
        try:
            return get_peft_model(model, adapter).eval()
        except ValueError as error:
            raise InputError(f"lora_target_modules={options.lora_target_modules!r} will not do: {error}") from None


def _targets(model: Any, given: str) -> str | list[str]:
    layers = {
        name.rpartition(".")[2] for name, each in model.named_modules() if isinstance(each, torch.nn.Linear | Conv1D)
    }
    if given != "all-linear":
        if not all(target.rpartition(".")[2] in layers for target in given.split(",")):
            raise InputError(f"lora_target_modules={given!r} will not do: use all-linear, or some of {sorted(layers)}")
        return given.split(",")
    if any(hasattr(module, "A_log") and hasattr(module, "conv1d") for module in model.modules()):
        return sorted(layers - {"out_proj", "dt_proj", "lm_head"})  # Mamba's kernels read these weights directly
    return given


def _without_dropout(model: Any) -> Any:
    """So that a step is a function of its rows and the weights alone, in training mode too."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in list(vars(module).items()):
            if "drop" in name and isinstance(value, float):
                setattr(module, name, 0.0)
    return model


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, GatedRepoError):
            remedy = f"it is gated: accept its terms at https://huggingface.co/{name}, then run `hf auth login`"
        elif "trust_remote_code" in str(error):
            remedy = "it brings code of its own; if you trust that, add --trust_remote_code"
        elif Path(name).exists():
            remedy = "give a folder that save_pretrained wrote, with the model's config, weights and tokenizer"
        else:
            remedy = (
                "check the name and your connection. If it is gated or private, get access on its page and run "
                "`hf auth login`. Or give the folder of a downloaded copy"
            )
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load model_name_or_path={name!r}; {remedy} ({cause:.200})") from None
