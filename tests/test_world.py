import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_diversity import InputError, ssdm_tokenizer
from hf_diversity.ssdm.options import WorldOptions
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.world import World


def world_with(**options):
    return World.from_options(WorldOptions(**options))


def pairs_in(rows):
    return set(zip(rows["template"].tolist(), rows["fact"].tolist(), strict=True))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(2, 13), st.integers(1, 40), st.integers(0, 99))
def test_exposure_is_exact_balanced_and_only_grows(num_templates, num_facts, seed):
    before = np.zeros((num_templates, num_facts), bool)
    for count in range(1, num_templates + 1):
        mask = world_with(
            num_templates=num_templates, num_facts=num_facts, seed=seed, div=count / num_templates
        ).exposure
        assert (mask.sum(0) == count).all()
        assert np.ptp(mask.sum(1)) <= 1
        assert (mask >= before).all()
        before = mask


def test_div_changes_nothing_but_the_exposure():
    low, high, other = world_with(div=0.1), world_with(div=0.9), world_with(div=0.1, seed=1)
    assert np.array_equal(low.chains, high.chains)
    assert np.array_equal(low.slots, high.slots)
    assert not np.array_equal(low.chains, other.chains)


@pytest.mark.parametrize(
    ("structure", "num_chains", "num_slots"), [("MC1Pos10", 1, 10), ("mc10pos1", 10, 1), ("MC7Pos7", 7, 7)]
)
def test_structures(structure, num_chains, num_slots):
    world = world_with(structure=structure, div=1)
    assert len(np.unique(world.chains, axis=0)) == num_chains
    assert len(np.unique(world.slots)) == 2 * num_slots
    assert world.slots[:, 0].max() < 25 <= world.slots[:, 1].min()
    assert "test_ood" not in world.splits
    assert ("test_structural_ood" in world.splits) == (num_chains == num_slots)


def test_splits_cover_their_pairs_and_no_others():
    world = world_with(div=0.3)
    train, seen, unseen = (pairs_in(Sampler(world, name).rows(0, 20_000)) for name in ("train", "test_id", "test_ood"))
    assert train == seen
    assert (len(seen), len(unseen), len(seen | unseen)) == (300, 700, 1000)
    mixed = Sampler(world, "test_structural_ood").rows(0, 5_000)
    assert len(set(zip(mixed["template"], mixed["chain"], strict=True))) == 90
    assert (mixed["template"] != mixed["chain"]).all()


@pytest.mark.parametrize("split", ["train", "test_structural_ood"])
def test_rows_follow_their_chain_and_hold_their_fact(split):
    world = world_with(num_templates=4, num_facts=8)
    rows = Sampler(world, split).rows(0, 20_000)
    tokens, every = rows["input_ids"], np.arange(20_000)
    assert np.array_equal(tokens[every, rows["source_position"]], 3 + rows["fact"])
    assert np.array_equal(tokens[every, rows["target_position"]], 11 + rows["fact"])
    walks = tokens[tokens < 3].reshape(-1, 48)  # the chain steps over the slots
    for index, chain in enumerate(world.chains):
        own, counts = walks[rows["chain"] == index], np.zeros((3, 3))
        np.add.at(counts, (own[:, :-1], own[:, 1:]), 1)
        assert counts / counts.sum(1, keepdims=True) == pytest.approx(chain, abs=0.015)
        stationary = np.linalg.matrix_power(chain, 999)[0]
        assert np.bincount(own[:, 0], minlength=3) / len(own) == pytest.approx(stationary, abs=0.025)


def test_a_row_is_a_function_of_its_index():
    whole, part = (Sampler(world_with(), "train").rows(*span)["input_ids"] for span in ((0, 100), (37, 61)))
    assert np.array_equal(whole[37:61], part)
    other = Sampler(world_with(), "test_id").rows(0, 100)["input_ids"]
    assert len(np.unique(np.concatenate([whole, other]), axis=0)) == 200


def test_zipf_frequencies_and_celebrities():
    world = world_with(num_facts=4, zipf_exponent=1, num_celebrities=1, div=0.2)
    assert world.exposure.sum(0).tolist() == [10, 2, 2, 2]
    shares = {split: np.bincount(Sampler(world, split).rows(0, 40_000)["fact"]) / 40_000 for split in world.splits}
    assert shares["train"] == pytest.approx(np.array([12, 6, 4, 3]) / 25, abs=0.01)
    assert shares["test_id"] == pytest.approx([1 / 4] * 4, abs=0.01)
    assert shares["test_ood"] == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.01)


def test_a_users_own_world(tmp_path):
    np.save(tmp_path / "mask.npy", np.array([[1, 0, 1], [0, 1, 1]], bool))
    (tmp_path / "slots.json").write_text(json.dumps([[0, 5], [2, 3]]), encoding="utf-8-sig")
    world = world_with(
        exposure=tmp_path / "mask.npy", slots=tmp_path / "slots.json", chains=[[0, 1], [1, 0]], seq_len=6
    )
    assert (world.options.structure, world.options.shape) == ("MC1Pos2", (2, 3, 2))
    assert WorldOptions(**json.loads(world.options.model_dump_json())) == world.options
    texts = set(ssdm_tokenizer(3, 2).batch_decode(Sampler(world, "test_ood").rows(0, 99)["input_ids"]))
    assert texts == {"s1 g0 g1 g0 g1 t1", "s1 g1 g0 g1 g0 t1", "g0 g1 s0 t0 g0 g1", "g1 g0 s0 t0 g1 g0"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dvi": 0.2}, "did you mean 'div'"),
        ({"div": 0.25}, "2.5 of 10 templates; use 0.2 or 0.3"),
        ({"div": 0.01}, "use 0.1"),
        ({"div": 20}, "out of range"),
        ({"div": float("nan")}, "finite"),
        ({"num_templates": 26}, "use seq_len=52"),
        ({"structure": "MC10Pos10", "num_templates": 4}, "num_templates gives 4 but structure gives 10"),
        ({"structure": "MC2Pos10"}, "use MC1Pos"),
        ({"structure": "both"}, "use MC1Pos10"),
        ({"seq_len": 51}, "use 52"),
        ({"num_facts": 10**9}, "100000"),
        ({"exposure": [[1, 0], [2, 1]]}, "row 1 has 2"),
        ({"exposure": [[1, 1], [0, 0]]}, "row 1 is all 0"),
        ({"exposure": [[1, 0], [1, 0]]}, "column 1 is all 0"),
        ({"exposure": [[1, 0], [1]]}, "row 1 has 1 entries"),
        ({"exposure": "missing.json"}, "cannot read missing.json"),
        ({"chains": [[0.5, 0.5], [0.5, 0.4]]}, "row 1 sums to 0.9"),
        ({"chains": [[1.5, -0.5], [0.5, 0.5]]}, "row 0 has -0.5"),
        ({"slots": [[0, 30], [1, 30]]}, "row 1 shares position 30 with row 0"),
        ({"slots": [[0, 30], [26, 31]]}, "row 1 is .26, 31."),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        WorldOptions(**options)
