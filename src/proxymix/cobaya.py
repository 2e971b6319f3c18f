"""The sampler that Cobaya runs for `sampler: {proxymix.cobaya.Proxymix: {}}`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import yaml

from proxymix._io.serialization import save
from proxymix._target import Target
from proxymix._target_fit import TargetFit, fit_target
from proxymix._utils.optional import import_optional
from proxymix._utils.types import Floats
from proxymix._utils.version import __version__

__all__ = ["Proxymix"]

_Sampler: Any = import_optional("cobaya.sampler", "cobaya").Sampler
_SampleCollection = import_optional("cobaya.collection", "cobaya").SampleCollection
_conventions = import_optional("cobaya.conventions", "cobaya")
_mpi = import_optional("cobaya.mpi", "cobaya")

_FIT_OPTIONS = ("n_components", "tol", "min_ess", "max_evals", "search", "progress")
_CHECKPOINT_SUFFIX, _FIT_SUFFIX, _EVIDENCE_SUFFIX = "evaluations.npz", "fit.npz", "logZ"


class Proxymix(_Sampler):  # type: ignore[misc]
    """A Cobaya sampler that runs `proxymix.fit`, with its evaluations spread over MPI ranks.

    It takes Cobaya's `seed`, and the options `n_components`, `tol`, `min_ess`, `max_evals`,
    `search` and `progress` of `fit`.
    """

    # Cobaya reads the options from the public class attributes.
    n_components: int | None = None
    tol: float = 0.01
    min_ess: float = 2000
    max_evals: int | None = None
    search: float = 0.01
    progress: bool | None = None
    seed: int | None = None
    sampler_type = "nested"  # tells GetDist that the rows are weighted and have no burn-in
    supports_periodic_params = True
    _at_resume_prefer_new: ClassVar = [*_Sampler._at_resume_prefer_new, *_FIT_OPTIONS]

    def initialize(self) -> None:
        self._products: dict[str, Any] = {}

    def run(self) -> None:
        """Fit the posterior on the first rank, while any others evaluate it."""
        _Likelihood.local = likelihood = _Likelihood(self.model)
        pool = _RankPool() if _mpi.more_than_one_process() else None
        try:
            if _mpi.is_main_process():
                self._run_fit(likelihood, pool)
            else:
                _RankPool.serve()
        finally:
            _Likelihood.local = None
            if pool and _mpi.is_main_process():
                pool.close()

    def samples(
        self, combined: bool = False, skip_samples: float = 0, to_getdist: bool = False
    ) -> Any:
        """Return the "sample" of `products`."""
        return self.products(combined, skip_samples, to_getdist).get("sample")

    def products(
        self, combined: bool = False, skip_samples: float = 0, to_getdist: bool = False
    ) -> dict[str, Any]:
        """Return the weighted "sample", "logZ", its standard error "logZstd", and the "fit".

        With external priors, "logZ_prior" and "logZstd_prior" are those of the priors alone.

        Args:
            combined: Whether every MPI rank gets the products, and not only the first.
            skip_samples: Ignored, because there is no burn-in.
            to_getdist: Whether "sample" is GetDist's `MCSamples`. It implies `combined`.
        """
        products = dict(self._products)
        if products and to_getdist:
            products["sample"] = products["sample"].to_getdist()
        if combined or to_getdist:
            products |= _mpi.share_mpi({key: products[key] for key in products.keys() - {"fit"}})
        return products

    @classmethod
    def get_version(cls) -> str:
        return __version__

    @classmethod
    def output_files_regexps(
        cls, output: Any, info: Any = None, minimal: bool = False
    ) -> list[tuple[re.Pattern[str], None]]:
        """Return the patterns of a run's files, which `force` deletes and `resume` looks for."""
        suffixes = "|".join(map(re.escape, (_CHECKPOINT_SUFFIX, _FIT_SUFFIX, _EVIDENCE_SUFFIX)))
        own_files = re.compile(f"{output.prefix_regexp_str}({suffixes})$")
        return [(output.collection_regexp(name=None), None), (own_files, None)]

    def _run_fit(self, likelihood: _Likelihood, pool: _RankPool | None) -> None:
        fit = fit_target(
            self._make_target(likelihood, likelihood.column_names),
            **{name: getattr(self, name) for name in _FIT_OPTIONS},
            rng=self.seed,
            pool=pool,
            checkpoint=self.output.add_suffix(_CHECKPOINT_SUFFIX, ".") if self.output else None,
        )
        self.log.info("Finished:\n%s", fit.summary())
        evidence = {"logZ": float(fit.evidence.log_z), "logZstd": float(fit.evidence.se)}
        collection = self._make_collection(fit)
        self._products = {"sample": collection, "fit": fit, **evidence}
        if self.output:
            collection.out_update()
            save(fit, self.output.add_suffix(_FIT_SUFFIX, "."))
        if self.model.prior.external:
            evidence |= self._integrate_priors()
            self._products |= evidence
        if self.output:
            text = yaml.safe_dump({**evidence, "warnings": list(fit.doubts)}, allow_unicode=True)
            Path(self.output.add_suffix(_EVIDENCE_SUFFIX, ".")).write_text(text, "utf-8")

    def _make_target(self, function: Callable[[Floats], Any], derived: list[str] | None) -> Target:
        """Return `function` times the priors of single parameters, starting from their `ref`."""
        prior, start = self.model.prior, _get_start(self.model.prior)
        info = self.model.parameterization.sampled_params_info()
        periodic = [name for name in prior.params if info[name].get("periodic")] or None
        return Target.posterior(
            function, prior.pdf, names=prior.params, start=start, periodic=periodic, derived=derived
        )

    def _make_collection(self, fit: TargetFit) -> Any:
        """Return the draws as Cobaya's `SampleCollection`, with no further evaluations."""
        draws = fit.draws
        collection = _SampleCollection(
            self.model, self.output, cache_size=len(draws), name="1", sample_type=self.sampler_type
        )
        groups = collection.minuslogprior_names, collection.chi2_names, collection.derived_params
        log_priors, chi2, derived = (
            np.reshape([draws[name] for name in names], (-1, len(draws))).T for names in groups
        )
        for row, (point, weight) in enumerate(zip(draws.points, draws.weights, strict=True)):
            terms = {"logpriors": -log_priors[row], "loglikes": -chi2[row] / 2}
            collection.add(point, derived=derived[row], weight=weight, **terms)
        return collection

    def _integrate_priors(self) -> dict[str, float]:
        """Return the log Z of the priors alone, which external priors move from 0."""
        target = self._make_target(lambda x: sum(self.model.logpriors(x)[1:]), None)
        evidence = fit_target(target, 1, tol=self.tol, rng=self.seed, progress=False).evidence
        self.log.warning(
            "With the external priors, the log of the prior's integral is %.3f ± %.3f. logZ "
            "includes it, as PolyChord's does. Subtract logZ_prior unless they represent data.",
            evidence.log_z,
            evidence.se,
        )
        return {"logZ_prior": float(evidence.log_z), "logZstd_prior": float(evidence.se)}


def _get_start(prior: Any) -> Floats | None:
    """Return the median of each `ref`, or else of its prior; None if that is no usable point."""
    refs = np.array([ref.median() if hasattr(ref, "rvs") else ref for ref in prior.ref_pdf])
    point = np.where(np.isnan(refs), [pdf.median() for pdf in prior.pdf], refs)
    low, high = prior.bounds().T
    is_usable = ((low < point) & (point < high)).all() and prior.logp(point) > -np.inf
    return point if is_usable and not np.isnan(refs).all() else None


@dataclass(eq=False)
class _Likelihood:
    """A model's likelihoods times its external priors, with the other columns of its chain.

    A model cannot be pickled, and each rank has built its own. So a pickled instance becomes the
    `local` one of the rank that loads it.
    """

    model: Any
    local: ClassVar[_Likelihood | None] = None

    def __post_init__(self) -> None:
        self._names = [
            *_conventions.minuslogprior_names(self.model.prior),
            *_conventions.chi2_names(self.model.likelihood),
            *self.model.parameterization.derived_params(),
        ]
        self.column_names = list(dict.fromkeys(self._names))

    def __call__(self, x: Floats) -> tuple[float, dict[str, float]]:
        result = self.model.logposterior(x, _no_check=True)
        if result.logpost == -np.inf:
            return -np.inf, dict.fromkeys(self._names, np.nan)
        values = [*np.negative(result.logpriors), *(-2 * result.loglikes), *result.derived]
        columns = dict(zip(self._names, values, strict=True))
        return result.loglike + sum(result.logpriors[1:]), columns

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_Likelihood, "local")


class _RankPool:
    """A pool of all the MPI ranks. The first calls `map` and `close`, and the others `serve`."""

    def __init__(self) -> None:
        self.size: int = _mpi.size()

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
        tasks = list(tasks)
        _, own_tasks = _mpi.scatter([(function, tasks[r :: self.size]) for r in range(self.size)])
        results = _mpi.gather(list(map(function, own_tasks)))
        return [results[index % self.size][index // self.size] for index in range(len(tasks))]

    def close(self) -> None:
        _mpi.scatter([None] * self.size)

    @staticmethod
    def serve() -> None:
        while message := _mpi.scatter(None):
            function, tasks = message
            _mpi.gather(list(map(function, tasks)))
