"""The world that a caller means, whether they hold the world, its options or the config of a run in it."""

from collections.abc import Mapping
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.ssdm.options import WorldOptions
from hf_diversity.ssdm.world import World

WorldLike = World | WorldOptions | Mapping[str, Any]


def world_options_in(config: Mapping[str, Any]) -> WorldOptions:
    """A run's config names its task and holds more than a world. Any other mapping is checked for typos."""
    if "task" not in config:
        return WorldOptions(**config)
    if config["task"] != "ssdm":
        raise InputError(f"a run with task={config['task']!r} has no SSDM world; use a run with task='ssdm'")
    if "model_name_or_path" in config:
        raise InputError("a pretrained model read its world as sentences, not as tokens; use a run from scratch")
    options = {name: config[name] for name in WorldOptions.model_fields if name in config}
    return WorldOptions(**options | {"seed": config.get("data_seed", config.get("seed", 0))})


def world_of(described: WorldLike) -> World:
    if isinstance(described, World):
        return described
    if isinstance(described, WorldOptions):
        return World.from_options(described)
    if isinstance(described, Mapping):
        return World.from_options(world_options_in(described))
    raise InputError(f"world={described!r:.60} will not do; give a World, a dict of its options or a run's config")
