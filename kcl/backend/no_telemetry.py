"""Importing two runtimes that would otherwise report their use to their makers."""

import importlib
import os
import sys
import threading
from typing import Any

_CONVERTER = "openvino.tools.ovc"
_one_import = threading.Lock()


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it reads this once, as it starts
    return importlib.import_module("onnxruntime")


def import_openvino() -> Any:
    """Without its converter, whose import sends an event. OpenVINO treats that as optional."""
    with _one_import:
        if "openvino" not in sys.modules:
            sys.modules[_CONVERTER] = None  # type: ignore[assignment]
            try:
                openvino: Any = importlib.import_module("openvino")
            finally:
                del sys.modules[_CONVERTER]
            openvino.convert_model = _convert_for_the_host
        return importlib.import_module("openvino")


def _convert_for_the_host(*arguments: Any, **keywords: Any) -> Any:
    """A program that imports OpenVINO after kcl still finds this function."""
    return importlib.import_module(_CONVERTER).convert_model(*arguments, **keywords)
