"""How diverse must training data be, and in which way?

The names below are imported when first used, so that importing the package, or asking for `--help`, loads no torch.
"""

import importlib
from typing import Any

_HOMES = {
    "BayesOracle": "ssdm.oracle",
    "Example": "data.example",
    "InputError": "core.options",
    "RelativeGPT2Config": "models.relative",
    "RelativeGPT2LMHeadModel": "models.relative",
    "SSDMCallback": "training.callback",
    "Task": "tasks.base",
    "audit": "curation.audit",
    "complete": "evaluation.rollout",
    "dataset_path": "core.paths",
    "head_ablation": "analysis.ablation",
    "load_results": "core.runs",
    "make_variants": "word_problems.variants",
    "metric_path": "core.paths",
    "plan": "curation.plan",
    "plot": "report.relations",
    "recipe_path": "core.paths",
    "select": "curation.selection",
    "silhouettes": "analysis.clustering",
    "ssdm_tokenizer": "ssdm.tokenizer",
    "sweep": "sweeps",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
