"""A race between selections: which to train in the next round, and how much each gains over a random sample.

The pilots of a round share their seed and their test rows, so a score is the round's level plus the selection's effect
plus noise. Least squares gives the effects, also when a selection has left the race, and the residuals give the noise.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

RANDOM = "random"
MAX_CHALLENGERS = 2  # after the first round, beside the random sample


class Gain(NamedTuple):
    mean: float
    error: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Race:
    rounds: Sequence[Mapping[str, float]]
    """Each round's score for the selections that ran in it. More is better, and the first round has them all."""
    least_noise: float
    """What the luck of the test rows alone gives one score, as a standard deviation."""
    confidence: float
    incumbent: str = RANDOM
    """It is recommended unless another leads it by more than a standard error."""

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for scores in self.rounds for name in scores))

    def gain(self, name: str, over: str = RANDOM) -> Gain:
        effects, covariance, freedom = self._fit
        contrast = np.zeros(len(effects))
        contrast[self.names.index(name)] += 1
        contrast[self.names.index(over)] -= 1
        mean, error = float(contrast @ effects), math.sqrt(max(0, contrast @ covariance @ contrast))
        reach = error * float(stats.t.isf((1 - self.confidence) / 2, max(1, freedom)))
        return Gain(mean, error, (mean - reach, mean + reach))

    @property
    def challengers(self) -> list[str]:
        """The selections of the last round but for the random sample, best first."""
        return sorted(self.rounds[-1].keys() - {RANDOM}, key=lambda name: (-self.gain(name).mean, name))

    @property
    def winner(self) -> str:
        leader = max([*self.challengers[:1], RANDOM], key=lambda name: self.gain(name).mean)
        lead = self.gain(leader, self.incumbent)
        return leader if lead.mean > lead.error else self.incumbent

    def next_round(self) -> list[str]:
        """Those who are still close, with the random sample; or none, if more rounds would change little."""
        leader, *others = self.challengers
        margin = 3 if len(self.rounds) == 1 else 1  # one round shows no noise but that of the test rows
        close = [name for name in others if (lead := self.gain(leader, name)).mean <= margin * lead.error]
        low, high = self.gain(leader).interval
        if len(self.rounds) > 1 and not close and (low > 0 or high < 0):
            return []
        return list(dict.fromkeys([RANDOM, self.incumbent, *[leader, *close][:MAX_CHALLENGERS]]))

    @cached_property
    def _fit(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The effects and the rounds' levels, their covariance, and the degrees of freedom of the noise."""
        cells = [(index, name, score) for index, scores in enumerate(self.rounds) for name, score in scores.items()]
        design, scores = (
            np.zeros((len(cells), len(self.names) + len(self.rounds))),
            np.array([each[2] for each in cells]),
        )
        for row, (index, name, _) in zip(design, cells, strict=True):
            row[[self.names.index(name), len(self.names) + index]] = 1
        inverse, freedom = np.linalg.pinv(design), len(cells) - design.shape[1] + 1
        effects = inverse @ scores
        variance = np.square(scores - design @ effects).sum() / freedom if freedom > 0 else 0
        return effects, max(variance, self.least_noise**2) * inverse @ inverse.T, freedom
