"""Does `select` beat a random sample? Trains a model on each selection, and prints the accuracies.

    python benchmarks/selection.py DATA_FOLDER --arms random default --seeds 0 1 2 3
    python benchmarks/selection.py DATA_FOLDER --model lora --settings cogs:200 scan:400

Each seed holds out a fifth of the true structures as novel, and some other rows as usual. The arms choose from the
rest, and see no true structure. Finished runs are kept in --output_dir, so the same command resumes. The arms `dpp` and
`semhash` need `pip install pyversity semhash`.
"""

import argparse
import contextlib
import io
import itertools
import json
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import public_data

import hf_diversity
from hf_diversity.core.seeds import stream
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.pool import Choice, Pool
from hf_diversity.data.example import Example
from hf_diversity.scan.grammar import in_words
from hf_diversity.structures.auto import choose_finder
from hf_diversity.structures.ngrams import count_tokens

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DATASETS = {"cogs": public_data.cogs, "scan": public_data.scan, "advising": public_data.advising}
SETTINGS = ["cogs:1000", "scan:400", "advising:400"]
TEST_SIZE, LORA_TEST_SIZE = 400, 100
TRAINING: dict[str, dict[str, Any]] = {
    "scratch": {"preset": "scratch"},
    "decayed": {"preset": "scratch", "weight_decay": 0.7},
    "lora": {"preset": "finetune", "model_name_or_path": "HuggingFaceTB/SmolLM2-135M", "num_train_epochs": 3},
}
QUIETLY = {"match": "text", "num_workers": 1, "disable_tqdm": True}
FIGURES = ("num_structures", "effective_num_structures", "effective_num_rows", "semantic_distance")


@cache
def load(name: str, folder: Path) -> tuple[list[Example], list[str]]:
    examples, truth = zip(*DATASETS[name](folder), strict=True)
    return [example._replace(prompt=f"{example.prompt}\n") for example in examples], list(truth)


class Trial:
    """One dataset as one seed splits it, with a budget and the model that is trained."""

    def __init__(self, setting: str, seed: int, arguments: argparse.Namespace) -> None:
        name, budget = setting.split(":")
        self.name, self.budget, self.seed = name, int(budget), seed
        self.model, self.folder = arguments.model, arguments.output_dir
        size = LORA_TEST_SIZE if self.model == "lora" else TEST_SIZE
        self.examples, truth = load(name, arguments.data)
        order = stream(seed, "benchmark", "rows").permutation(len(truth)).tolist()
        structures = stream(seed, "benchmark", "structures").permutation(sorted(set(truth))).tolist()
        novel: dict[str, list[int]] = {structure: [] for structure in structures[: len(structures) // 5]}
        usual: list[int] = []
        for row in order:
            novel.get(truth[row], usual).append(row)
        in_turn = [row for turn in itertools.zip_longest(*novel.values()) for row in turn if row is not None]
        self.tests, self.rows = {"test_id": usual[:size], "test_ood": in_turn[:size]}, np.array(usual[size:])

    @cached_property
    def pool(self) -> Pool:
        examples = [self.examples[row] for row in self.rows]
        return Pool(examples, [label.structure for label in choose_finder(examples).label(examples)])

    @cached_property
    def tokens(self) -> np.ndarray:
        return count_tokens(f"{example.prompt}{example.completion}" for example in self.pool.examples)

    @cached_property
    def vectors(self) -> np.ndarray:
        """Of the prompts."""
        if not (path := self.folder / f"{self.name}.npy").exists():
            from hf_diversity.structures.embeddings import embed

            np.save(path, embed([example.prompt for example in self.examples], ENCODER))
        return np.load(path)[self.rows]

    def records(self, rows: Any) -> list[dict[str, str]]:
        spell = in_words if (self.model, self.name) == ("lora", "scan") else str
        examples = (self.examples[row] for row in rows)
        return [{"prompt": each.prompt, "completion": spell(each.completion)} for each in examples]


def _rows(choices: list[Choice]) -> list[int]:
    return [choice.row for choice in choices]


def equal_tokens(trial: Trial) -> list[int]:
    """The default, with only as many tokens as the random sample has."""
    budget = int(trial.tokens[ARMS["random"](trial)].sum())
    return _rows(trial.pool.select(budget, seed=trial.seed, costs=trial.tokens))


def dpp(trial: Trial) -> list[int]:
    from pyversity import diversify

    return diversify(trial.vectors, np.ones(len(trial.rows)), trial.budget, "dpp", diversity=1.0).indices.tolist()


def semhash(trial: Trial) -> list[int]:
    """A random sample of what SemHash's deduplication keeps, filled up from the rest if that is too little."""
    from semhash import SemHash

    records = [{"text": example.prompt, "row": row} for row, example in enumerate(trial.pool.examples)]
    index = SemHash.from_embeddings(trial.vectors, records, model=None, columns=["text"])
    kept = {record["row"] for record in index.self_deduplicate().selected}
    shuffled = _rows(trial.pool.sample(len(records), trial.seed))
    return sorted(shuffled, key=lambda row: row not in kept)[: trial.budget]


def selected(trial: Trial, balance: float, pick: Any) -> list[int]:
    return _rows(trial.pool.select(trial.budget, balance, pick, trial.seed))


STRATEGIES = {
    f"--balance {balance} --pick {pick}": (balance, pick) for balance in (0.5, 0, 1) for pick in ("diverse", "random")
}
GRID = {
    flags: "default" if how == SelectOptions(budget=1).strategy else "{1}{0}".format(*how)
    for flags, how in STRATEGIES.items()
}
"""By the flags of `select`, the name of an arm."""
ARMS: dict[str, Callable[[Trial], list[int]]] = {
    "random": lambda trial: _rows(trial.pool.sample(trial.budget, trial.seed)),
    **{GRID[flags]: partial(selected, balance=balance, pick=pick) for flags, (balance, pick) in STRATEGIES.items()},
    "equal_tokens": equal_tokens,
    "dpp": dpp,
    "semhash": semhash,
}


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        with contextlib.redirect_stdout(io.StringIO()):
            result = compute()
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def result_of(trial: Trial, arm: str) -> dict[str, Any]:
    folder = trial.folder / f"{trial.model}-{trial.name}-{trial.budget}-{arm}-{trial.seed}"
    return remembered(folder / "result.json", partial(run, trial, arm, folder))


def run(trial: Trial, arm: str, folder: Path) -> dict[str, Any]:
    (data := folder / "data").mkdir(parents=True, exist_ok=True)
    rows = ARMS[arm](trial)
    for split, members in {"train": trial.rows[rows], **trial.tests}.items():
        (data / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in trial.records(members)))
    start, options = time.process_time(), {"task": "table", "dataset": data, "seed": trial.seed} | QUIETLY
    scores = hf_diversity.load_results(hf_diversity.sweep(**options | TRAINING[trial.model], output_dir=folder / "run"))
    scores = scores[(scores.step == scores.step.max()) & (scores.metric == "acc_answer")].set_index("split").value
    result = {"model": trial.model, "dataset": trial.name, "budget": trial.budget, "arm": arm, "seed": trial.seed}
    result |= {"rows": len(rows), "tokens": int(trial.tokens[rows].sum()), "seconds": time.process_time() - start}
    return result | {"usual": scores["test_id"], "novel": scores["test_ood"]}


def audited(folder: Path) -> dict[str, Any]:
    """A run's result, with what `audit` says of its rows."""
    result = json.loads((folder / "result.json").read_text())
    for name, split in (("usual", "test_id"), ("novel", "test_ood")):
        audit = hf_diversity.audit(folder / "data" / "train.jsonl", folder / "data" / f"{split}.jsonl")
        result[f"share_at_risk_{name}"] = audit.test.share_at_risk
        result[f"lacks_part_or_word_{name}"] = sum(risk.lacks != "structure" for risk in audit.test.at_risk)
    return result | {figure: getattr(audit, figure) for figure in FIGURES}


def report(results: pd.DataFrame) -> None:
    keys = ["model", "dataset", "budget", "seed"]
    baseline = results[results.arm == "random"][[*keys, "usual", "novel"]]
    results = results.merge(baseline, how="left", on=keys, suffixes=("", "_random"))
    columns = {"seeds": ("seed", "count")} | {name: (name, "mean") for name in ("rows", "tokens", "seconds")}
    for split in ("usual", "novel"):
        results[f"{split}_gain"] = results[split] - results[f"{split}_random"]
        columns |= {split: (split, "mean"), f"{split}_gain": (f"{split}_gain", "mean")}
        columns[f"{split}_error"] = (f"{split}_gain", "sem")
    print(results.groupby(["model", "dataset", "budget", "arm"]).agg(**columns).round(3).to_string())
    print("\nSpearman's correlation of audit's figures with accuracy, over the runs from scratch of one budget")
    equal = results[results.model == "scratch"]
    for (name, runs), split in itertools.product(equal.groupby(["dataset", "budget"]), ("usual", "novel")):
        figures = [*FIGURES, f"share_at_risk_{split}", f"lacks_part_or_word_{split}"]
        correlations = runs[[*figures, split]].corr("spearman")[split].drop(split)
        print(*name, split, f"{len(runs)} runs", correlations.round(2).to_dict())


def new_parser(description: str, settings: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="The folder that public_data.py describes.")
    parser.add_argument("--settings", nargs="*", default=settings, help=f"Each as DATASET:BUDGET. Default: {settings}")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2, 3])
    parser.add_argument("--model", choices=TRAINING, default="scratch")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/selection"))
    return parser


def main() -> None:
    parser = new_parser(__doc__, SETTINGS)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=["random", "default"])
    arguments = parser.parse_args()
    for seed, setting in itertools.product(arguments.seeds, arguments.settings):
        trial = Trial(setting, seed, arguments)
        for arm in arguments.arms:
            print(result_of(trial, arm), flush=True)
    folders = [path.parent for path in sorted(arguments.output_dir.glob("*/result.json"))]
    report(pd.DataFrame([remembered(folder / "audited.json", partial(audited, folder)) for folder in folders]))


if __name__ == "__main__":
    main()
