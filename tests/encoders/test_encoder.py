import keras
import numpy as np
import pytest

from kcl.encoders.encoder import Encoder
from kcl.pipelines.streams.reading import rows_per_pass


@pytest.mark.parametrize("avx512", [False, True])
def test_any_number_of_rows_is_run_in_a_few_batch_sizes(avx512, monkeypatch):
    monkeypatch.setattr("kcl.encoders.encoder.has_avx512", lambda: avx512)
    encoder = Encoder(keras.Sequential([keras.Input((64, 64, 3)), keras.layers.Flatten()]))
    full, sizes = rows_per_pass(encoder.format), set()

    def doubled(rows):
        sizes.add(len(rows))
        return 2 * rows

    for count in range(full + 1):
        rows = np.arange(3.0 * count).reshape(count, 3)
        np.testing.assert_array_equal(encoder.in_few_sizes(doubled, rows), 2 * rows)
    assert full > 16
    assert sizes == {0, int(avx512), full} | {2**power for power in range(1, full.bit_length())}
