import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf, softmax

from kcl.classifiers.class_means import RawClassMeans
from kcl.classifiers.contrastive_projection import ContrastiveProjection, spread_targets
from kcl.classifiers.ridge_readout import RidgeReadout, cross_validated, ridge_weights
from kcl.classifiers.statistics import Statistics, unit_length

LABELS = np.repeat(np.arange(4), [20, 9, 4, 1])
FEATURES = (np.random.default_rng(0).normal(size=(34, 6)) + 2 * np.eye(6)[LABELS]).astype("float32")
ALL = Statistics.of(FEATURES, LABELS, 4)
SPLITS = st.lists(st.integers(0, 2), min_size=34, max_size=34).map(np.array)


def assert_same(left, right):
    for name in ("counts", "means", "scatter"):
        np.testing.assert_allclose(getattr(left, name), getattr(right, name), atol=1e-9)


def test_the_scatter_is_pooled_about_the_class_means():
    offsets = FEATURES - np.array([FEATURES[c == LABELS].mean(0) for c in range(4)])[LABELS]
    np.testing.assert_allclose(ALL.scatter, np.tril(offsets.T @ offsets), atol=1e-4)


@given(SPLITS)
def test_statistics_add_up_in_any_split_and_a_part_can_be_taken_out(parts):
    a, b, c = (Statistics.of(FEATURES[parts == n], LABELS[parts == n], 4) for n in range(3))
    assert_same(c + a + b, ALL)
    assert_same(ALL - b, a + c)
    with pytest.raises(ValueError, match="taken out"):
        a - (ALL + ALL)


def test_plain_ridge_is_least_squares_with_the_penalty_that_cross_validates_best():
    rows, targets = FEATURES.astype(float), np.eye(4)[LABELS]

    def solved(penalty):
        return np.linalg.solve(rows.T @ rows + penalty * np.eye(6), rows.T)

    def validated(penalty):
        hat = rows @ solved(penalty)
        return ((targets - hat @ targets) ** 2).sum() / (34 - np.trace(hat)) ** 2

    np.testing.assert_allclose(ridge_weights(ALL, 3.0, False).T, solved(3.0) @ targets, atol=1e-9)
    best = min((rows**2).sum() / 6 * 10 ** np.arange(-4, 3.1, 0.25), key=validated)
    np.testing.assert_allclose(ridge_weights(ALL, None, False).T, solved(best) @ targets, atol=1e-9)


def test_balanced_ridge_gives_every_mean_one_weight():
    rows = np.vstack([FEATURES - ALL.means[LABELS], ALL.means * 8.5**0.5, np.eye(6) * 3**0.5])
    targets = np.vstack([np.zeros((34, 4)), np.eye(4) * 8.5**0.5, np.zeros((6, 4))])
    expected = np.linalg.lstsq(rows, targets)[0]
    np.testing.assert_allclose(ridge_weights(ALL, 3.0, True).T, expected, atol=1e-6)


def test_anacps_heads_regress_on_targets_that_lie_further_apart_than_the_means():
    classifier = ContrastiveProjection(
        4, 6, seed=0, penalty=2.0, projection_width=16, heads=1, samples=20
    )
    classifier.include([(FEATURES, LABELS)])
    statistics = Statistics.of(unit_length(FEATURES), LABELS, 4)
    targets, means = spread_targets(statistics), unit_length(statistics.means)
    assert (targets @ targets.T).mean() < (means @ means.T).mean()
    projected = unit_length(FEATURES) @ classifier.projections[0].numpy()
    hidden = projected * (1 + erf(projected / 2**0.5)) / 2
    expected = np.linalg.solve(hidden.T @ hidden + 2 * np.eye(16), hidden.T @ targets[LABELS])
    np.testing.assert_allclose(classifier.to_targets[0], expected, atol=1e-4)


CLASSIFIERS = {
    "simplecil": lambda: RawClassMeans(4, 6),
    "ridge": lambda: RidgeReadout(4, 6, seed=0),
    "ranpac": lambda: RidgeReadout(4, 6, seed=0, projection_width=40),
    "anacp": lambda: ContrastiveProjection(
        4, 6, seed=0, penalty=1.0, projection_width=16, heads=2, samples=20
    ),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
@settings(max_examples=5)
@given(parts=SPLITS, ids=st.permutations(range(4)).map(np.array))
def test_any_order_or_split_gives_the_same_scores(name, parts, ids):
    at_once, piecemeal = CLASSIFIERS[name](), CLASSIFIERS[name]()
    at_once.include([(FEATURES, LABELS)])
    for part in np.unique(parts):
        piecemeal.include([(FEATURES[parts == part], ids[LABELS[parts == part]])])
    expected, actual = (softmax(c.class_logits(FEATURES), axis=1) for c in (at_once, piecemeal))
    np.testing.assert_allclose(actual[:, ids], expected, atol=1e-3)
    assert (actual[:, ids].argmax(axis=1) == expected.argmax(axis=1)).all()
    assert (expected.argmax(axis=1) == LABELS).mean() > 0.7


def test_balancing_raises_the_chosen_penalty_as_it_magnifies_the_noise():
    gram = ALL.scatter + np.tril(ALL.scatter, -1).T + 8.5 * ALL.means.T @ ALL.means
    values, vectors = np.linalg.eigh(gram)
    chosen = cross_validated(values, ((8.5 * ALL.means @ vectors) ** 2).sum(axis=0), 34)
    raised = chosen * np.mean(8.5 / np.array([20, 9, 4, 1]))
    np.testing.assert_allclose(ridge_weights(ALL, None, True), ridge_weights(ALL, raised, True))
