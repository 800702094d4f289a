import numpy as np
import pytest

import kcl
from kcl.encoders.patches import build_patch_backbone, fit_filters, patches_of
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source
from tests.helpers import digits


def source_of(images):
    return Source.from_array(
        images, np.zeros(len(images), np.int32), ImageFormat(*images.shape[1:])
    )


def test_the_layers_equal_a_direct_computation():
    images = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    rows, (kernel, bias) = patches_of(images[0], 6), fit_filters(images, 6, 5, seed=0)
    values, vectors = np.linalg.eigh(np.cov(rows.T, bias=True))
    whitened = (rows - rows.mean(0)) @ vectors @ np.diag((values + 0.1) ** -0.5) @ vectors.T
    products = whitened @ (whitened / np.linalg.norm(whitened, axis=1, keepdims=True)).T
    responses = rows @ kernel + bias
    assert np.abs(products[:, :, None] - responses[:, None]).max(axis=0).min(axis=0).max() < 1e-9
    maps = np.maximum(np.hstack([responses, -responses]) - 0.5, 0).reshape(27, 27, 10)
    pooled = [maps[y : y + 11, x : x + 11].mean((0, 1)) for y in (0, 8, 16) for x in (0, 8, 16)]
    features = build_patch_backbone(source_of(images), 5, seed=0)(images)
    np.testing.assert_allclose(features[0], np.append(np.sqrt(pooled), 1), atol=1e-3)


def test_one_flat_image_with_fewer_patches_than_filters_gives_finite_features():
    flat = np.full((1, 8, 9, 1), 77, np.uint8)
    features = build_patch_backbone(source_of(flat), 20, seed=0)(np.vstack([flat, 0 * flat]))
    assert features.shape == (2, 361)
    assert np.isfinite(features).all()
    with pytest.raises(kcl.InputError, match="at least 4 by 4"):
        build_patch_backbone(source_of(flat[:, :3]), 20, seed=0)


def test_a_learner_keeps_its_first_filters(tmp_path):
    learner = kcl.Learner.create("patches", width=8)
    learner.learn(digits([0, 1], 20))
    learner.save(tmp_path)
    loaded = kcl.Learner.load(tmp_path)
    for each in (learner, loaded):
        each.learn(digits([2, 3], 20))
    images, labels = digits(range(4), 10, "test")
    assert loaded.predict(images) == learner.predict(images)
    assert loaded.evaluate((images, labels)).accuracy > 70
    assert loaded.stored_images == 0
