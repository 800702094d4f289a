"""Times torchvision's input, and timm with scikit-learn's ridge, on a folder of photos.

photos_pytorch.py input|uint8|learn|channels_last FOLDER
"""

import os
import sys

import timm
import torch
from rounds import answer
from sklearn.linear_model import RidgeClassifier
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


@torch.inference_mode()
def learn(folder: str, layout: torch.memory_format) -> None:
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    network.eval().to(memory_format=layout)
    preparation = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    photos = ImageFolder(folder, preparation)
    batches = DataLoader(photos, 16, num_workers=CORES)
    features = [network(images.contiguous(memory_format=layout)) for images, _ in batches]
    RidgeClassifier().fit(torch.cat(features).numpy(), photos.targets)


def main(work: str, folder: str) -> None:
    count = len(ImageFolder(folder))
    if work in ("input", "uint8"):
        batches = training_input(folder, work == "uint8")
        answer(lambda: sum(1 for _ in batches), count)
    else:
        layout = torch.channels_last if work == "channels_last" else torch.contiguous_format
        answer(lambda: learn(folder, layout), count)


if __name__ == "__main__":
    main(*sys.argv[1:])
