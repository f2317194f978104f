"""Silhouettes against scikit-learn, and head ablation against a copy of the model with the head's weights zeroed."""

import copy

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples, silhouette_score
from transformers import AutoConfig, AutoModelForCausalLM

from hf_diversity import InputError, RelativeGPT2Config, head_ablation, silhouettes
from hf_diversity.analysis.ablation import ablation_rows
from hf_diversity.ssdm.described import world_of
from hf_diversity.ssdm.sampler import Sampler

OPTIONS = {"seq_len": 12, "num_templates": 3, "num_facts": 4, "div": 1 / 3, "num_celebrities": 1}
WORLD = world_of(OPTIONS)
FAMILIES = ["gpt2", RelativeGPT2Config.model_type, "llama"]


def new_model(family="gpt2"):
    """Wider than the 30 principal components, and left in training mode with its dropout on."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 11, "hidden_size": 40, "intermediate_size": 8, "num_hidden_layers": 2}
    settings = {"num_attention_heads": 2, "initializer_range": 0.2, "bos_token_id": None, "eos_token_id": None}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **settings)).train()


@torch.no_grad()
def labelled_points(model, rows_per_pair):
    """By layer, set of pairs and label: the points and their labels, from one pass over whole rows."""
    template, fact, _ = np.indices((3, 4, rows_per_pair)).reshape(3, -1)
    rows = Sampler(WORLD, "test_id").rows_of(template, fact)
    layers = model.eval()(torch.tensor(rows["input_ids"]).long(), output_hidden_states=True).hidden_states
    for layer in (1, 2):
        states = layers[layer][np.arange(len(fact)), rows["source_position"]].double().numpy()
        points = PCA(min(30, len(states)), svd_solver="full").fit_transform(states)
        for pairs, kept in {"id": WORLD.exposure[template, fact], "id+ood": fact >= 0}.items():
            for label in ("fact", "template"):
                yield (layer, pairs, label), points[kept], rows[label][kept]


@pytest.mark.parametrize(("family", "rows_per_pair"), [*((family, 50) for family in FAMILIES), ("gpt2", 1)])
def test_exact_silhouettes_match_scikit_learn(family, rows_per_pair):
    model = new_model(family)
    table = silhouettes(model, OPTIONS, rows_per_pair, scored_per_pair=None).set_index(["layer", "pairs", "label"])
    assert model.training
    assert len(table) == 8
    assert not table.standard_error.any()
    for key, points, labels in labelled_points(model, rows_per_pair):
        assert table.silhouette[key] == pytest.approx(silhouette_score(points, labels), abs=2e-4)
        assert table.num_points[key] == len(points)


def test_the_estimate_averages_exact_silhouettes_and_knows_its_error():
    model = new_model()
    table = silhouettes(model, WORLD, 60, scored_per_pair=20).set_index(["layer", "pairs", "label"])
    for key, points, labels in labelled_points(model, 60):
        by_pair = silhouette_samples(points, labels).reshape(-1, 60)
        assert table.silhouette[key] == pytest.approx(by_pair[:, :20].mean(), abs=2e-4)
        redrawn = [np.random.default_rng(seed).permuted(by_pair, axis=1)[:, :20].mean() for seed in range(300)]
        assert table.standard_error[key] == pytest.approx(np.std(redrawn), rel=0.35)


def test_one_cluster_has_no_silhouette():
    table = silhouettes(new_model(), OPTIONS | {"num_templates": 1, "div": 1}, 3)
    assert table.silhouette.isna().equals(table.label == "template")


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_ablation_matches_zeroed_weights(family):
    model, rows = new_model(family), ablation_rows(WORLD, 5)
    table = head_ablation(model, OPTIONS, rows_per_fact=5)
    assert WORLD.exposure[rows["template"], rows["fact"]].all()
    assert len(table) == 4 * 2 * 2

    def target_logits(model):
        logits = model.eval()(torch.tensor(rows["input_ids"]).long()).logits
        return logits[np.arange(20), rows["target_position"] - 1, WORLD.targets[rows["fact"]]].view(4, 5)

    for (layer, head), cells in table.groupby(["layer", "head"]):
        cut = copy.deepcopy(model)
        if family == "llama":
            weight = cut.model.layers[layer - 1].self_attn.o_proj.weight.T
        else:
            weight = cut.transformer.h[layer - 1].attn.c_proj.weight
        weight[20 * (head - 1) : 20 * head] = 0
        drops = target_logits(model) - target_logits(cut)
        np.testing.assert_allclose(cells.logit_drop, drops.mean(1), atol=1e-4)
        np.testing.assert_allclose(cells.standard_error, drops.std(1) / 5**0.5, atol=1e-4)


def diverged():
    model = new_model()
    torch.nn.init.constant_(model.transformer.wte.weight, torch.nan)
    return model


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: head_ablation(new_model("gpt_neox"), WORLD), "heads of GPTNeoXForCausalLM"),
        (lambda: head_ablation(new_model(), WORLD, 0), "rows_per_fact=0"),
        (lambda: head_ablation(new_model(), {}), "vocab_size is 11, but .* 203"),
        (lambda: head_ablation(diverged(), WORLD, 2), "diverged"),
        (lambda: silhouettes(new_model(), WORLD, 2.5), "rows_per_pair=2.5"),
        (lambda: silhouettes(new_model(), WORLD, scored_per_pair=1), "scored_per_pair=1"),
        (lambda: silhouettes(diverged(), WORLD, 2), "diverged"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
