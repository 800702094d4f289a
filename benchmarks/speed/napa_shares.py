"""Where an incremental NAPA-VQ step spends its time, at the paper's CIFAR-100 shapes.

With --rounds, it times whole steps for compare.py instead.
"""

import itertools
import statistics
import sys
import time

from rounds import answer
from with_kcl import run_before

# isort: split
import keras

from kcl.encoders.encoder import Encoder
from kcl.engine.phases import phase_streams
from kcl.engine.steps import StepRunner
from kcl.methods.base import Method
from kcl.pipelines.streams.task_stream import TaskStream
from kcl.store.checkpoints import Progress

FEW_IMAGES = "--train_images_per_task=64"  # so that making the prototypes takes no time


def time_steps(method: Method, stream: TaskStream, count: int) -> tuple[float, float]:
    """The median milliseconds of a step, and of the wait for its batch."""
    runner, steps, waits, last = StepRunner(method, 1, xla=False), [], [], time.perf_counter()
    for batches in itertools.islice(stream.stacked_batches(), count + 1):
        waits.append((start := time.perf_counter()) - last)
        runner(batches, usual=True)
        steps.append((last := time.perf_counter()) - start)
    return 1000 * statistics.median(steps[1:]), 1000 * statistics.median(waits[1:])


def main() -> None:
    run = run_before(2, ["--preset=cifar100_t10_napa", FEW_IMAGES])
    method, stream = run.method, run.stream(run.stages[1])
    if "--rounds" in sys.argv:
        batches = next(iter(next(phase_streams(method, stream, Progress())).stacked_batches()))
        return answer(lambda: run.runner(batches, usual=True))
    # The same method on features that cost nothing: one pixel, repeated.
    pixels = keras.Input(method.image_encoder.format.shape)
    features = keras.layers.Dense(method.feature_width)(pixels[:, 0, 0] / 255)
    bare = type(method)(Encoder(keras.Model(pixels, features)), method.options, method.capacity)
    bare.begin_task(run.stream(run.stages[0]))
    for each in (method, bare):
        next(phase_streams(each, stream, Progress()))
    (whole, wait), (own, _) = time_steps(method, stream, 3), time_steps(bare, stream, 30)
    print(f"  a step: {whole:.0f} ms")
    print(f"  rotations, losses, graph and prototypes: {own:.1f} ms, {own / whole:.2%}")
    print(f"  waiting for input: {wait:.1f} ms, {wait / whole:.2%}")


if __name__ == "__main__":
    main()
