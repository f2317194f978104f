"""Chains of higher order, a DIV that changes, and the world in sentences."""

import collections
import itertools
import math

import numpy as np
import pytest
import torch
from test_world import world_with

from hf_diversity import BayesOracle, InputError
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.scores import Scores
from hf_diversity.tasks.sentences import Sentences
from hf_diversity.training.assembly import Placement, new_learner
from hf_diversity.training.options import Launch
from hf_diversity.training.presets import run_config


def context_of(tokens, base):
    return int("".join(map(str, tokens)), base)


@pytest.mark.parametrize(("order", "size"), [(2, 3), (3, 2)])
def test_rows_follow_a_chain_of_higher_order_from_its_stationary_start(order, size):
    world = world_with(structure="MC1Pos10", chain_order=order, num_generic=size)
    tokens = Sampler(world, "train").rows(0, 10_000)["input_ids"]
    walks, counts = tokens[tokens < size].reshape(-1, 48), np.zeros((size**order, size))
    contexts = sum(walks[:, shift : 48 - order + shift] * size ** (order - 1 - shift) for shift in range(order))
    np.add.at(counts, (contexts, walks[:, order:]), 1)
    assert counts / counts.sum(1, keepdims=True) == pytest.approx(world.chains[0], abs=0.03)
    first, last = (np.bincount(contexts[:, place], minlength=size**order) / 10_000 for place in (0, -1))
    assert first == pytest.approx(last, abs=0.02)


def test_loss_stat_reads_the_last_generic_tokens():
    world, rng = world_with(chain_order=2, num_templates=2, num_facts=2, seq_len=8), np.random.default_rng(0)
    rows = {name: torch.from_numpy(each) for name, each in Sampler(world, "test_id").scoring_rows(0, 20).items()}
    sequences = torch.cat([rows["input_ids"][:, :4], torch.from_numpy(rng.integers(5, size=(20, 4)))], 1).long()
    logits = torch.from_numpy(rng.normal(size=(20, 4, 7)))
    expected = []
    for sequence, chain, model in zip(
        sequences.tolist(), rows["transitions"], logits[..., :3].softmax(-1), strict=True
    ):
        contexts = {at: [token for token in sequence[:at] if token < 3][-2:] for at in range(4, 8) if sequence[at] < 3}
        each = [
            (model[at - 4] * (model[at - 4] / chain[context_of(last, 3)]).log()).sum() for at, last in contexts.items()
        ]
        expected.append(float(sum(each)) / len(each) if each else math.nan)
    assert Scores(rows, sequences, logits).loss_stat().tolist() == pytest.approx(expected, rel=1e-4, nan_ok=True)


def test_the_oracle_of_a_higher_order_matches_enumeration():
    oracle = BayesOracle(chain_order=2, num_generic=2, structure="MC2Pos1", num_facts=1, div=1, slots=[1, 4], seq_len=6)
    totals = collections.Counter()
    for chain, walk in itertools.product(oracle.world.chains, itertools.product(range(2), repeat=4)):
        moves = np.zeros((4, 4))
        for context, token in itertools.product(range(4), range(2)):
            moves[context, (2 * context + token) % 4] = chain[context, token]
        weight = np.linalg.matrix_power(moves, 4_096)[0, context_of(walk[:2], 2)]
        weight *= math.prod(chain[context_of(walk[at - 2 : at], 2), walk[at]] for at in (2, 3))
        row = (walk[0], 2, walk[1], walk[2], 3, walk[3])
        totals.update({row[:length]: weight for length in range(1, 7)})
    for prefix in (prefix for prefix in totals if len(prefix) < 6):
        expected = [totals[(*prefix, token)] / totals[prefix] for token in range(4)]
        assert oracle(torch.tensor([prefix]))["logits"][0, -1].exp().tolist() == pytest.approx(expected, abs=1e-5)


def test_a_schedule_changes_the_pairs_at_its_steps_and_ood_is_unseen_in_all():
    config = run_config(div=0.1, div_schedule="2:0.5,3:0.1", batch_size=500, num_layers=1)
    learner = new_learner([config], [None], Launch(), Placement(torch.device("cpu")))
    steps = [batch["input_ids"][0].numpy() for batch in learner.batches(0, 5)]
    for step, div in enumerate([0.1, 0.1, 0.5, 0.1, 0.1]):
        expected = Sampler(world_with(div=div), "train").rows(500 * step, 500 * (step + 1))["input_ids"]
        assert np.array_equal(steps[step], expected)
    splits = learner.tokens[0].eval_set.world.splits
    assert np.array_equal(splits["test_ood"], ~world_with(div=0.5).exposure)
    assert np.array_equal(splits["test_id"], world_with(div=0.1).exposure)


def test_sentences_keep_the_worlds_exposure():
    task = run_config("finetune", task="ssdm", div=0.2, num_facts=20).task
    splits, sentences = task.splits(), Sentences(world_with(div=0.2, num_facts=20))
    trained = {example.prompt: example.completion for example in splits["train"]}
    assert collections.Counter(trained.values()) == {f" {town}.": 2 for town in sentences.towns}
    assert all(trained[example.prompt] == example.completion for example in splits["test_id"])
    for example in splits["test_ood"]:
        assert example.prompt not in trained
        assert sentences.people[sentences.towns.index(example.completion.strip(" ."))] in example.prompt
    town = example.completion.strip(" .")
    verdicts = [
        task.score(example, text)["acc_fact"] for text in (f" {town}, of course", f" {town}x.", f" not {town}", "")
    ]
    assert verdicts == [True, False, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chain_order": 6}, "729 contexts"),
        ({"chain_order": 2, "chains": [[0.5, 0.5]] * 2}, "chain_order=2 needs 4"),
        ({"chain_order": 3, "num_templates": 2, "seq_len": 6}, "use seq_len=8"),
        ({"div_schedule": "5:0.2,5:0.3"}, "give rising steps"),
        ({"div_schedule": "5:0.25"}, "use 0.2 or 0.3"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        run_config(**options)
