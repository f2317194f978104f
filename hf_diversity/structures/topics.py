"""Topics: clusters of free prose. They tell what rows are about, not how they are built."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from hf_diversity.core.options import InputError
from hf_diversity.data.example import Example
from hf_diversity.structures.finder import Finder, Label

Embed = Callable[[Sequence[Example]], np.ndarray]

MAX_CHARACTERS = 1_000
NUM_DIMENSIONS = 100
FEW_ROWS = 100  # up to which every word counts, however rare or common
EMPTY = Label(reason="it has no word that tells rows apart, or no vector")
_WORD = r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]{2,}"


def text_of(example: Example) -> str:
    return f"{example.prompt[:MAX_CHARACTERS]}\n{example.completion[:MAX_CHARACTERS]}"


def fit(sample: Sequence[Example], embed: Embed | None = None, source: str | None = None) -> Finder:
    """k-means with √(rows / 2) clusters, on `embed`'s vectors or else on latent semantic analysis of the words."""
    vectorizer = TfidfVectorizer(token_pattern=_WORD, sublinear_tf=True, stop_words="english", dtype=np.float32)
    if len(sample) > FEW_ROWS:
        vectorizer.set_params(min_df=2, max_df=0.75, max_features=30_000)
    try:
        weights = vectorizer.fit_transform(map(text_of, sample))
        words = vectorizer.get_feature_names_out()
    except ValueError:  # no word is left
        weights, words = np.zeros((len(sample), 0)), np.array([])
    origin = f"clusters of the rows by {source or 'their words'}"
    if embed is None:
        if not len(words):
            return Finder(origin, lambda examples: [EMPTY] * len(examples))
        axes = np.eye(min(len(words), NUM_DIMENSIONS), dtype=np.float32)
        if len(words) > NUM_DIMENSIONS:
            axes = randomized_svd(weights, NUM_DIMENSIONS, n_iter=3, random_state=0)[2].T

        def embed(examples: Sequence[Example]) -> np.ndarray:
            return vectorizer.transform(map(text_of, examples)) @ axes

    count = math.ceil(math.sqrt(len(sample) / 2))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than clusters
        clusters = KMeans(count, max_iter=30, random_state=0).fit(normalize(embed(sample)))
    labels = []
    for topic in range(count):
        strengths = np.asarray(weights[clusters.labels_ == topic].sum(axis=0)).ravel()
        top = [words[word] for word in np.argsort(-strengths, kind="stable")[:3] if strengths[word]]
        labels.append(Label(f"topic {topic + 1}: {', '.join(top)}".rstrip(": ")))

    def label(examples: Sequence[Example]) -> list[Label]:
        vectors = normalize(embed(examples))
        if (size := vectors.shape[1]) != clusters.n_features_in_:
            raise InputError(
                f"the test set's vectors have {size} numbers, but training's have {clusters.n_features_in_}"
            )
        found = zip(clusters.predict(vectors), vectors.any(axis=1), strict=True)
        return [labels[topic] if has_vector else EMPTY for topic, has_vector in found]

    return Finder(origin, label)
