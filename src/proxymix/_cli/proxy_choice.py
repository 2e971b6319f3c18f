"""Which mixture of a saved fit answers a query."""

import numpy as np

from proxymix._mixture import GaussianMixture
from proxymix._sample_fit import SampleFit
from proxymix._target_fit import TargetFit
from proxymix._transformed.mixture import TransformedMixture

type Proxy = GaussianMixture | TransformedMixture

# The plain mixture is as good as the transformed one within these limits. Empirical.
_MAX_OUTSIDE, _MAX_KL = 1e-6, 0.01
_KL_SAMPLE_COUNT = 2**14


def get_mixture(saved: object) -> Proxy | None:
    """Return the plain mixture of a fit, `saved` itself if it is a mixture, or else None."""
    found = getattr(saved, "mixture", saved)
    return found if isinstance(found, GaussianMixture | TransformedMixture) else None


def select_proxy(saved: object, file: str, is_plain: bool) -> Proxy:
    """Return a fit's transformed mixture if its plain one crosses a bound or differs from that."""
    if (mixture := get_mixture(saved)) is None:
        raise ValueError(f"{file} holds a {type(saved).__name__}, which has no mixture.")
    if is_plain or not isinstance(saved, TargetFit | SampleFit):
        return mixture
    transformed = saved.transformed_mixture
    marginals = (mixture.marginal([j]) for j in range(mixture.dim))
    limits = zip(marginals, transformed.low, transformed.high, strict=True)
    outside = sum(marginal.cdf(low) + marginal.sf(high) for marginal, low, high in limits)
    x = transformed.sample(_KL_SAMPLE_COUNT, rng=0)
    kl = np.mean(transformed.logpdf(x) - mixture.logpdf(x))
    return mixture if outside < _MAX_OUTSIDE and kl < _MAX_KL else transformed
