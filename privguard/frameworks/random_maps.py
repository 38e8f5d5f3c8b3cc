"""Random feature maps, which references must share with their target."""

from typing import Any, Self

from sklearn import kernel_approximation, random_projection
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator

# Feature maps that are drawn at random, and owe nothing to the records but their width or their scale.
RANDOM_MAPS = (
    kernel_approximation.RBFSampler,
    kernel_approximation.SkewedChi2Sampler,
    kernel_approximation.PolynomialCountSketch,
    random_projection.BaseRandomProjection,
)


class SameMap(TransformerMixin, BaseEstimator):
    """A random feature map that had no seed, as it was drawn. For another width it is drawn again."""

    def __init__(self, drawn: FrozenEstimator) -> None:
        self.drawn = drawn

    def fit(self, x: Any, y: Any = None) -> Self:
        drawn = self.drawn.estimator
        self.map_ = drawn if x.shape[1] == drawn.n_features_in_ else clone(drawn).set_params(random_state=0).fit(x)
        return self

    def transform(self, x: Any) -> Any:
        return self.map_.transform(x)
