"""A matrix of percentages as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_MOST_NAMES = 100
_MOST_NUMBERS = 12  # along a side, for each cell to show its value


def draw_heat_map(axes: Any, percentages: np.ndarray, names: Sequence[str] | None = None) -> Any:
    """Draws it on Matplotlib axes, and returns the image for a colour bar.

    Without names, rows and columns are numbered from 1.
    """
    rows, columns = percentages.shape
    extent = (0.5, columns + 0.5, rows + 0.5, 0.5)
    image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, extent=extent)
    if names is not None and columns <= _MOST_NAMES:
        style = {"fontsize": 9 if columns <= 20 else 7, "parse_math": False}
        upright = max(len(name) for name in names) <= 2
        axes.set_xticks(range(1, columns + 1), names, rotation=0 if upright else 90, **style)
        axes.set_yticks(range(1, rows + 1), names, **style)
    else:
        axes.locator_params(nbins=6, integer=True, min_n_ticks=1)
    if columns <= _MOST_NUMBERS:
        _write_values(axes, percentages)
    return image


def _write_values(axes: Any, percentages: np.ndarray) -> None:
    size = 8 if len(percentages) <= 6 else 6
    for (row, column), value in np.ndenumerate(percentages):
        if not np.isnan(value):
            colour = "white" if value > 60 else "black"
            axes.text(
                column + 1,
                row + 1,
                f"{value:.0f}",
                ha="center",
                va="center",
                color=colour,
                size=size,
            )
