"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), as a few matrix products.

It takes a quarter of the multiplications. On a CPU that outweighs the transforms where channels
are many and maps are small, which is most of a ResNet's work on small images.
"""

import numpy as np
import tensorflow as tf

from kcl.nn.losses import Tensor

_TILE, _WINDOW = 4, 6
# Evaluation at 0, 1, -1, 2, -2 and infinity, and interpolation back from there.
_POINTS = np.array([0, 1, -1, 2, -2])


def _evaluation(coefficients: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_KERNEL, _OUTPUT = _evaluation(3), _evaluation(_TILE).T
_INPUT = np.linalg.inv(_evaluation(_WINDOW)).T


def pays_off(height: int, width: int, channels: int) -> bool:
    return height == width and height in (4, 8, 16) and channels >= 128


def convolve(images: Tensor, kernel: Tensor) -> Tensor:
    """Stride 1 and "same" padding, on square maps whose side is a multiple of 4."""
    side, (channels, filters) = images.shape[1], kernel.shape[2:]
    tiles = side // _TILE
    spread = _WINDOW * tiles
    # Along one axis, cutting windows from the padded map and transforming them is one matrix.
    forth, back = np.zeros((_WINDOW, tiles, side + 2)), np.zeros((tiles, _TILE, _WINDOW, tiles))
    for tile in range(tiles):
        forth[:, tile, _TILE * tile : _TILE * tile + _WINDOW] = _INPUT
        back[tile, :, :, tile] = _OUTPUT
    forth, back = forth[:, :, 1:-1].reshape(spread, side), back.reshape(side, spread)

    def times(matrix: np.ndarray, values: Tensor, *leading: int) -> Tensor:
        return tf.constant(matrix, tf.float32) @ tf.reshape(values, [*leading, matrix.shape[1], -1])

    def swap_middle(values: Tensor, second: int, third: int) -> Tensor:
        return tf.transpose(tf.reshape(values, [_WINDOW, second, third, -1]), [0, 2, 1, 3])

    weights = tf.reshape(times(np.kron(_KERNEL, _KERNEL), kernel), [-1, channels, filters])
    windows = times(forth, times(forth, tf.transpose(images, [1, 2, 0, 3])), spread)
    products = (
        tf.reshape(swap_middle(windows, tiles, _WINDOW), [_WINDOW**2, -1, channels]) @ weights
    )
    maps = times(back, times(back, swap_middle(products, _WINDOW, tiles), spread))
    return tf.transpose(tf.reshape(maps, [side, side, -1, filters]), [2, 0, 1, 3])
