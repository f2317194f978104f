"""Where the dataset cards, the metric scripts and the recipes are, for use from any working directory."""

from pathlib import Path

from hf_diversity.core.options import unknown

_PACKAGE = Path(__file__).parent.parent
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent  # a wheel, or a checkout


def dataset_path(name: str) -> str:
    """What `datasets.load_dataset` takes for ssdm, circuits, gsm8k or scan."""
    return _find("dataset", name, {card.parent.name: card.parent for card in _ROOT.glob("dataset_scripts/*/README.md")})


def metric_path(name: str) -> str:
    """What `evaluate.load` takes for a metric, such as acc_fact."""
    return _find("metric", name, {card.parent.name: card.parent for card in _ROOT.glob("metrics/*/README.md")})


def recipe_path(name: str) -> str:
    """What `accelerate launch` takes for pretrain, classify or finetune, and its --config_file for ddp or fsdp."""
    files = [*_ROOT.glob("recipes/*.py"), *_ROOT.glob("recipes/accelerate/*.yaml")]
    return _find("recipe", name, {file.stem: file for file in files})


def _find(kind: str, name: str, known: dict[str, Path]) -> str:
    if name not in known:
        raise unknown(kind, name, known)
    return str(known[name])
