"""What GEM, A-GEM and GSS share: gradients as one long vector, to compare or project."""

import math
from collections.abc import Callable

from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import Tensor


class WithFlatGradients(Method):
    @property
    def sizes(self) -> list[int]:
        return [math.prod(variable.shape) for variable in self.trainable_variables]

    def flat_gradient(self, loss: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """A loss, and its gradient over all trainable variables."""
        terms, gradients = self.gradients(lambda: {"loss": loss()})
        parts = [
            ops.zeros(size) if part is None else ops.reshape(part, [-1])
            for part, size in zip(gradients, self.sizes, strict=True)
        ]
        return terms["loss"], ops.concatenate(parts)

    def descend_flat(self, gradient: Tensor) -> None:
        parts = []
        start = 0
        for variable, size in zip(self.trainable_variables, self.sizes, strict=True):
            parts.append(ops.reshape(gradient[start : start + size], variable.shape))
            start += size
        self.descend(parts)
