"""ER and CCL-FP+ as a plain PyTorch loop, on the arrays that the benchmark exports.

With --steps, each line on stdin times so many steps of the second task. Without, it trains on all
five tasks and prints the class-IL accuracy.
"""

import argparse
import copy

import numpy as np
import torch
from rounds import answer
from torch import Tensor, nn
from torch.nn import functional

BATCH, BUFFER, TASKS = 10, 200, 5


class Block(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            convolution(channels, filters, 3, stride),
            nn.ReLU(inplace=True),
            convolution(filters, filters, 3, 1),
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(channels, filters, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.residual(x) + self.shortcut(x), inplace=True)


def convolution(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    plain = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(plain, nn.BatchNorm2d(filters))


def resnet18(width: int) -> nn.Module:
    layers, channels = [convolution(3, width, 3, 1), nn.ReLU(inplace=True)], width
    for stage, stride in enumerate((1, 2, 2, 2)):
        filters = width << stage
        layers += [Block(channels, filters, stride), Block(filters, filters, 1)]
        channels = filters
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def mlp() -> nn.Module:
    first, second = nn.Linear(784, 100), nn.Linear(100, 100)
    for layer in (first, second):
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, nn.ReLU())


def read_tasks(path: str, split: str) -> list[tuple[Tensor, Tensor]]:
    with np.load(path) as arrays:
        images = torch.from_numpy(arrays[f"x_{split}"]).permute(0, 3, 1, 2).contiguous()
        labels = torch.from_numpy(arrays[f"y_{split}"]).long()
    return [(images[labels // 2 == task], labels[labels // 2 == task]) for task in range(TASKS)]


def crop_flip(images: Tensor) -> Tensor:
    count, side = len(images), images.shape[-1]
    rows, columns = torch.randint(9, (2, count, 1)) + torch.arange(side)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    padded = functional.pad(images, (4, 4, 4, 4))
    cropped = padded[torch.arange(count)[:, None, None], :, rows[:, :, None], columns[:, None]]
    return cropped.permute(0, 3, 1, 2)


def supervised_contrastive(features: Tensor, labels: Tensor) -> Tensor:
    directions, own = functional.normalize(features), torch.eye(len(labels), dtype=torch.bool)
    log_share = (directions @ directions.T / 0.1).masked_fill(own, -1e9).log_softmax(1)
    partners = (labels[:, None] == labels) & ~own
    counts = partners.sum(1)
    rows = -(partners * log_share).sum(1) / counts.clamp(min=1)
    return rows.sum() / (counts > 0).sum().clamp(min=1)


class Trainer:
    def __init__(self, options: argparse.Namespace, shape: torch.Size) -> None:
        self.colour, self.plus = bool(options.width), options.method == "ccl_fp_plus"
        self.alpha, self.beta = (0.1, 0.5) if self.colour else (0.5, 0.1)
        self.layout = torch.channels_last if options.channels_last else torch.contiguous_format
        self.backbone = resnet18(options.width) if self.colour else mlp()
        self.backbone.to(memory_format=self.layout)
        self.head = nn.Linear(8 * options.width or 100, 10)
        weights = [*self.backbone.parameters(), *self.head.parameters()]
        self.optimizer, self.teacher = torch.optim.SGD(weights, 0.1), None
        self.images = torch.zeros(BUFFER, *shape, dtype=torch.uint8)
        self.labels, self.offered = torch.zeros(BUFFER, dtype=torch.long), 0
        self.random = np.random.default_rng(options.seed)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        images = (crop_flip(images) / 255 - 0.47) / 0.25 if self.colour else images / 255
        images = images.contiguous(memory_format=self.layout)
        features = blended = self.backbone(images)
        if not self.plus:
            return functional.cross_entropy(self.head(features), labels)
        loss = self.beta * supervised_contrastive(features, labels)
        if self.teacher is not None:
            with torch.no_grad():
                old = self.teacher(images)
            log_affinity = (-0.1 * torch.cdist(features, old)).log_softmax(1)
            blended = 0.5 * features + 0.5 * log_affinity.exp() @ old
            loss = loss - self.alpha * log_affinity.diagonal().mean()
        return loss + functional.cross_entropy(self.head(blended), labels)

    def train_task(self, images: Tensor, labels: Tensor) -> None:
        for rows in torch.randperm(len(labels)).split(BATCH):
            x, y = images[rows], labels[rows]
            slots = torch.randperm(min(self.offered, BUFFER))[:BATCH]
            loss = self.loss(torch.cat([x, self.images[slots]]), torch.cat([y, self.labels[slots]]))
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.offer(x, y)
        if self.plus:
            self.teacher = copy.deepcopy(self.backbone).eval()

    def offer(self, images: Tensor, labels: Tensor) -> None:
        positions = self.offered + np.arange(len(labels))
        slots = np.where(positions < BUFFER, positions, self.random.integers(positions + 1))
        for row in np.flatnonzero(slots < BUFFER):
            self.images[slots[row]], self.labels[slots[row]] = images[row], labels[row]
        self.offered += len(labels)

    @torch.no_grad()
    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        return 100 * (self.head(self.backbone(images / 255)).argmax(1) == labels).float().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--method", choices=("er", "ccl_fp_plus"), required=True)
    parser.add_argument("--channels_last", action="store_true")
    for name in ("width", "steps", "threads", "seed"):
        parser.add_argument(f"--{name}", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    torch.set_num_threads(options.threads or torch.get_num_threads())
    tasks = read_tasks(options.data, "train")
    trainer = Trainer(options, tasks[0][0].shape[1:])
    if not options.steps:
        for task in tasks:
            trainer.train_task(*task)
        print(np.mean([trainer.accuracy(*task) for task in read_tasks(options.data, "test")]))
        return
    trainer.train_task(*(values[: 2 * BATCH] for values in tasks[0]))
    images, labels = (values[: options.steps * BATCH] for values in tasks[1])
    answer(lambda: trainer.train_task(images, labels), options.steps)


if __name__ == "__main__":
    main()
