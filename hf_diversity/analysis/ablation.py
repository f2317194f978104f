"""Which attention heads does each fact depend on? Figure 10 and appendix G of *Stats or Facts*.

The model reads ID rows up to the target slot, once whole and once for each head with that head silenced: its share of
the input to the attention's output projection is set to zero, at every position. A head matters to a fact as much as
the logit of the right target then drops. Both passes read the same rows, so the rows' own spread cancels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor, nn

from hf_diversity.analysis.probing import batches, check_count, collected, probing
from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.ssdm.described import WorldLike, world_of
from hf_diversity.ssdm.sampler import Rows, Sampler
from hf_diversity.ssdm.world import World

PROJECTIONS = (".attn.c_proj", ".self_attn.o_proj")  # as GPT-2 and as Llama name the layer that joins the heads


def head_ablation(model: Any, world: WorldLike, rows_per_fact: int = 20) -> pd.DataFrame:
    """One row for each `fact`, `layer` (from 1) and `head` (from 1): the mean `logit_drop` and its `standard_error`."""
    check_count("rows_per_fact", rows_per_fact, least=2)
    world, projections = world_of(world), _projections(model)
    num_heads = model.config.get_text_config().num_attention_heads
    rows, records = ablation_rows(world, rows_per_fact), []
    with probing(model, world):
        whole = _target_logits(model, rows)
        for layer, projection in enumerate(projections):
            for head in range(num_heads):
                with _silenced(projection, head, num_heads):
                    drops = whole - _target_logits(model, rows)
                records.append(
                    pd.DataFrame({"fact": rows["fact"], "layer": layer + 1, "head": head + 1, "drop": drops})
                )
    by_cell = pd.concat(records).groupby(["fact", "layer", "head"], as_index=False)["drop"]
    return by_cell.agg(logit_drop="mean", standard_error="sem")


def ablation_rows(world: World, rows_per_fact: int) -> Rows:
    """Rows for each fact in turn, each in a template drawn from those in which the fact is trained."""
    rng = stream(world.options.seed, "ablation")
    templates = np.concatenate([rng.choice(exposed.nonzero()[0], rows_per_fact) for exposed in world.exposure.T])
    return Sampler(world, "test_id").rows_of(templates, np.arange(len(world.sources)).repeat(rows_per_fact))


def _projections(model: Any) -> list[nn.Module]:
    if projections := [module for name, module in model.named_modules() if name.endswith(PROJECTIONS)]:
        return projections
    raise InputError(
        f"cannot find the attention heads of {type(model).__name__}: no module's name ends in "
        f"{' or '.join(PROJECTIONS)}; use GPT-2, the relative model or one that is laid out like Llama"
    )


@contextmanager
def _silenced(projection: nn.Module, head: int, num_heads: int) -> Iterator[None]:
    def silence(_: nn.Module, inputs: tuple[Float[Tensor, "row position width"]]) -> Tensor:
        heads = inputs[0].unflatten(-1, (num_heads, -1)).clone()
        heads[..., head, :] = 0
        return heads.flatten(-2)

    with projection.register_forward_pre_hook(silence):
        yield


def _target_logits(model: Any, rows: Rows) -> Float[np.ndarray, " row"]:
    logits = np.empty(len(rows["fact"]))
    for slot in np.unique(rows["target_position"]):
        chosen, picked = rows["target_position"] == slot, []
        for batch in batches(rows["input_ids"][chosen, : slot + 1], model.device):
            at_slot = model(input_ids=batch[:, :-1], use_cache=False, logits_to_keep=1).logits[:, -1]
            picked.append(at_slot.gather(1, batch[:, -1:])[:, 0])
        logits[chosen] = collected(picked).numpy()
    return logits
