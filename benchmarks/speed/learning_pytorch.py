"""Times a frozen PyTorch network with scikit-learn's ridge on a folder of photos.

    learning_pytorch.py learn|predict dinov2|resnet18 FOLDER [float32|bfloat16]

Before any timing, a few photos are learned, as in learning_kcl.py.
"""

import os
import sys
from collections.abc import Callable

import timm
import torch
import transformers
from PIL import Image
from rounds import answer
from sklearn.linear_model import RidgeClassifier
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder

CORES = len(os.sched_getaffinity(0))
PREDICTIONS = 20


def pretrained(backbone: str, dtype: torch.dtype) -> tuple[Callable, Callable]:
    """A function from a batch to its features, and the preparation of one photo."""
    if backbone == "dinov2":
        network = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
        preparation = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.875)
    else:
        network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        preparation = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    network.eval().to(dtype=dtype, memory_format=torch.channels_last)

    @torch.inference_mode()
    def embed(images: torch.Tensor) -> torch.Tensor:
        outputs = network(images.to(dtype=dtype, memory_format=torch.channels_last))
        return getattr(outputs, "pooler_output", outputs).float()

    return embed, preparation


def taught(backbone: str, folder: str, dtype: torch.dtype, rows: list[int]) -> Callable:
    """A function from a file to its label."""
    embed, preparation = pretrained(backbone, dtype)
    photos = ImageFolder(folder, preparation)
    batches = DataLoader(Subset(photos, rows), 16, num_workers=CORES)
    features = torch.cat([embed(images) for images, _ in batches])
    ridge = RidgeClassifier().fit(features.numpy(), [photos.targets[row] for row in rows])
    return lambda path: ridge.predict(embed(preparation(Image.open(path).convert("RGB"))[None]))


def main(work: str, backbone: str, folder: str, precision: str = "float32") -> None:
    transformers.logging.disable_progress_bar()
    dtype = getattr(torch, precision)
    paths = [path for path, _ in ImageFolder(folder).samples]
    rows = list(range(len(paths)))
    predict = taught(backbone, folder, dtype, rows[:8] + rows[-8:])
    if work == "learn":
        answer(lambda: taught(backbone, folder, dtype, rows), len(paths))
    else:
        answer(lambda: [predict(path) for path in paths[:PREDICTIONS]], PREDICTIONS)


if __name__ == "__main__":
    main(*sys.argv[1:])
