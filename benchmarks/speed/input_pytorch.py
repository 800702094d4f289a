"""Times torchvision's ImageNet training input: input_pytorch.py float|uint8 FOLDER"""

import os
import sys

from rounds import answer
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

CORES = len(os.sched_getaffinity(0))


def training_input(folder: str, as_uint8: bool) -> DataLoader:
    """The usual recipe, or one that leaves the scaling of pixels to the network as kcl does."""
    usual = [transforms.ToTensor(), transforms.Normalize(0.45, 0.225)]
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps += [transforms.PILToTensor()] if as_uint8 else usual
    photos = ImageFolder(folder, transforms.Compose(steps))
    return DataLoader(photos, 64, shuffle=True, num_workers=CORES, persistent_workers=True)


if __name__ == "__main__":
    kind, folder = sys.argv[1:]
    batches = training_input(folder, as_uint8=kind == "uint8")
    answer(lambda: sum(1 for _ in batches), len(batches.dataset))
