"""Each metric against the paper's equations, worked out here one token at a time."""

import math
from concurrent.futures import ThreadPoolExecutor

import datasets
import evaluate
import numpy as np
import pytest
import torch
import transformers

from hf_diversity import InputError, complete

NAMES = ["acc_fact", "acc_pos", "acc_mem", "loss_fact", "loss_pos", "loss_stat"]
GENERIC, FACTS, VOCAB, HALF = range(3), range(3, 13), 15, 4  # the model has two tokens that the world lacks


@pytest.fixture(scope="module")
def rows():
    options = {"num_templates": 4, "num_facts": 5, "seq_len": 8, "train_size": 1, "test_size": 60}
    return datasets.load_dataset("dataset_scripts/ssdm", split="test_ood", **options)


@pytest.fixture(scope="module")
def outputs(rows):
    rng, sequences = np.random.default_rng(0), np.array(rows["input_ids"])
    noise = rng.integers(VOCAB, size=(len(rows), HALF))
    sequences[:, HALF:] = np.where(rng.random(noise.shape) < 0.5, noise, sequences[:, HALF:])
    sequences[0, HALF:] = 5  # no generic token
    return sequences, rng.normal(size=(len(rows), HALF, VOCAB)).astype(np.float32)


def by_hand(row, sequence, logits):
    slot, target = row["target_position"], row["input_ids"][row["target_position"]]
    probs = {HALF + step: [math.exp(x) / sum(map(math.exp, own)) for x in own] for step, own in enumerate(logits)}
    others = [position for position in probs if position != slot]
    forward, reverse = [], []
    for position in (position for position in probs if sequence[position] in GENERIC):
        chain = row["transitions"][[token for token in sequence[:position] if token in GENERIC][-1]]
        model = [p / sum(probs[position][:3]) for p in probs[position][:3]]
        forward.append(sum(p * math.log(p / q) for p, q in zip(model, chain, strict=True)))
        reverse.append(sum(q * math.log(q / p) for p, q in zip(model, chain, strict=True)))
    return {
        "acc_fact": sequence[slot] == target,
        "acc_pos_target": sequence[slot] in FACTS,
        "acc_pos": ((sequence[slot] in FACTS) + np.mean([sequence[position] in GENERIC for position in others])) / 2,
        "acc_mem": sequence[slot] in row["seen_targets"],
        "loss_fact": -math.log(probs[slot][target]),
        "loss_pos": -math.log(sum(probs[slot][3:13])) - np.mean([math.log(sum(probs[at][:3])) for at in others]),
        "loss_stat": np.mean(forward) if forward else np.nan,
        "reverse": np.mean(reverse) if reverse else np.nan,
    }


@pytest.fixture(scope="module")
def wanted(rows, outputs):
    each = [by_hand(*example) for example in zip(rows, *(part.tolist() for part in outputs), strict=True)]
    means = {name: np.nanmean([example[name] for example in each]) for name in each[0]}
    return means | {"num_left_out": sum(np.isnan(example["loss_stat"]) for example in each)}


@pytest.fixture
def every_metric():
    return evaluate.combine([f"metrics/{name}" for name in NAMES])


def but_reverse(wanted):
    return pytest.approx({name: value for name, value in wanted.items() if name != "reverse"}, rel=1e-5)


def test_all_metrics_in_every_form_of_input(rows, outputs, wanted, every_metric):
    assert wanted["num_left_out"] > 0
    for convert in (np.array, np.ndarray.tolist, torch.tensor, lambda array: list(torch.tensor(array))):
        sequences, logits = map(convert, outputs)
        for references in (rows, rows[:], list(rows), rows.with_format("torch")[:], list(rows.with_format("torch"))):
            assert every_metric.compute(sequences, references, logits=logits) == but_reverse(wanted)
    reverse = every_metric.compute(outputs[0][:, HALF:], rows, logits=outputs[1], reverse=True)
    assert reverse["loss_stat"] == pytest.approx(wanted["reverse"], rel=1e-5)


def test_batches_and_single_examples_add_up(rows, outputs, wanted, every_metric):
    sequences, logits = outputs
    every_metric.add(sequences[0], rows[0], logits=logits[0])
    every_metric.add_batch(sequences[1:9], rows[1:9], logits=logits[1:9])
    assert every_metric.compute(sequences[9:], rows[9:], logits=logits[9:]) == but_reverse(wanted)


def test_several_processes(rows, outputs, wanted):
    metrics = [evaluate.load("metrics/acc_fact", num_process=2, process_id=index) for index in (0, 1)]
    for metric, part in zip(metrics, (slice(7), slice(7, None)), strict=True):
        metric.add_batch(predictions=outputs[0][part], references=rows[part])
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda metric: metric.compute(), metrics)) == [{"acc_fact": wanted["acc_fact"]}, None]


def test_plain_target_tokens(rows):
    acc_fact = evaluate.load("metrics/acc_fact")
    for convert in (list, np.array, torch.tensor):
        assert acc_fact.compute(predictions=convert([5, 7]), references=convert([5, 8])) == {"acc_fact": 0.5}
    assert acc_fact.compute(predictions=[8 + rows[0]["fact"], 0], references=rows[:2]) == {"acc_fact": 0.5}


def test_ignored_references_do_not_count():
    acc_fact = evaluate.load("metrics/acc_fact")
    acc_fact.add(prediction=4, reference=-100)
    assert acc_fact.compute(predictions=[5, 7, -100, 6], references=[5, 8, -100, -100]) == {"acc_fact": 0.5}


def ideal_logits(rows):
    """The output of a model that knows the chains, the slots and the facts, on whole sequences."""
    probs = torch.full((len(rows), 2 * HALF, VOCAB), 1e-6)
    for index, row in enumerate(rows):
        ids, state = row["input_ids"], 0
        for position, token in enumerate([*ids[1:], 0]):
            state = ids[position] if ids[position] in GENERIC else state
            if token in GENERIC:
                probs[index, position, :3] += torch.tensor(row["transitions"][state])
            else:
                probs[index, position, token] = 1
    return probs.log()


@pytest.mark.parametrize("name", ["loss_fact", "loss_pos", "loss_stat"])
def test_shifted_logits_and_probabilities_are_refused(rows, name):
    metric, ids, logits = evaluate.load(f"metrics/{name}"), torch.tensor(rows["input_ids"][:]), ideal_logits(rows)
    for right in (logits, logits[:, :-1], logits[:, HALF - 1 : -1], logits.log_softmax(-1)):
        assert metric.compute(predictions=ids, references=rows, logits=right)[name] < 0.01
    for wrong, message in [
        (logits[:, 1:], "shifted by one.*before"),
        (logits[:, HALF:], "shifted by one.*before"),
        (logits.roll(1, 1), "shifted by one.*after"),
        (20.0 * torch.nn.functional.one_hot(ids, VOCAB), "shifted by one.*after"),
        (logits.softmax(-1).bfloat16(), "probabilities"),
        (logits.index_fill(2, torch.tensor(0), torch.inf), "infinity"),
    ]:
        with pytest.raises(InputError, match=message):
            metric.compute(predictions=ids, references=rows, logits=wrong)


def test_a_model_that_only_misplaces_its_facts_is_scored(rows):
    logits, slots = ideal_logits(rows), torch.tensor(rows["target_position"][:])
    logits[range(len(rows)), slots] = logits[range(len(rows)), slots - 1]
    logits[range(len(rows)), slots - 1, 3:] = -30
    assert evaluate.load("metrics/loss_fact").compute(predictions=logits, references=rows)["loss_fact"] > 5


def test_mismatched_inputs(rows, outputs):
    sequences, logits = outputs
    for name, inputs, message in [
        ("acc_fact", {"predictions": [5, 7, 9], "references": [5, 8]}, "3 predictions for 2 references"),
        ("acc_fact", {"predictions": [5.5], "references": [5]}, "fractions"),
        ("acc_fact", {"predictions": [5], "references": [-100]}, "nothing to score"),
        ("acc_fact", {"predictions": [5], "references": [-1]}, "-1, which is no token"),
        ("acc_pos", {"references": rows[:] | {"input_ids": np.full_like(sequences, -100)}}, "masked labels"),
        ("acc_fact", {"predictions": [], "references": []}, "nothing to score"),
        ("acc_pos", {"predictions": sequences[::-1]}, "does not start with the prompt"),
        ("acc_pos", {"predictions": sequences[:, :7]}, "give whole sequences"),
        ("acc_pos", {"predictions": [[1], [1, 2]]}, "equal length"),
        ("acc_mem", {"references": rows.remove_columns("seen_targets")}, "no column 'seen_targets'"),
        ("loss_fact", {}, "pass them as logits="),
        ("loss_pos", {"logits": logits[..., :9]}, "logits has shape"),
        ("loss_stat", {"logits": logits, "revers": True}, "did you mean 'reverse'"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate.load(f"metrics/{name}").compute(**{"predictions": sequences, "references": rows} | inputs)


@pytest.mark.parametrize("family", ["gpt2", "llama", "mamba"])
def test_complete_with_any_causal_model(family, rows):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    config = transformers.AutoConfig.for_model(family, vocab_size=VOCAB, initializer_range=0.5, **sizes, **ids)
    model = transformers.AutoModelForCausalLM.from_config(config)
    sequences, logits = complete(model, rows)
    assert model.training
    assert torch.equal(sequences, complete(model, rows, batch_size=7).sequences)
    assert not torch.equal(sequences, complete(model, rows, seed=1).sequences)
    whole = model.eval()(sequences).logits
    torch.testing.assert_close(logits, whole[:, HALF - 1 : -1], atol=1e-4, rtol=1e-4)
    greedy = model.generate(sequences[:, :HALF], max_new_tokens=HALF, do_sample=False)
    assert torch.equal(complete(model, rows, greedy=True).sequences, greedy)

    loss_pos = evaluate.load("metrics/loss_pos")
    by_step = loss_pos.compute(predictions=sequences, references=rows, logits=logits)
    assert loss_pos.compute(predictions=sequences, references=rows, logits=whole) == pytest.approx(by_step, rel=1e-4)


def test_complete_samples_the_whole_vocabulary_at_temperature_one(rows):
    config = transformers.GPT2Config(vocab_size=90, n_embd=8, n_layer=1, n_head=1, initializer_range=0.3)
    sequences, logits = complete(transformers.GPT2LMHeadModel(config), rows[[0] * 20_000], batch_size=20_000)
    shares = torch.bincount(sequences[:, HALF], minlength=90) / 20_000
    torch.testing.assert_close(shares, logits[0, 0].softmax(-1), atol=0.01, rtol=0)
    config.vocab_size = 9
    with pytest.raises(InputError, match="vocab_size is 9, but these rows need 13"):
        complete(transformers.GPT2LMHeadModel(config), rows)
