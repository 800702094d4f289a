"""Records a run for TensorBoard. Training curves go by step, and scores by task number."""

import contextlib
import io
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.image.metadata import create_summary_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb

from kcl.engine.callbacks import pictures
from kcl.engine.callbacks.run_callback import Logs, RunCallback, WatchedRun
from kcl.engine.evaluation import Evaluation
from kcl.errors import Failure
from kcl.nn.per_class import ClassGraph
from kcl.options.fields import as_text
from kcl.store.atomic import writing

_SECONDS_BETWEEN_FLUSHES = 5
_SECONDS_BETWEEN_PICTURES = 20  # drawing takes longer than a small task's training


def _write_picture(name: str, pixels: np.ndarray) -> None:
    """As `tf.summary.image`, whose operations keep megabytes whenever a picture has grown."""
    picture = Image.fromarray(pixels)
    png = io.BytesIO()
    picture.save(png, "PNG")
    value = [*map(str, picture.size), png.getvalue()]
    tf.summary.write(name, tf.constant(value), metadata=create_summary_metadata(None, None))


class TensorBoard(RunCallback):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    @contextlib.contextmanager
    def watching(self, run: WatchedRun) -> Iterator[None]:
        self.run = run
        self._drawn_at = time.monotonic()
        self._last = run.progress.total_steps, run.progress.train_seconds
        self._cut_back_to_checkpoint()
        self._writer = tf.summary.create_file_writer(
            str(self._folder), max_queue=1000, flush_millis=1000 * _SECONDS_BETWEEN_FLUSHES
        )
        try:
            if not run.progress.event_file_sizes:
                self._record_start()
            yield
        finally:
            with contextlib.suppress(tf.errors.OpError):  # a full disk was reported already
                self._writer.close()

    def _event_files(self) -> list[Path]:
        return list(self._folder.glob("events.out.tfevents.*"))

    def _cut_back_to_checkpoint(self) -> None:
        """What was recorded after the checkpoint is about to be recorded again."""
        for path in self._event_files():
            size = self.run.progress.event_file_sizes.get(path.name)
            if size:
                os.truncate(path, min(size, path.stat().st_size))
            else:
                path.unlink()

    @contextlib.contextmanager
    def _recording(self, step: int) -> Iterator[None]:
        try:
            with self._writer.as_default(step):
                yield
        except tf.errors.OpError as error:
            raise Failure(
                f"Cannot write to {self._folder}; the disk may be full. The last checkpoint is "
                "whole. Free some space, then run the same command."
            ) from error

    def flush(self) -> None:
        """A checkpoint must follow this, and then tells how much of each file belongs to it."""
        with self._recording(0):
            self._writer.flush()
        sizes = {path.name: path.stat().st_size for path in self._event_files()}
        self.run.progress.event_file_sizes = sizes

    def _record_scalars(self, step: int, values: dict[str, float]) -> None:
        """One operation for all of them, since the device waits meanwhile."""
        summary = b"".join(scalar_pb(*each).SerializeToString() for each in values.items())
        with self._recording(step):
            tf.summary.experimental.write_raw_pb(summary)

    def _record_start(self) -> None:
        settings = {
            name: value
            if isinstance(value, int | float)
            else as_text(value).encode(errors="replace").decode()
            for name, value in self.run.experiment.settings().items()
            if value is not None  # as text, it would clash with other runs' numbers
        }
        with self._recording(0):
            hparams.hparams(settings, trial_id=str(self._folder.parent))
        if self.run.progress.tasks_done:  # a base task from another run
            self._record_scores()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        progress = self.run.progress
        steps_then, seconds_then = self._last
        self._last = progress.total_steps, progress.train_seconds
        speed = (progress.total_steps - steps_then) / (progress.train_seconds - seconds_then)
        throughput = {
            "throughput/steps_per_second": speed,
            "throughput/new_images_per_second": speed * self.model.options.batch_size,
        }
        rates = {
            f"learning_rate/{name}": group.optimizer(self.model.first_task).learning_rate.numpy()
            for name, group in self.model.optimizer_groups.items()
        }
        anytime = {
            f"anytime/{scenario}": fmean(points[-1][2])
            for scenario, points in progress.anytime.items()
            if points[-1][0] == progress.lifetime_steps
        }
        losses = {"loss/total" if name == "loss" else name: value for name, value in logs.items()}
        self._record_scalars(progress.total_steps, losses | rates | throughput | anytime)

    def on_task_end(self, stage: range, evaluation: Evaluation) -> None:
        self._record_scores()
        last = stage.stop == len(self.run.benchmark.tasks)
        if last or time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_PICTURES:
            self._record_pictures(evaluation)
            self._drawn_at = time.monotonic()
        if last:
            with writing(self._folder):
                self._write_projection(evaluation)

    def _record_scores(self) -> None:
        self._record_scalars(self.run.progress.tasks_done, self.run.curves())

    def _record_pictures(self, evaluation: Evaluation) -> None:
        benchmark = self.run.benchmark
        seen = 1 + max(np.flatnonzero(self.model.learned).max(), evaluation.confusion.max())
        names = benchmark.class_names[:seen]
        images = {
            f"accuracy_matrix/{scenario}": pictures.accuracy_matrix(
                scores["accuracy_matrix"], scenario
            )
            for scenario, scores in self.run.scores().items()
        }
        images["confusion_matrix"] = pictures.confusion_matrix(
            evaluation.confusion, names, benchmark.scenarios[0]
        )
        for layer in self.model.layers:
            if isinstance(layer, ClassGraph):
                strengths = layer.strengths()[:seen, :seen]
                images["neighbourhood_graph"] = pictures.class_graph(strengths, names)
        with self._recording(self.run.progress.tasks_done):
            for name, picture in images.items():
                _write_picture(name, picture)

    def _write_projection(self, evaluation: Evaluation) -> None:
        config = projector.ProjectorConfig()
        embedding = config.embeddings.add(
            tensor_name="test_features", tensor_path="features.tsv", metadata_path="labels.tsv"
        )
        np.savetxt(self._folder / embedding.tensor_path, evaluation.features, "%.4g", "\t")
        names = self.run.benchmark.class_names
        lines = [
            f"{names[label]}\t{task + 1}\n"
            for label, task in zip(evaluation.labels, evaluation.tasks, strict=True)
        ]
        (self._folder / embedding.metadata_path).write_text(
            "class\ttask\n" + "".join(lines), "utf-8"
        )
        (self._folder / "projector_config.pbtxt").write_text(str(config))
