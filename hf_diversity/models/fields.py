"""The fields of transformers' configs: their names in each family, and the user's own values. No torch is imported."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from hf_diversity.core.options import InputError, unknown

OPTION_FIELDS = {  # an option, and what the families call it
    "num_layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"),
    "num_heads": (
        "num_attention_heads",
        "n_head",
        "n_heads",
        "num_heads",
        "attention_heads",
        "decoder_attention_heads",
    ),
    "hidden_size": ("hidden_size", "n_embd", "d_model", "emb_dim"),
    "initializer_range": ("initializer_range", "init_std"),
}
MAX_OVERRIDES_LENGTH = 10_000


def canonical_overrides(given: Any) -> str | None:
    """A mapping, its JSON, or `a=1,b.c=2`, as JSON with sorted keys: text can be hashed, stored and a sweep's axis."""
    if not given or given in ("none", "None"):
        return None
    pieces = json.JSONEncoder(default=str).iterencode(given)  # lazily, since YAML's anchors can make a short text huge
    if len("".join(itertools.islice(pieces, MAX_OVERRIDES_LENGTH + 1))) > MAX_OVERRIDES_LENGTH:
        raise InputError(f"config_overrides has over {MAX_OVERRIDES_LENGTH:,} characters; use a config file instead")
    problem = f"config_overrides={given!r:.80} will not do: give fields of the model's config, such as a=1,b=2"
    try:
        if isinstance(given, str):
            given = json.loads(given) if given.lstrip().startswith("{") else _read_pairs(given)
        return json.dumps(_with_numbers(dict(given)), sort_keys=True, allow_nan=False) if given else None
    except (ValueError, TypeError, RecursionError, yaml.YAMLError):
        raise InputError(problem) from None


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"model_type={path} is no readable JSON config: {error}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("model_type"), str):
        raise InputError(f'{path} names no architecture; add a field such as "model_type": "llama"')
    return fields


def spelled_as(fields: Mapping[str, Any], known: Iterable[str], kind: str) -> dict[str, Any]:
    """`fields` under their `known` names, in whatever letter case they came."""
    names = {name.lower(): name for name in known}
    for name in fields:
        if name.lower() not in names:
            raise unknown(kind, name, names.values())
    return {names[name.lower()]: value for name, value in fields.items()}


def _read_pairs(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for pair in re.split(r",(?=\s*[\w.]+\s*=)", text):
        path, value = pair.split("=", 1)
        *parents, name = path.strip().split(".")
        inner = fields
        for parent in parents:
            inner = inner.setdefault(parent, {})
        if name in inner or "&" in value:  # given twice, or with a YAML anchor
            raise ValueError(name)
        inner[name] = None if value.strip() == "None" else yaml.safe_load(value)
    return fields


def _with_numbers(value: Any) -> Any:
    """YAML reads 1e-5 as text."""
    if isinstance(value, dict):
        return {str(name): _with_numbers(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(each) for each in value]
    return float(value) if isinstance(value, str) and re.fullmatch(r"-?[\d.]+[eE][-+]?\d+", value) else value
