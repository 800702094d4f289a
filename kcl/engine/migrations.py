"""Bringing the arrays of an earlier stored format up to date."""

import logging
import re

import numpy as np

from kcl.methods.shared.state import NUMBERED_BY_KERAS, Arrays, Variables, spare_names
from kcl.pipelines.errors import first_few


def up_to_date(arrays: Arrays, format_version: int, method: str, variables: Variables) -> Arrays:
    """The arrays that the named method stored, as today's state for these variables."""
    if format_version > 1:
        return arrays
    arrays = _with_memory_columns(_renamed(arrays), method)
    # Format 1 left out what a method held in a list or dict, and ignored what it had no use for.
    if unsaved := [name for name in variables if "[" in name and name not in arrays]:
        logging.getLogger("kcl").warning(
            f"An earlier kcl did not save {first_few(unsaved)}, which start from initial values."
        )
        arrays |= {name: np.array(variables[name].numpy()) for name in unsaved}
    spare = set(spare_names(variables, arrays))
    return {name: array for name, array in arrays.items() if name not in spare}


def _renamed(arrays: Arrays) -> Arrays:
    parts = {}
    if "class_means/means" in arrays:
        parts = {"class_means": "predictor"}
    elif "covariances/whitenings" in arrays:
        parts = {"covariances": "predictor"}
    elif "head/whitenings" in arrays:
        parts = {"head": "predictor", "cosine_head": "head"}
    renamed: Arrays = {}
    for name, array in arrays.items():
        part, slash, weight = name.partition("/")
        if re.fullmatch(NUMBERED_BY_KERAS, weight):
            weight = str(sum(other.startswith(f"{part}/") for other in renamed))
        weight = "sums" if name == "class_means/means" else weight
        renamed[parts.get(part, part) + slash + weight] = array
    if "predictor/whitenings" in renamed:
        renamed["predictor/shrunk_by"] = np.zeros((), np.float32)  # not known
    return renamed


def _with_memory_columns(arrays: Arrays, method: str) -> Arrays:
    """One table of notes held GSS's scores, or other methods' logits."""
    if "memory/labels" not in arrays:
        return arrays
    empty = np.zeros((len(arrays["memory/labels"]), 0), np.float32)
    notes = arrays.pop("memory/notes", empty)
    logits, scores = (empty, notes) if method == "gss" else (notes, empty)
    return arrays | {"memory/logits": logits, "memory/scores": scores.sum(axis=1)}
