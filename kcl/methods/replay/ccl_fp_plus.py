"""CCL-FP+ (Han and Guo, BMVC). docs/methods/ccl-fp.md has the formulas."""

from dataclasses import dataclass

from kcl.methods.replay.ccl_fp import CclFp, CclFpOptions
from kcl.nn.losses import Tensor, Terms, cosines, distances, supervised_contrastive
from kcl.options.fields import option
from kcl.pipelines.streams.batch import Batch


@dataclass(frozen=True)
class CclFpPlusOptions(CclFpOptions):
    supervised_weight: float = option(
        0.1, "beta: weight of the supervised contrastive loss.", at_least=0
    )
    supervised_similarity: str = option(
        "cosine", "The similarity in that loss.", choices=("cosine", "euclidean")
    )
    cosine_temperature: float = option(0.1, "Divides the supervised loss's cosines.", above=0)


class CclFpPlus(CclFp):
    """CCL-FP with a supervised contrastive loss that draws each class together."""

    options_class = CclFpPlusOptions

    def feature_terms(self, features: Tensor, batch: Batch) -> Terms:
        options = self.options
        if options.supervised_similarity == "cosine":
            similarity = cosines(features, features) / options.cosine_temperature
        else:
            similarity = -options.contrastive_sharpness * distances(features, features)
        supervised = options.supervised_weight * supervised_contrastive(similarity, batch.labels)
        return super().feature_terms(features, batch) | {"supervised": supervised}
