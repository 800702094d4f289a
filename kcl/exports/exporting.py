"""An export: written, loaded again, compared with `predict`, and only then put in place."""

import importlib.util
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kcl.backend.tracing import lock_of
from kcl.errors import Failure, InputError, first_line
from kcl.exports.graph import KerasPredictor, Served
from kcl.exports.serving_files import in_range, scaled_back
from kcl.exports.writers import FORMATS
from kcl.pipelines.probes import probe_images
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.reading import arrays_in_order
from kcl.store.atomic import atomic_folder, write_json

_TOLERANCE = 0.02  # calibration can magnify the rounding of logits a thousand times
_LEAST_QUANTIZED_AGREEMENT = 80.0


def check_request(folder: Path, format: str, quantize: bool, has_data: bool) -> None:
    if format not in FORMATS:
        raise InputError(f"format must be one of {', '.join(FORMATS)}. Received {format!r}.")
    if not all(map(importlib.util.find_spec, FORMATS[format].modules)):
        raise InputError(
            f"This needs the {format} extra: run pip install '.[{format}]' in a clone."
        )
    if quantize and not (format == "litert" and has_data):
        raise InputError(
            "quantize needs the format litert, and eval_data on which to measure what it costs."
        )
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Export each version to a new folder.")


def export(
    predictor: KerasPredictor,
    folder: Path,
    *,
    format: str,
    quantize: bool,
    labelled: Source | None,
    unseen: np.ndarray | None,
    origin: dict[str, Any],
) -> dict[str, Any]:
    """Returns what it has recorded in export.json. `origin` says which version it is of.

    The accuracy counts only the labelled images that are marked as `unseen`.
    """
    write, read, _ = FORMATS[format]
    with atomic_folder(folder) as partial:
        with lock_of(predictor.network.method.backbone):
            write(predictor, partial, **({"quantize": True} if quantize else {}))
        try:
            with keras.device("cpu:0"):  # a GPU may multiply in TF32, and the runtimes do not
                images = labelled or probe_images(predictor.format)
                ours, theirs = _outputs(predictor, read(predictor, partial), images)
        except (InputError, OSError):
            raise
        except Exception as error:  # each runtime has kinds of its own
            raise Failure(
                f"The export does not run ({first_line(error)}), so nothing was written."
            ) from error
        _check_agreement(predictor, ours, theirs, quantize)
        record = {
            "format": format,
            "quantized": bool(quantize),
            **origin,
            "image_shape": list(predictor.format.shape),
            "resize": predictor.format.resize,
            "central_share": predictor.format.kept_share,
            "interpolation": predictor.format.interpolation,
            "pixel_range": predictor.pixel_range,
            **asdict(predictor.thresholds),
            "unknown_above": predictor.unknown_above,
            "confident_from": predictor.confident_from,
        }
        if labelled and unseen is not None:
            right = np.searchsorted(predictor.network.labels, labelled.labels)
            before, after = (_percent(each["scores"], right) for each in (ours, theirs))
            accuracy = _percent(theirs["scores"][unseen], right[unseen]) if unseen.any() else None
            record |= {
                "images": int(unseen.sum()),
                "accuracy": accuracy,
                "accuracy_loss": before - after,
            }
        (partial / "class_names.json").write_text(json.dumps(predictor.names))
        write_json(partial / "export.json", record)
    return record


def _outputs(
    predictor: KerasPredictor, served: Served, source: Source
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The learner's, and the export's. An export takes pixels before `pixel_range` is applied."""
    to_raw = scaled_back(predictor.pixel_range)
    batches = []
    parts = []
    for images, _ in arrays_in_order(source):
        raw = to_raw[images]
        batches.append(served(raw))
        parts.append(predictor.network.method.embed_now(in_range(raw, predictor.pixel_range)))
    features = np.concatenate(parts)
    ours = {"scores": predictor.scores(predictor.network.logits(features))}
    if predictor.novelty:
        ours["novelty"] = predictor.novelty.shares(features)
    return ours, {n: np.concatenate([each[n] for each in batches]) for n in ours if n in batches[0]}


def _check_agreement(
    predictor: KerasPredictor,
    ours: dict[str, np.ndarray],
    theirs: dict[str, np.ndarray],
    quantized: bool,
) -> None:
    if quantized:
        agreement = _percent(theirs["scores"], ours["scores"].argmax(axis=1))
        if agreement < _LEAST_QUANTIZED_AGREEMENT:
            raise Failure(
                f"Quantized, the export gives predict's label on only {agreement:.0f}% of the "
                "images, so nothing was written. Export it without quantize."
            )
        return
    # Novelty is a rank, which rounding can move past any equal values of the reference.
    reference = predictor.novelty.reference if predictor.novelty else np.zeros(0)
    ties = np.unique(reference, return_counts=True)[1].max(initial=0) / max(len(reference), 1)
    for name, values in theirs.items():
        gap = np.abs(values - ours[name]).max()
        if not gap <= _TOLERANCE + (ties if name == "novelty" else 0):
            raise Failure(
                f"The export differs from predict by {gap:.3g} in its {name}, so nothing was "
                "written. Try another format."
            )


def _percent(scores: np.ndarray, columns: np.ndarray) -> float:
    return 100 * float(np.mean(scores.argmax(axis=1) == columns))
