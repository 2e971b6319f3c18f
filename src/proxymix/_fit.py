"""The one front door to all the fitters."""

import inspect
from collections.abc import Callable
from typing import Any, overload

from proxymix._sample_fit import KDE, SampleFit, fit_kde, fit_samples
from proxymix._target import Target
from proxymix._target_fit import TargetFit, fit_target
from proxymix.characteristic._fitter import fit_characteristic
from proxymix.characteristic._result import CharacteristicFit
from proxymix.characteristic._source import CharacteristicFunction

_FITTERS: dict[type, Callable[..., Any]] = {
    Target: fit_target,
    KDE: fit_kde,
    CharacteristicFunction: fit_characteristic,
    object: fit_samples,
}


@overload
def fit(source: Target, n_components: int | None = None, **options: Any) -> TargetFit: ...
@overload
def fit(
    source: CharacteristicFunction, n_components: int | None = None, **options: Any
) -> CharacteristicFit: ...
@overload
def fit(source: object, n_components: int | None = None, **options: Any) -> SampleFit: ...
def fit(source: object, n_components: int | None = None, **options: Any) -> Any:
    """Fit a Gaussian mixture. The kind of source sets the method and the options.

    - A `Target`: `tol=0.01`, `min_ess=2000`, `max_evals=None`, `search=0.01`,
      `objective="forward"`, `proposal=None`, `rng=None`, `pool=None`, `checkpoint=None`,
      `progress=None`. The result has the evidence and weighted draws too.
    - An array or a data frame of samples: `weights=None`, `covariance="full"`, `anneal=False`,
      `rng=None`.
    - A `KDE`: `rng=None`.
    - A `CharacteristicFunction`: `tol=0.001`, `rng=None`.

    `n_components=None` chooses the size.

    >>> import proxymix as pxm
    >>> result = pxm.fit(pxm.Target(lambda x: -x @ x / 2, dim=2), rng=0)
    >>> round(result.evidence.log_z, 2)  # log 2π
    1.84
    """
    fitter = next(each for kind, each in _FITTERS.items() if isinstance(source, kind))
    if fitter is fit_samples and callable(source):
        raise TypeError(
            "`fit` got a function. Wrap a log-density as Target(function, dim), or a "
            "log-likelihood as Target.posterior(function, prior)."
        )
    known = list(inspect.signature(fitter).parameters)[2:]
    for option in options.keys() - known:
        kind = type(source).__name__
        raise TypeError(f"A fit of a {kind} has no option `{option}`; it has {', '.join(known)}.")
    return fitter(source, n_components, **options)
