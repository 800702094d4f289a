"""Opening a transformer at its tokens, where prompts go in."""

import functools
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from kcl.backend.graph import Tensor
from kcl.backend.keras_internals import all_layers
from kcl.errors import InputError

Stage = Callable[[Tensor], Tensor]


def split_at_tokens(backbone: keras.Model) -> tuple[Stage, Stage]:
    """Splits a transformer before its first attention.

    Args:
        backbone: What `wrap_backbone` is given. Its layers must form a chain, as those of DINOv2
            and ViT do.

    Returns:
        A function from pixels to tokens, and one from any number of tokens to their outputs. Both
        call the backbone's own layers.

    Raises:
        InputError: The backbone is no such transformer.
    """
    network = next((each for each in backbone.layers if isinstance(each, keras.Model)), None)
    layers = [*_without_input(network)] if network else []
    first = next((at for at, layer in enumerate(layers) if _attends(layer)), 0)
    if network and first:
        standardize = backbone.get_layer("standardize")
        embedding = functools.partial(_through, [standardize, *layers[:first]])
        blocks = functools.partial(_through, layers[first:])
        if _is_the_same(backbone, network, lambda pixels: blocks(embedding(pixels))):
            return embedding, blocks
    raise InputError(
        "This method needs a transformer whose layers form a chain from pixels to tokens. Give "
        "one, such as --backbone=hf://facebook/dinov2-small."
    )


def _without_input(model: keras.Model) -> Iterator[keras.Layer]:
    return (layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer))


def _attends(layer: keras.Layer) -> bool:
    return any("Attention" in type(each).__name__ for each in all_layers(layer))


def _through(layers: Sequence[keras.Layer], inputs: Tensor) -> Tensor:
    for layer in layers:
        inputs = keras.tree.flatten(layer(inputs))[0]  # some also return their inner results
    return inputs


def _is_the_same(backbone: keras.Model, network: keras.Model, chain: Stage) -> bool:
    pixels = np.random.default_rng(0).uniform(0, 255, (2, *backbone.input_shape[1:]))
    pixels = keras.ops.array(pixels, "float32")
    inputs = backbone.get_layer("standardize")(pixels)
    try:
        structure = inputs if isinstance(network, keras.Sequential) else network.input
        tokens = network(keras.tree.pack_sequence_as(structure, [inputs]))
        return len(tokens.shape) == 3 and np.allclose(chain(pixels), tokens, atol=1e-4)
    except (ValueError, TypeError):
        return False
