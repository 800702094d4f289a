"""The pictures that go to TensorBoard, as RGB arrays."""

from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from kcl.display.heat_map import draw_heat_map
from kcl.options.methods import SCENARIO_TITLES

_MOST_NAMES = 100
_MOST_CELLS = 1000  # along a side; the picture has no more pixels than that


def accuracy_matrix(matrix: Sequence[Sequence[float | None]], scenario: str) -> np.ndarray:
    return _heat_map(
        np.array(matrix, float),
        names=None,
        title=f"{SCENARIO_TITLES[scenario]} accuracy",
        y_title="after training task",
        x_title="accuracy on task (%)",
    )


def confusion_shares(pairs: np.ndarray, classes: int) -> np.ndarray:
    """Percent of each row, from (true, predicted) pairs. Many classes share cells, in order."""
    together = -(-classes // _MOST_CELLS)
    counts = np.zeros((-(-classes // together),) * 2)
    np.add.at(counts, tuple(pairs.T // together), 1)
    return 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def confusion_matrix(pairs: np.ndarray, names: Sequence[str], scenario: str) -> np.ndarray:
    shares = confusion_shares(pairs, len(names))
    grouped = len(shares) < len(names)
    unit = "group of consecutive classes" if grouped else "class"
    return _heat_map(
        shares,
        None if grouped else [_short(name) for name in names],
        title=f"{SCENARIO_TITLES[scenario]} confusions",
        y_title=f"true {unit}",
        x_title=f"predicted {unit} (% of the row)",
    )


def _short(name: str) -> str:
    """Matplotlib would warn of each letter that its font lacks."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    name = "".join(letter if font.get_char_index(ord(letter)) else "?" for letter in name[:21])
    return name if len(name) <= 20 else name[:19] + "…"


def _heat_map(
    values: np.ndarray, names: Sequence[str] | None, *, title: str, y_title: str, x_title: str
) -> np.ndarray:
    side = float(np.clip(0.13 * values.shape[1], 4.5, 13))
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(draw_heat_map(axes, values, names), shrink=0.8)
    axes.set(title=title, xlabel=x_title, ylabel=y_title)
    return _pixels(figure)


def _pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def class_graph(strengths: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The latest classes round a circle, neighbours side by side, with their strongest edges."""
    strengths = strengths[-_MOST_NAMES:, -_MOST_NAMES:]
    names = names[-_MOST_NAMES:]
    strengths = strengths * (1 - np.eye(len(names)))
    # The Laplacian's two smoothest eigenvectors put connected classes at like angles.
    _, vectors = np.linalg.eigh(np.diag(strengths.sum(axis=1)) - strengths)
    bearings = np.arctan2(vectors[:, 2 % len(names)], vectors[:, 1 % len(names)])
    angles = 2 * np.pi * np.argsort(np.argsort(bearings)) / len(names)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    side = float(np.clip(0.1 * len(names), 6, 10))
    figure = Figure((side, side))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1.5, 1.5), ylim=(-1.5, 1.5))
    axes.axis("off")
    for index, (name, point, angle) in enumerate(zip(names, points, angles, strict=True)):
        for other in np.argsort(-strengths[index])[:3]:
            strength = min(1.0, float(strengths[index, other]))
            axes.plot(*points[[index, other]].T, color="C0", alpha=0.7 * strength, lw=1.2)
        left = point[0] < 0
        axes.text(
            1.04 * point[0],
            1.04 * point[1],
            _short(name),
            rotation=np.degrees(angle) + 180 * left,
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
            size=9,
            parse_math=False,
        )
    axes.scatter(points[:, 0], points[:, 1], s=14, color="C0")
    return _pixels(figure)
