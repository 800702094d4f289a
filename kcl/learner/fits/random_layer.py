"""The discriminant with its random layer, whose sums follow the rows."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from kcl.classifiers.discriminant import WITH_LAYER, Discriminant, with_random_layer
from kcl.classifiers.statistics import ClassSums
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.fits.left_out import in_parts
from kcl.learner.fits.sums import all_views
from kcl.methods.variables import Arrays

_FEWEST_ROWS = 4096  # beyond one for each class; the layer needs more rows than it has outputs
_LARGEST_SHARE_TO_FOLLOW = 0.1
_ROWS_AT_ONCE = 2048


def pays_off(catalogue: Catalogue) -> bool:
    spare_rows = catalogue.rows.learned.sum() - len(catalogue.classes.ids)
    return bool(spare_rows >= _FEWEST_ROWS) and catalogue.has_all_features


@dataclass(frozen=True, eq=False)
class LayerSums:
    catalogue: Catalogue  # whose learned rows they are of
    outputs: int
    of_classes: ClassSums
    moment: np.ndarray  # the sum of the rows' outer products; its lower triangle alone is filled

    @classmethod
    def of(
        cls, catalogue: Catalogue, width: int, outputs: int, earlier: "LayerSums | None"
    ) -> "LayerSums":
        """Follows a small change from the earlier sums, and else adds every row."""
        of_classes = ClassSums.none(len(catalogue.classes.names), width + outputs)
        change = earlier and Change(earlier.catalogue, catalogue)
        if earlier and change and len(change.removed) < _LARGEST_SHARE_TO_FOLLOW * len(catalogue):
            of_classes.counts[: len(earlier.of_classes.counts)] = earlier.of_classes.counts
            of_classes.sums[: len(earlier.of_classes.counts)] = earlier.of_classes.sums
            sums = cls(catalogue, outputs, of_classes, earlier.moment.copy(order="F"))
            sums._add(change.added, sign=1)
            sums._add(change.removed, sign=-1)
            return sums
        moment = np.zeros((width + outputs,) * 2, np.float32, order="F")
        sums = cls(catalogue, outputs, of_classes, moment)
        sums._add(catalogue, sign=1)
        return sums

    @classmethod
    def restored(cls, catalogue: Catalogue, width: int, arrays: Arrays) -> "LayerSums":
        of_classes = ClassSums(arrays["counts"], arrays["sums"])
        columns = of_classes.sums.shape[1]
        moment = lapack.stpttr(columns, arrays["moment"], uplo="L")[0]
        return cls(catalogue, columns - width, of_classes, moment)

    def arrays(self) -> Arrays:
        counts = self.of_classes.counts
        return {
            "counts": counts,
            "sums": self.of_classes.sums * (counts > 0)[:, None],  # nothing of a forgotten class
            "moment": lapack.strttp(self.moment, uplo="L")[0],
        }

    def _add(self, rows: Catalogue, sign: int) -> None:
        for features, labels in all_views(rows.batches(rows.rows.learned)):
            for part in in_parts(np.arange(len(labels)), _ROWS_AT_ONCE):
                hidden = with_random_layer(features[part], self.outputs)
                self.of_classes.add(hidden, labels[part], sign)
                blas.ssyrk(sign, hidden.T, 1.0, self.moment, lower=True, overwrite_c=True)

    @functools.cached_property
    def discriminant(self) -> Discriminant:
        labels = self.catalogue.classes.labels
        counts = self.of_classes.counts[labels]
        means = self.of_classes.means[labels]
        between = (means * np.sqrt(counts)[:, None]).astype(np.float32)
        scatter = blas.ssyrk(-1.0, between.T, 1.0, self.moment, lower=True)
        # Rounding must not leave the scatter negative where all images are nearly alike.
        scatter[np.diag_indices_from(scatter)] += 1e-6 * np.trace(self.moment)
        return Discriminant.of(counts, means, scatter, WITH_LAYER)
