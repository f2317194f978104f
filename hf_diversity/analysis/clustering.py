"""Do hidden states at the source slot cluster by fact or by template? Figure 9 and appendix G of *Stats or Facts*.

Every template-fact pair gives `rows_per_pair` points in each layer, which PCA reduces to at most 30 dimensions. A
point's silhouette compares its mean distance to its own cluster with that to the nearest other one:

    (nearest - own) / max(nearest, own)

The score is the mean over points, and costs their number squared. Two things make it cheap. Each cluster is a union
of pairs, so one table of distances from points to pairs serves both labellings, on ID pairs and on all. And only a few
points of each pair are scored, though each against *all* points: their silhouettes are exact, so their mean is an
unbiased estimate with a known standard error. Thinning the clusters as well would bias the nearest distance downwards.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from sklearn.decomposition import PCA
from torch import Tensor

from hf_diversity.analysis.probing import batches, check_count, collected, probing
from hf_diversity.ssdm.described import WorldLike, world_of
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.world import World

MAX_COMPONENTS = 30
BLOCK = 512  # points on each side of a block of distances, which then fits a processor's cache


def silhouettes(
    model: Any, world: WorldLike, rows_per_pair: int = 250, *, scored_per_pair: int | None = 2
) -> pd.DataFrame:
    """One row for each `layer` (from 1), set of `pairs` (id, id+ood) and `label` (fact, template).

    `standard_error` is that of `silhouette` as an estimate of the score of all `num_points`. With
    `scored_per_pair=None` every point is scored, and the error is 0. A labelling with one cluster gives NaN.
    """
    check_count("rows_per_pair", rows_per_pair, least=1)
    if scored_per_pair is not None:
        check_count("scored_per_pair", scored_per_pair, least=2)
    num_scored = min(scored_per_pair or rows_per_pair, rows_per_pair)
    world = world_of(world)
    template, fact = torch.from_numpy(np.indices(world.exposure.shape)).flatten(1)
    exposed = torch.from_numpy(world.exposure.flatten())
    clusterings = {
        (pairs, label): (included, labels)
        for pairs, included in {"id": exposed, "id+ood": torch.ones_like(exposed)}.items()
        for label, labels in {"fact": fact, "template": template}.items()
    }

    records = []
    for layer, states in enumerate(source_states(model, world, rows_per_pair), 1):
        points = _principal_components(states).to(model.device)
        scored = points[:, :num_scored].flatten(0, 1)  # a pair's rows are drawn independently, so the first will do
        own_pairs = torch.arange(len(points)).repeat_interleave(num_scored)
        values = torch.empty(len(clusterings), len(scored), dtype=torch.float64)
        for block in torch.arange(len(scored)).split(BLOCK):
            distances = _mean_distances(scored[block], points)
            for index, clustering in enumerate(clusterings.values()):
                values[index, block] = _silhouettes(distances, own_pairs[block], *clustering, rows_per_pair)
        for ((pairs, label), (included, _)), column in zip(clusterings.items(), values, strict=True):
            estimate = _estimate(column.view(-1, num_scored)[included], rows_per_pair)
            records.append({"layer": layer, "pairs": pairs, "label": label, **estimate})
    return pd.DataFrame(records)


def source_states(model: Any, world: WorldLike, rows_per_pair: int) -> Float[Tensor, "layer pair row width"]:
    """Each block's hidden state at the source slot. Pair `template * num_facts + fact` has `rows_per_pair` rows."""
    world = world_of(world)
    with probing(model, world):
        templates = range(len(world.slots))
        states = torch.cat([_template_states(model, world, template, rows_per_pair) for template in templates], 1)
    return states.unflatten(1, (-1, rows_per_pair))


def _template_states(model: Any, world: World, template: int, rows_per_pair: int) -> Float[Tensor, "layer row width"]:
    facts = np.arange(len(world.sources)).repeat(rows_per_pair)
    rows = Sampler(world, "test_id").rows_of(np.full_like(facts, template), facts, start=template * len(facts))
    prefixes = rows["input_ids"][:, : world.slots[template, 0] + 1]
    distinct, copies = np.unique(prefixes, axis=0, return_inverse=True)  # an early slot has few prefixes
    states = []
    for batch in batches(distinct, model.device):
        layers = model.base_model(input_ids=batch, use_cache=False, output_hidden_states=True).hidden_states[1:]
        states.append(torch.stack([layer[:, -1] for layer in layers], 1))
    return collected(states)[copies.ravel()].transpose(0, 1)


def _principal_components(states: Float[Tensor, "pair row width"]) -> Float[Tensor, "pair row component"]:
    flat = states.flatten(0, 1).double().numpy()
    reduced = PCA(min(MAX_COMPONENTS, *flat.shape), svd_solver="covariance_eigh").fit_transform(flat)
    return torch.from_numpy(reduced).float().unflatten(0, states.shape[:2])


def _mean_distances(
    scored: Float[Tensor, "point component"], points: Float[Tensor, "pair row component"]
) -> Float[Tensor, "point pair"]:
    num_rows, block = points.shape[1], BLOCK if points.is_cpu else 2**7 * BLOCK
    means = [
        torch.cdist(scored, pairs.flatten(0, 1)).unflatten(1, (-1, num_rows)).mean(2)
        for pairs in points.split(max(1, block // num_rows))
    ]
    return torch.cat(means, 1).cpu().double()


def _silhouettes(
    distances: Float[Tensor, "point pair"],
    own_pairs: Int[Tensor, " point"],
    included: Bool[Tensor, " pair"],
    labels: Int[Tensor, " pair"],
    rows_per_pair: int,
) -> Float[Tensor, " point"]:
    """As scikit-learn defines them: a point that is alone in its cluster, or coincides with two, scores 0."""
    num_pairs = labels[included].bincount()  # every fact and every template has an ID pair
    if len(num_pairs) == 1:
        return torch.full_like(distances[:, 0], torch.nan)
    sums = distances.new_zeros(len(distances), len(num_pairs)).index_add(1, labels[included], distances[:, included])
    means, own_label = sums / num_pairs, labels[own_pairs, None]
    own_size = num_pairs[own_label] * rows_per_pair
    own = means.gather(1, own_label) * own_size / (own_size - 1)  # the point's distance to itself does not count
    nearest = means.scatter(1, own_label, torch.inf).amin(1, keepdim=True)
    return ((nearest - own) / nearest.maximum(own)).nan_to_num(0)[:, 0]


def _estimate(values: Float[Tensor, "pair scored"], rows_per_pair: int) -> dict[str, float]:
    """The mean of a sample that is stratified by pair, and drawn without replacement."""
    unscored_share = 1 - values.shape[1] / rows_per_pair
    variance = float(values.var(1).mean()) * unscored_share / values.numel() if unscored_share else 0
    return {
        "silhouette": float(values.mean()),
        "standard_error": math.sqrt(variance),
        "num_points": len(values) * rows_per_pair,
        "num_scored": values.numel(),
    }
