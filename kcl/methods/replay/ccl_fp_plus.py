"""CCL-FP+ (Han and Guo, BMVC). docs/methods/ccl-fp.md has the formulas."""

from kcl.methods.replay.ccl_fp import CclFp
from kcl.nn.losses import Tensor, Terms, cosines, distances, supervised_contrastive
from kcl.options.methods import CclFpPlusOptions
from kcl.pipelines.streams.batch import Batch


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
