"""ER on Split MNIST in Avalanche, with TensorBoard and a checkpoint after each task.

    with_avalanche.py ARRAYS FOLDER SEED

The memory is refilled between tasks. That is Avalanche's usual and fastest way; its online streams
refill it after every step, as kcl does.
"""

import sys
from pathlib import Path

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics, forgetting_metrics
from avalanche.logging import TensorboardLogger
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from avalanche.training.storage_policy import ReservoirSamplingBuffer
from plain_pytorch import BATCH, BUFFER, TASKS, mlp, read_tasks
from torch.utils.data import TensorDataset


def dataset(path: str, split: str) -> TensorDataset:
    images, labels = map(torch.cat, zip(*read_tasks(path, split), strict=True))
    pairs = TensorDataset(images / 255, labels)
    pairs.targets = labels.tolist()
    return pairs


def main(path: str, folder: str, seed: str) -> None:
    torch.manual_seed(int(seed))
    splits = dataset(path, "train"), dataset(path, "test")
    benchmark = nc_benchmark(*splits, TASKS, task_labels=False, shuffle=False)
    model = torch.nn.Sequential(mlp(), torch.nn.Linear(100, 10))
    memory = ReservoirSamplingBuffer(BUFFER)
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=BATCH,
        eval_mb_size=1000,
        plugins=[ReplayPlugin(BUFFER, BATCH, BATCH, storage_policy=memory)],
        evaluator=EvaluationPlugin(
            accuracy_metrics(experience=True, stream=True),
            forgetting_metrics(experience=True, stream=True),
            loggers=[TensorboardLogger(folder)],
        ),
    )
    for index, task in enumerate(benchmark.train_stream):
        strategy.train(task)
        scores = strategy.eval(benchmark.test_stream[: index + 1])
        torch.save(model.state_dict(), Path(folder, "checkpoint.pt"))
    print(100 * next(value for name, value in scores.items() if "Top1_Acc_Stream" in name))


if __name__ == "__main__":
    main(*sys.argv[1:])
