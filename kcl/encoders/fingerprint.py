"""Knowing a backbone again in another process."""

import hashlib
import json
import re

import keras

from kcl.backend.keras_internals import all_layers
from kcl.options.source_code import digest_of

# What Keras numbers by a global count, and so differs between processes.
_NAMES = r'"(name|shared_object_id|keras_history|input_layers|output_layers)": \[*("[^"]*"|\d+)'


def fingerprint_of(backbone: keras.Model) -> str:
    """A digest of its weights, layers and preprocessing. The code of a user's layer counts."""
    layers = all_layers(backbone)
    precisions = [layer.dtype_policy.name for layer in layers]
    code = sorted(map(digest_of, {type(layer) for layer in layers}))
    digest = hashlib.sha256(" ".join([_architecture(backbone), *precisions, *code]).encode())
    for weight in backbone.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]


def _architecture(backbone: keras.Model) -> str:
    """Its config, with each name replaced by a number, so that the wiring stays."""
    numbers: dict[str, int] = {}

    def numbered(match: re.Match) -> str:
        key, name = match.groups()
        return f"{key} {numbers.setdefault(name, len(numbers))}"

    return re.sub(_NAMES, numbered, json.dumps(keras.saving.serialize_keras_object(backbone)))
