"""Times the networks' share of an incremental NAPA-VQ step on CIFAR-100, in plain PyTorch.

It has the four rotations, the teacher and Adam, but a linear head and no prototypes or graph.
"""

import copy
import sys

import torch
from plain_pytorch import resnet18
from rounds import answer
from torch.nn import functional

layout = torch.channels_last if "--channels_last" in sys.argv else torch.contiguous_format
backbone, head = resnet18(64).to(memory_format=layout), torch.nn.Linear(512, 400)
teacher = copy.deepcopy(backbone).eval()
optimizer = torch.optim.Adam([*backbone.parameters(), *head.parameters()], 1e-4, weight_decay=2e-4)
batch, labels = torch.randn(64, 3, 32, 32), torch.randint(400, (256,))


def step() -> None:
    rotated = torch.cat([batch.rot90(turns, (2, 3)) for turns in range(4)])
    images = rotated.contiguous(memory_format=layout)
    features = backbone(images)
    with torch.no_grad():
        old = teacher(images)
    optimizer.zero_grad()
    (functional.cross_entropy(head(features), labels) + 10 * torch.dist(features, old)).backward()
    optimizer.step()


answer(step)
