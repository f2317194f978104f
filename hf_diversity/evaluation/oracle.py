"""The oracle's scores on a run's own test rows: the same prompts, the same sampling noise and the same metrics."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import SplitScores
from hf_diversity.evaluation.ssdm import EvalSet, apply_single, evaluate
from hf_diversity.ssdm.described import world_options_in
from hf_diversity.ssdm.options import WorldOptions
from hf_diversity.ssdm.oracle import BayesOracle, Prior


def oracle_scores(eval_options: Mapping[str, Any], prior: Prior = "train") -> SplitScores:
    """Scores by split and metric, for a run's config or for world options with `test_size` and perhaps `greedy`.

    A split in which the prior rules out every prompt is absent. Runs that differ only in their model or their training
    share one cached result.
    """
    options = dict(eval_options)
    test_size, greedy = options.pop("test_size", None), options.pop("greedy", False)
    if not isinstance(test_size, int) or test_size < 1:
        raise InputError(f"test_size={test_size!r} will not do; give the number of prompts in each split, such as 256")
    return copy.deepcopy(_scores(world_options_in(options), test_size, greedy, prior))


@functools.lru_cache(maxsize=1024)
def _scores(options: WorldOptions, test_size: int, greedy: bool, prior: Prior) -> SplitScores:
    oracle = BayesOracle(prior, world=options)
    (scores,) = evaluate([EvalSet(oracle.world, test_size, greedy)], apply_single(oracle), oracle.device)
    return scores
