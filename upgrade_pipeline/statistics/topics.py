"""Groups texts into topics by their words. Needs no model, and is seeded."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

_MAX_TEXT_LENGTH = 1_000
_MAX_FEATURE_COUNT = 10_000
_DIMENSION_COUNT = 64
_TERMS_PER_TOPIC = 3
# A word of letters, or one character of a script that puts no spaces between words.
_TOKEN_PATTERN = r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]{2,}"


class Topics(NamedTuple):
    labels: NDArray[np.intp]
    """The topic index of each text."""
    terms: list[list[str]]
    """The terms that distinguish each topic."""


def find_topics(texts: Sequence[str], topic_count: int) -> Topics:
    """Cluster `texts` into at most `topic_count` topics, by k-means on reduced TF-IDF vectors."""
    return find_topics_at_scales(texts, [topic_count])[0]


def find_topics_at_scales(texts: Sequence[str], topic_counts: Sequence[int]) -> list[Topics]:
    """Return what `find_topics` does for each of `topic_counts`, vectorizing `texts` once."""
    vectorizer = TfidfVectorizer(
        token_pattern=_TOKEN_PATTERN,
        min_df=2,
        max_features=_MAX_FEATURE_COUNT,
        sublinear_tf=True,
        dtype=np.float32,
    )
    try:
        vectors = vectorizer.fit_transform(text[:_MAX_TEXT_LENGTH] for text in texts)
    except ValueError:  # No word occurs in two texts.
        return [Topics(np.zeros(len(texts), np.intp), [[]]) for _ in topic_counts]
    points = (
        vectors.toarray()
        if vectors.shape[1] <= _DIMENSION_COUNT
        else TruncatedSVD(_DIMENSION_COUNT, random_state=0).fit_transform(vectors)
    )
    vocabulary = vectorizer.get_feature_names_out()
    return [_cluster_points(points, count, vectors, vocabulary) for count in topic_counts]


def _cluster_points(
    points: NDArray[np.float32], topic_count: int, vectors: csr_matrix, vocabulary: NDArray[np.str_]
) -> Topics:
    """Cluster `points`, and name each cluster by the weights of `vocabulary` in `vectors`."""
    with warnings.catch_warnings(
        action="ignore", category=ConvergenceWarning
    ):  # Fewer distinct texts than topics.
        clusters = KMeans(min(topic_count, len(points)), random_state=0).fit_predict(
            normalize(points)
        )
    _, labels = np.unique(clusters, return_inverse=True)
    overall_weights = np.ravel(vectors.mean(axis=0))
    terms = []
    for label in range(labels.max() + 1):
        excess_weights = np.ravel(vectors[labels == label].mean(axis=0)) - overall_weights
        terms.append(vocabulary[np.argsort(-excess_weights)[:_TERMS_PER_TOPIC]].tolist())
    return Topics(labels, terms)
