"""TF Serving's REST protocol, for the two signatures of an exported SavedModel."""

import base64
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kcl.errors import InputError, first_line
from kcl.prediction.predictor import NO_NOVELTY, Prediction
from kcl.web.running import Refused
from kcl.web.versions import Served

_MOST_LISTS_AND_TEXTS = 2_000_000  # each costs far more memory than its few bytes
_WHITE_SPACE = dict.fromkeys(b" \t\r\n")
_INPUTS = {"serving_default": "images", "serving_bytes": "image_bytes"}
_OUTPUTS = {  # each with its type and its rank
    "classes": ("DT_STRING", 2),
    "confident": ("DT_BOOL", 1),
    "error": ("DT_STRING", 1),
    "label": ("DT_STRING", 1),
    "novelty": ("DT_FLOAT", 1),
    "score": ("DT_FLOAT", 1),
    "scores": ("DT_FLOAT", 2),
    "unknown": ("DT_BOOL", 1),
}


def status(served: Served) -> dict[str, Any]:
    available = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return {"model_version_status": [{"version": str(served.number), **available}]}


def metadata(served: Served, model: str) -> dict[str, Any]:
    def tensor(name: str, dtype: str, shape: Sequence[int]) -> dict[str, Any]:
        dim = [{"size": str(size), "name": ""} for size in shape]
        return {"dtype": dtype, "tensor_shape": {"dim": dim, "unknown_rank": False}, "name": name}

    inputs = {
        "images": ("DT_UINT8", [-1, -1, -1, served.predictor.format.channels]),
        "image_bytes": ("DT_STRING", [-1]),
    }
    signatures = {
        signature: {
            "inputs": {given: tensor(f"{signature}_{given}:0", *inputs[given])},
            "outputs": {
                name: tensor(f"{signature}_{name}:0", dtype, [-1] * rank)
                for name, (dtype, rank) in _OUTPUTS.items()
            },
            "method_name": "tensorflow/serving/predict",
        }
        for signature, given in _INPUTS.items()
    }
    return {
        "model_spec": {"name": model, "signature_name": "", "version": str(served.number)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


class Asked(NamedTuple):
    images: Sequence[bytes | np.ndarray]
    in_rows: bool  # as `instances`, and not as `inputs`


def read_request(body: bytes, channels: int) -> Asked:
    if sum(map(body.count, b'[{"')) > _MOST_LISTS_AND_TEXTS:
        raise Refused(413, f"JSON may hold about {_MOST_LISTS_AND_TEXTS:,} pixels. Send files.")
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refused(400, f"JSON Parse error: {first_line(error)}") from error
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise Refused(400, "Expected an object with either 'instances' or 'inputs'.")
    signature = request.get("signature_name", "") or "serving_default"
    if signature not in list(_INPUTS):
        raise Refused(400, f"The signatures are {' and '.join(_INPUTS)}.")
    name = _INPUTS[signature]
    in_rows = "instances" in request
    values = request["instances"] if in_rows else _named(request["inputs"], name)
    if not (isinstance(values, list) and values):
        raise Refused(400, f"Expected a list with an entry of {name} for each image.")
    if in_rows:
        values = [_named(instance, name) for instance in values]
    images = list(map(_file, values)) if name == "image_bytes" else _pixels(values, channels)
    return Asked(images, in_rows)


def _named(value: Any, name: str) -> Any:
    """A signature's only input may come with its name or without."""
    if not isinstance(value, dict) or value.keys() == {"b64"}:
        return value
    if value.keys() != {name}:
        raise Refused(400, f"Expected the named input {name}, and no other.")
    return value[name]


def _file(value: Any) -> bytes:
    """Decodes Base64 as TF Serving does: with white space, and with or without padding."""
    try:
        text = value["b64"].translate(_WHITE_SPACE).rstrip("=")
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (TypeError, KeyError, ValueError, AttributeError) as error:
        raise Refused(400, 'Give each file as {"b64": "its bytes in Base64"}.') from error


def _pixels(values: list[Any], channels: int) -> list[np.ndarray]:
    wanted = f"Expected images of one shape (height, width, {channels}), in integers from 0 to 255."
    try:
        images = np.array(values, object)  # as any other type, text would be padded
    except ValueError as error:
        raise Refused(400, wanted) from error
    shaped = images.ndim == 4 and images.shape[-1] == channels
    if not (
        shaped
        and set(map(type, images.flat)) == {int}
        and images.min() >= 0
        and images.max() <= 255
    ):
        raise Refused(400, wanted)
    return list(images.astype(np.uint8))


def answer(
    served: Served, outcomes: Sequence[Prediction | InputError], in_rows: bool
) -> dict[str, Any]:
    """Each prediction must list all classes in its `top`."""
    rows = [_row(outcome, served.predictor.names) for outcome in outcomes]
    if in_rows:
        return {"predictions": rows}
    return {"outputs": {name: [row[name] for row in rows] for name in _OUTPUTS}}


def _row(outcome: Prediction | InputError, classes: list[str]) -> dict[str, Any]:
    failed = isinstance(outcome, InputError)
    prediction = outcome if isinstance(outcome, Prediction) else Prediction("", 0.0, top=())
    scores = dict(prediction.top)
    return {
        "classes": classes,
        "confident": bool(prediction.confident),
        "error": str(outcome) if failed else "",
        "label": prediction.label,
        "novelty": NO_NOVELTY if prediction.novelty is None else prediction.novelty,
        "score": prediction.score,
        "scores": [scores.get(name, 0.0) for name in classes],
        "unknown": bool(prediction.unknown),
    }
