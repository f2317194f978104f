"""The library calls that everything.py times. `calls.py NAME SIZE ...` prints the seconds of one.

A function prepares its inputs and returns the call. Each stock way gives the same columns, or the same score.
"""

import random
import sys
import time

import datasets
import evaluate
import made_up
import numpy as np
import torch

from hf_diversity import dataset_path, metric_path
from hf_diversity.data.formats import examples_of
from hf_diversity.data.options import DataOptions
from hf_diversity.data.tables import read_table
from hf_diversity.integrations.ssdm import FEATURES
from hf_diversity.ssdm.options import WorldOptions
from hf_diversity.ssdm.world import World

WORLDS = {"usual": {"div": 0.2}, "wide": {"div": 0.2, "num_facts": 1_000, "seq_len": 128, "num_generic": 20}}
BATCH_SIZE = 32


def ssdm(size, world):
    datasets.load_dataset(dataset_path("ssdm"), train_size=1, test_size=1)  # loads the sampler, as an import would
    return lambda: datasets.load_dataset(dataset_path("ssdm"), train_size=size, test_size=1, **WORLDS[world])


def stock_ssdm(size, world):
    """A generator function that draws a row at a time with NumPy."""
    world = World.from_options(WorldOptions(**WORLDS[world]))
    _, num_facts, num_generic = world.options.shape
    pairs, cdfs, random = np.argwhere(world.exposure), world.chains.cumsum(-1), np.random.default_rng(0)

    def rows():
        for template, fact in pairs[random.integers(len(pairs), size=size)]:
            tokens = [random.choice(num_generic, p=world.stationary[template])]
            for uniform in random.random(world.options.seq_len - 3):
                tokens.append(cdfs[template, tokens[-1], :-1].searchsorted(uniform))
            for slot, token in zip(world.slots[template], (world.sources[fact], world.targets[fact]), strict=True):
                tokens.insert(slot, token)
            where = template, template, fact, *world.slots[template], world.fact_frequencies[fact]
            about = num_generic, num_facts, world.chains[template], world.targets[world.exposure[template]]
            yield dict(zip(FEATURES, (tokens, *where, *about), strict=True))

    return lambda: datasets.Dataset.from_generator(rows, FEATURES)


def circuits(size):
    return lambda: datasets.load_dataset(dataset_path("circuits"), budget=size, depth=5, component_depth=2)


def gsm8k(size):
    return lambda: datasets.load_dataset(dataset_path("gsm8k"), dataset="gsm8k", budget=size, arm="semantic")


def answers(size, kind):
    rng, module = random.Random(size), evaluate.load(metric_path("acc_answer"))
    references, predictions = zip(*(made_up.ANSWERS[kind](rng) for _ in range(size)), strict=True)

    def call():
        scores = module.compute(predictions=predictions, references=references)
        assert scores["acc_answer"] == scores[f"matched_as_{kind}"] == 1, scores

    return call


def read(size, path):
    return lambda: examples_of(read_table(path), DataOptions())


def texts(size, name):
    rows = datasets.load_dataset(dataset_path("circuits"), budget=size, num_realizations=10, depth=5)["train"][:]
    module = evaluate.load(metric_path(name))
    return lambda: module.compute(predictions=rows["completion"], references=rows["completion"])


def metric(size, name, wrap=lambda module, _: module):
    rows = datasets.load_dataset(dataset_path("ssdm"), train_size=BATCH_SIZE, **WORLDS["wide"])["train"][:]
    batch = {"predictions": torch.tensor(rows["input_ids"]), "references": rows}
    if name.startswith("loss"):
        batch["logits"] = torch.randn(BATCH_SIZE, 64, 2_020)
    module = wrap(evaluate.load(metric_path(name)), batch)

    def call():
        for _ in range(size // BATCH_SIZE):
            module.add_batch(**batch)
        module.compute()

    return call


def stock_metric(size, name):
    """The same score behind evaluate's own `add_batch` and `compute`, which pass every input through Arrow."""

    def wrap(ours, batch):
        batch["references"] = datasets.Dataset.from_dict(batch["references"]).to_list()
        features = {"predictions": FEATURES["input_ids"], "references": dict(FEATURES)}
        features |= {"logits": datasets.Array2D((64, 2_020), "float32")} if "logits" in batch else {}

        class Stock(evaluate.Metric):
            def _info(self):
                return evaluate.MetricInfo("", "", datasets.Features(features))

            def _compute(self, **inputs):
                return ours.compute(**{name: list(values) for name, values in inputs.items()})

        return Stock(keep_in_memory=True)

    return metric(size, name, wrap)


if __name__ == "__main__":
    datasets.disable_progress_bars()
    call = globals()[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
    began = time.perf_counter()
    call()
    print(time.perf_counter() - began)
