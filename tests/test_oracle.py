"""The Bayes oracle against a list of every row that a tiny world can produce."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hf_diversity import BayesOracle, InputError, complete
from hf_diversity.evaluation.oracle import oracle_scores
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.training.presets import run_config

TINY = {"seq_len": 6, "num_facts": 2, "num_generic": 2, "num_templates": 3}
WORLDS = {
    "both vary": TINY | {"div": 2 / 3},
    "chains vary": TINY | {"div": 1 / 3, "structure": "MCNPos1", "zipf_exponent": 1.5, "num_celebrities": 1},
    "slots vary": TINY | {"structure": "MC1PosN", "exposure": [[1, 0], [1, 1], [0, 1]], "zipf_exponent": 1},
    "chains with zeros": {
        "seq_len": 6,
        "exposure": [[1, 1], [0, 1]],
        "chains": [[[0, 1], [1, 0]], [[1, 0], [0.5, 0.5]]],
        "slots": [[0, 5], [2, 3]],
    },
}


def prefix_probabilities(world, prior):
    """The probability of every possible prefix, summed over every way of making a row."""
    num_templates, num_facts, num_generic = world.options.shape
    totals = defaultdict(float)
    for template, chain, fact in itertools.product(range(num_templates), range(num_templates), range(num_facts)):
        allowed = np.flatnonzero(world.exposure[:, fact]) if prior == "train" else range(num_templates)
        if template not in allowed or (prior != "mixed" and chain != template):
            continue
        for walk in itertools.product(range(num_generic), repeat=world.options.seq_len - 2):
            weight = world.fact_frequencies[fact] / len(allowed) * world.stationary[chain, walk[0]]
            weight *= np.prod([world.chains[chain][step] for step in itertools.pairwise(walk)])
            row = list(walk)
            row.insert(world.slots[template, 0], num_generic + fact)
            row.insert(world.slots[template, 1], num_generic + num_facts + fact)
            for length in range(1, len(row) + 1):
                totals[tuple(row[:length])] += weight
    return totals


@pytest.mark.parametrize("prior", ["train", "full", "mixed"])
@pytest.mark.parametrize("name", WORLDS)
def test_every_prefix_matches_enumeration(name, prior):
    oracle = BayesOracle(prior, **WORLDS[name])
    totals, vocab = prefix_probabilities(oracle.world, prior), range(oracle.config.vocab_size)
    for length in range(1, 6):
        prefixes = list(itertools.product(vocab, repeat=length))  # most are impossible, and must give NaN
        joint = torch.tensor([[totals.get((*prefix, token), 0) for token in vocab] for prefix in prefixes]).double()
        logits = oracle(torch.tensor(prefixes), logits_to_keep=1)["logits"]
        assert_close(logits[:, 0], (joint / joint.sum(1, keepdim=True)).log().float(), equal_nan=True)


def test_a_roll_out_matches_one_pass_over_its_tokens():
    oracle = BayesOracle("full", div=0.2)
    sequences, logits = complete(oracle, Sampler(oracle.world, "test_ood").scoring_rows(0, 16))
    assert_close(logits, oracle(sequences)["logits"][:, 24:-1])


def test_long_evidence_against_a_template_does_not_rule_it_out():
    chains = [[[0.999, 0.001]] * 2, [[0.001, 0.999]] * 2]
    oracle = BayesOracle(seq_len=400, chains=chains, slots=[[199, 300], [198, 200]], num_facts=1, div=1)
    logits = oracle(torch.tensor([[0] * 198 + [2, 0]]), logits_to_keep=1)["logits"]
    assert logits.exp().flatten().tolist() == [0, 0, 0, 1]


def test_scores_by_prior():
    config = run_config(div=0.2, test_size=32).options
    train, full, mixed = (oracle_scores(config, prior) for prior in ("train", "full", "mixed"))
    assert "test_ood" not in train
    assert train["test_id"]["acc_fact"] == full["test_ood"]["acc_fact"] == full["test_ood"]["acc_pos"] == 1
    assert full["test_ood"]["loss_stat"] == pytest.approx(0, abs=1e-6)  # the slots name the chain
    assert mixed["test_structural_ood"]["loss_stat"] < full["test_structural_ood"]["loss_stat"] / 5


def test_cached_scores_cannot_be_spoilt():
    options = WORLDS["both vary"] | {"test_size": 4}
    oracle_scores(options)["test_id"].clear()
    assert oracle_scores(options)["test_id"]["acc_fact"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BayesOracle("ful"), "did you mean 'full'"),
        (lambda: BayesOracle(dvi=0.2), "unknown option 'dvi'"),
        (lambda: BayesOracle(world={}, div=0.2), "world and div"),
        (lambda: BayesOracle(world="runs/a"), "give a World"),
        (lambda: BayesOracle(world={"task": "circuits"}), "has no SSDM world"),
        (lambda: BayesOracle()(torch.tensor([[0, 203]])), "holds 203"),
        (lambda: BayesOracle()(torch.tensor([0, 1])), r"shape \(2,\)"),
        (lambda: oracle_scores({"div": 0.2}), "test_size=None"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
