"""A model's scores on test problems, from greedy generation, with the verdict on each completion.

Where a problem's answer holds a number, the numbers are compared as `metrics/acc_answer` does, and generation stops
once a marked answer is complete. Otherwise the whole completion must equal the answer, but for spacing at its ends.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from scipy.stats import binomtest
from tqdm import tqdm

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import SplitScores
from hf_diversity.data import tables
from hf_diversity.kernels.cuda_graphs import moved
from hf_diversity.training.finetuning import batches
from hf_diversity.training.finetuning.data import Data, Split
from hf_diversity.training.finetuning.generation import Completion, generate
from hf_diversity.training.finetuning.memory import ENOUGH_TOKENS
from hf_diversity.training.finetuning.problems import Problem
from hf_diversity.training.finetuning.team import Team, unsharded
from hf_diversity.word_problems import answers


class Results(NamedTuple):
    scores: SplitScores
    verdicts: dict[str, list[tables.Row]]

    def write_verdicts(self, folder: Path, suffix: str = "") -> None:
        for split, verdicts in self.verdicts.items():
            tables.write_rows(folder / f"{split}{suffix}.jsonl", verdicts, overwrite=True)


def score(model: Any, data: Data, team: Team, disable_tqdm: bool = True) -> Results:
    """Each process takes its share of the problems, and all get the results."""
    mine = {name: range(team.rank, len(split.rows), team.size) for name, split in data.tests.items()}
    completions = {
        (name, index): _completion(model, data, data.tests[name], index) for name in mine for index in mine[name]
    }
    with (
        unsharded(model),
        tqdm(desc="Scoring", total=len(completions), leave=False, disable=disable_tqdm or team.rank > 0) as bar,
    ):
        generate(model, list(completions.values()), bar.update)
        losses = {name: _summed_loss(model, data.tests[name], mine[name]) for name in mine}
    judged = {
        (name, index): _verdict(data.tests[name].problems[index], data.tokenizer.decode(each.tokens), each.stop)
        for (name, index), each in completions.items()
    }
    shares = team.gather((judged, losses))
    judged = {key: verdict for share, _ in shares for key, verdict in share.items()}
    results = Results({}, {})
    for name, split in data.tests.items():
        verdicts = results.verdicts[name] = [judged[name, index] for index in range(len(split.rows))]
        loss = sum(share[name] for _, share in shares) / sum(len(row.labels) for row in split.rows)
        results.scores[name] = summarize(verdicts) | {"loss": loss}
    return results


def summarize(verdicts: list[tables.Row]) -> dict[str, float]:
    """The interval is Wilson's, at 95%."""
    num_right, count = sum(verdict["is_right"] for verdict in verdicts), len(verdicts)
    low, high = binomtest(num_right, count).proportion_ci(method="wilson")
    return {
        "acc_answer": num_right / count,
        "acc_answer_low": float(low),
        "acc_answer_high": float(high),
        "acc_answer_strict": sum(verdict["is_right_strict"] for verdict in verdicts) / count,
        "unfinished": sum(verdict["stop"] == "length" for verdict in verdicts) / count,
    }


def accuracy_text(scores: dict[str, float]) -> str:
    return "{acc_answer:.3f} (95% interval {acc_answer_low:.3f} to {acc_answer_high:.3f})".format(**scores)


def _completion(model: Any, data: Data, split: Split, index: int) -> Completion:
    tokenizer, row = data.tokenizer, split.rows[index]
    own = model.generation_config.eos_token_id
    end_tokens = {tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])} - {None}
    has_answered: Callable[[list[int]], bool] = functools.partial(
        _has_answered, tokenizer, _is_numeric(split.problems[index].answer)
    )
    return Completion(row.prompt, data.room_after(row), end_tokens, has_answered)


def _has_answered(tokenizer: Any, is_numeric: bool, tokens: list[int]) -> bool:
    return is_numeric and answers.has_answered(tokenizer.decode(tokens))


def _verdict(problem: Problem, text: str, stop: str | None) -> tables.Row:
    right, strictly = (
        answers.is_right(text, problem.answer, strict)
        if _is_numeric(problem.answer)
        else text.strip() == problem.answer.strip()
        for strict in (False, True)
    )
    found = {"completion": text, "is_right": right, "is_right_strict": strictly, "stop": stop}
    return {"prompt": problem.prompt, "reference": problem.answer} | found


def _is_numeric(answer: str) -> bool:
    try:
        answers.read_reference(answer)
    except InputError:
        return False
    return True


@torch.no_grad()
def _summed_loss(model: Any, split: Split, indices: range) -> float:
    rows, longest = [split.rows[index] for index in indices], max(len(row.tokens) for row in split.rows)
    passes = batches.batches_of(model, rows, ENOUGH_TOKENS[model.device.type], longest)
    return sum(float(batches.summed_loss(model, moved(batch, model.device), longest)) for batch in passes)
