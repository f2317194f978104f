import itertools
import random
import statistics

import numpy as np
import pytest

from hf_diversity.curation import diversity
from hf_diversity.curation.risks import find_risks
from hf_diversity.data.example import Example


def bigrams(text):
    return set(itertools.pairwise(["", *text.split(), ""]))


@pytest.mark.parametrize("num_rows", [1, 3, 9])
def test_rarefaction_is_the_mean_over_all_samples(num_rows):
    samples = itertools.combinations("aaaabbbcd", num_rows)
    expected = statistics.fmean(len(set(sample)) for sample in samples)
    assert diversity.expected_structures(np.array([4, 3, 1, 1]), num_rows) == pytest.approx(expected)


def test_the_forecast_of_new_structures_comes_true():
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, 5_001)
    sizes = rng.multinomial(4_000, chances := chances / chances.sum())
    expected = (1 - (1 - chances[sizes == 0]) ** 1_000).sum()
    assert diversity.expected_new_structures(sizes[sizes > 0], 1_000) == pytest.approx(expected, rel=0.1)
    assert diversity.expected_new_structures(np.array([5, 9]), 1_000) == 0


def test_near_copies_count_for_little():
    rng = random.Random(0)
    story = " ".join(f"w{place}" for place in range(40))
    unlike = [" ".join(f"w{rng.randrange(300)}" for _ in range(12)) for _ in range(50)]
    texts = [story] * 50 + [f"{story} {number}" for number in range(50)] + unlike
    groups = [range(start, start + 50) for start in (0, 50, 100)]
    sets = [[bigrams(texts[row]) for row in group] for group in groups]
    expected = [len(set.union(*group)) / statistics.fmean(map(len, group)) for group in sets]
    assert diversity.effective_rows(texts, groups).tolist() == pytest.approx(expected)
    assert expected[0] == 1 < expected[1] < 4 < 48 < expected[2]

    distances = [len(a ^ b) / len(a | b) for group in sets for a, b in itertools.combinations(group, 2)]
    assert diversity.mean_distance(texts, groups) == pytest.approx(statistics.fmean(distances), abs=0.03)
    assert diversity.mean_distance(texts, [[0], [1]]) is None


def test_each_risk_names_what_training_lacks():
    train, known = [Example("Al", "f(g(Al))")], {"f ( g ( _ ) )", "g ( f ( _ ) )"}
    test = {
        Example("Bo", "f(g(Bo))"): "f ( g ( _ ) )",
        Example("Al's son", "f(g(Bo))"): "f ( g ( _ ) )",
        Example("Al", "h(Al)"): "h ( _ )",
        Example("Al", "f(Al)"): "f ( _ )",
        Example("Al", "f(("): None,
    }
    risks = find_risks(train, known, list(test), list(test.values()), "brackets")
    assert [(risk.test_row, risk.lacks, risk.missing) for risk in risks] == [
        (1, "word", "Bo"),
        (2, "part", "h"),
        (3, "structure", "f ( _ )"),
    ]
