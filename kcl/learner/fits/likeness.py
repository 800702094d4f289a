"""Checking that the sums of two models can be added."""

import numpy as np

from kcl.errors import InputError
from kcl.learner.fits.model import Model
from kcl.methods.variables import lasting_variables
from kcl.options.fields import differences, fields_of
from kcl.pipelines.probes import probe_images


def check_alike(model: Model, other: Model) -> None:
    ours, theirs = ({"method": s.entry.name, **vars(s.options)} for s in (model, other))
    fixed = [name for name, field in fields_of(type(model.options)).items() if field.rules.fixed]
    if changed := differences(ours, theirs, ["method"]) or differences(ours, theirs, fixed):
        unlike = "; ".join(changed).replace(" was ", " is ").replace(", is now ", " here and ")
        raise InputError(f"The learners' methods differ: {unlike} there.")
    if not (model.format == other.format and _same_features(model, other)):
        raise InputError(
            "The learners' backbones or their preprocessing differ, so their features cannot be "
            "compared. Create both with one frozen backbone and the same options."
        )
    arrays = [lasting_variables(each.method) for each in (model, other)]
    projections = [name for name, variable in arrays[0].items() if "projection" in variable.name]
    if not all(np.array_equal(*(of[name].numpy() for of in arrays)) for name in projections):
        raise InputError("The learners' random projections differ. Create both with one seed.")


def _same_features(model: Model, other: Model) -> bool:
    """Compares the weights, and what the preprocessing does, since that has none."""
    encoders = model.encoder, other.encoder
    probes = probe_images(model.format)
    weights = [encoder.backbone.get_weights() for encoder in encoders]
    if len(weights[0]) != len(weights[1]) or not all(map(np.array_equal, *weights)):
        return False
    ours, theirs = (encoder.embed_all(probes) for encoder in encoders)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-4 * abs(ours).max())
