"""A frozen backbone's pass on OpenVINO, which is faster on a CPU than TensorFlow's."""

import functools
import logging

import keras
import numpy as np

from kcl.backend import openvino_runtime
from kcl.backend.machine import accelerators
from kcl.backend.openvino_runtime import CompiledModel
from kcl.backend.strategies import threads_in_use
from kcl.backend.tracing import lock_of
from kcl.encoders import compiled_cache
from kcl.encoders.fingerprint import fingerprint_of
from kcl.errors import first_line
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.probes import probe_images

_FEWEST_WEIGHTS = 500_000  # a smaller network would not repay its compiling
# How far a feature may lie from Keras's, as a share of its length.
_TOLERANCES = {"float32": 1e-3, "mixed_bfloat16": 0.1}
_CANNOT_BE_COMPILED = b""


class FrozenPass:
    """A backbone's compiled forms, each made when it is first needed. Its weights must stay."""

    def __init__(self, backbone: keras.Model, format: ImageFormat, file: str | None = None) -> None:
        """`file` is the digest of the file that the backbone was loaded from."""
        self._backbone = backbone
        self._file = file
        self._format = format
        self._compiled: dict[str, CompiledModel | None] = {}

    def note_file(self, digest: str) -> None:
        """Lets a process without Keras find the compiled form of the file with this digest."""
        if self._is_worth_compiling():
            compiled_cache.note_file(digest, self._name("float32"))

    @functools.cached_property
    def fingerprint(self) -> str:
        with lock_of(self._backbone):
            return fingerprint_of(self._backbone)

    def compiled(self, precision: str) -> CompiledModel | None:
        """In float32 where bfloat16 is not to be had. None leaves the pass to TensorFlow."""
        if precision not in self._compiled:
            with lock_of(self._backbone):
                if precision not in self._compiled:
                    self._compiled[precision] = self._open(precision)
        return self._compiled[precision]

    def _name(self, precision: str) -> str:
        return " ".join([self.fingerprint, precision, keras.__version__, openvino_runtime.target()])

    def _is_worth_compiling(self) -> bool:
        backbone = self._backbone
        suits = not backbone.trainable and backbone.count_params() >= _FEWEST_WEIGHTS
        return suits and openvino_runtime.is_installed() and not accelerators()

    def _open(self, precision: str) -> CompiledModel | None:
        if not self._is_worth_compiling():
            return None
        if precision == "float32":
            if self._file:
                self.note_file(self._file)
            return self._kept_or_new(precision)
        is_native = precision == "mixed_bfloat16" and openvino_runtime.has_bfloat16()
        return (self._kept_or_new(precision) if is_native else None) or self.compiled("float32")

    def _kept_or_new(self, precision: str) -> CompiledModel | None:
        log = logging.getLogger("kcl")
        name = self._name(precision)
        threads = threads_in_use()["threads"]
        exported = compiled_cache.read(name)
        if exported == _CANNOT_BE_COMPILED:
            return None
        if exported and (kept := CompiledModel(exported, precision, threads)).is_accepted():
            return kept
        log.info("Compiling the backbone for this CPU, which is done only the first time.")
        try:
            exported = openvino_runtime.compile_model(self._backbone, precision)
            compiled = CompiledModel(exported, precision, threads)
            self._check(compiled)
        except Exception as error:  # OpenVINO and a user's layers may raise anything
            log.info(f"OpenVINO cannot run the backbone in {precision} ({first_line(error)}).")
            if not isinstance(error, OSError | MemoryError):  # those may pass
                compiled_cache.write(_CANNOT_BE_COMPILED, name)
            return None
        compiled_cache.write(exported, name)
        return compiled

    def _check(self, compiled: CompiledModel) -> None:
        probes = probe_images(self._format)
        darkest_and_brightest = probes.read(np.array([0, len(probes) - 1]))
        expected = np.asarray(self._backbone(np.float32(darkest_and_brightest), training=False))
        errors = np.linalg.norm(compiled(darkest_and_brightest) - expected, axis=1)
        allowed = _TOLERANCES[compiled.precision] * np.linalg.norm(expected, axis=1)
        if not (errors <= allowed).all():
            raise ValueError("its features differ from Keras's")
