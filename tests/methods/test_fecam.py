import numpy as np
import pytest

from kcl.classifiers.covariance import Covariances


def head_for(batches, shared, classes=3, width=5):
    head = Covariances(classes, width, shared=shared, power=0.5)
    for batch in batches:
        head.include([batch])
    return head


def sample(count):
    labels = np.arange(count) % 3
    features = np.random.default_rng(0).gamma(1 + labels[:, None], size=(count, 5))
    return (features @ (np.eye(5) + 0.3)).astype(np.float32), labels


def test_distances_follow_the_papers_recipe():
    features, labels = sample(60)

    def unit(values):
        return np.sqrt(values) / np.linalg.norm(np.sqrt(values), axis=-1, keepdims=True)

    actual = head_for([(features, labels)], shared=False)(features).numpy()
    for label in range(3):
        own = features[labels == label].astype(float)
        covariance, diagonal = np.cov(np.sqrt(own).T), np.eye(5, dtype=bool)
        for _ in range(2):
            covariance += np.where(
                diagonal, covariance[diagonal].mean(), covariance[~diagonal].mean()
            )
        correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        offsets = unit(features) - unit(own.mean(axis=0))
        expected = np.einsum("nd,de,ne->n", offsets, np.linalg.pinv(correlation), offsets)
        np.testing.assert_allclose(actual[:, label], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("shared", [False, True])
def test_learning_in_parts_equals_learning_at_once(shared):
    features, labels = sample(60)
    parts = np.split(np.argsort(labels), [7, 31])
    piecewise = head_for([(features[rows], labels[rows]) for rows in parts], shared)
    np.testing.assert_allclose(
        piecewise(features), head_for([(features, labels)], shared)(features), atol=1e-5
    )


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("count", [3, 4, 9])
def test_negative_features_and_single_images_are_recognised(shared, count):
    labels = np.arange(count) % 3
    random = np.random.default_rng(0)
    features = (random.normal(size=(3, 5))[labels] + 0.01 * random.normal(size=(count, 5))).astype(
        "f"
    )
    head = head_for([(features, labels)], shared)
    assert np.isfinite(head(np.zeros((1, 5), "f"))).all()
    assert head(features).numpy().argmin(axis=1).tolist() == labels.tolist()
