"""Loading TensorFlow and Keras: quickly and quietly for a command, and with usable settings."""

import contextlib
import gc
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator

from kcl.backend.machine import visible_gpus
from kcl.errors import Failure, InputError

_owes_a_warning = threading.Event()
_computing: dict[str, int] = {}


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # modules never become garbage, so no later collection need look at them
        gc.enable()


def import_tensorflow_quietly(onednn: bool | None = None) -> None:
    """For a command. A TF_CPP_MIN_LOG_LEVEL below 3 lets TensorFlow speak."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if onednn is not None:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(onednn))
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # else the first takes it all
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        with _without_stderr():
            with _without_garbage_collection():
                import tensorflow as tf

            tf.config.list_physical_devices()  # looking for GPUs is noisy too
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)


def import_tensorflow_as_a_guest() -> None:
    """Quietly, unless the program has imported it already or has chosen a log level."""
    if "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        with _without_stderr():
            importlib.import_module("tensorflow")
        _owes_a_warning.set()


def warn_host_of_unusable_gpu() -> None:
    """Once, and only if kcl as a guest has kept TensorFlow from saying so."""
    if _owes_a_warning.is_set():
        _owes_a_warning.clear()
        warn_of_unusable_gpu()


def warn_of_unusable_gpu() -> None:
    problem = unusable_gpu()
    if problem:
        logging.getLogger("kcl").warning(problem)


def unusable_gpu() -> str | None:
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU") or not visible_gpus():
        return None
    return (
        "TensorFlow cannot use this machine's GPU, so it takes the CPU. Install the gpu extra: "
        "run pip install '.[gpu]' in a clone. TF_CPP_MIN_LOG_LEVEL=0 shows what is missing."
    )


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """TensorFlow logs to the process's stderr as it loads, before it reads its own log level."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def check_keras() -> None:
    """Refuse the two settings of the host's Keras that kcl cannot work under."""
    try:
        import keras

        backend = keras.config.backend()
    except ModuleNotFoundError as error:  # Keras imports the backend that it is set to
        if error.name not in ("jax", "torch", "openvino"):
            raise
        backend = error.name
    if backend != "tensorflow":
        raise InputError(
            f"kcl needs Keras on TensorFlow, not on {backend}. Set KERAS_BACKEND=tensorflow "
            "before Keras is imported."
        )
    if keras.config.image_data_format() != "channels_last":
        raise InputError(
            'kcl needs channels_last. Set "image_data_format" to that in ~/.keras/keras.json, or '
            'call keras.config.set_image_data_format("channels_last").'
        )


def refuse_a_forked_process() -> None:
    """Call it before computing. The threads of TensorFlow and OpenVINO do not survive a fork."""
    if _computing.setdefault("process", os.getpid()) != os.getpid():
        raise Failure(
            "This process was forked from one that had used kcl, and would hang. Start processes "
            'with the "spawn" method, or load the learner only after the fork.'
        )
