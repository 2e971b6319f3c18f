"""The sampler that `bilby.run_sampler(..., sampler="proxymix")` finds."""

import copy
import inspect
import math
import threading
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import stats

from proxymix._target import Target
from proxymix._target_fit import fit_target
from proxymix._utils.optional import import_optional
from proxymix._utils.types import Floats
from proxymix.models._bilby_prior import BilbyPriorTransform

__all__ = ["Proxymix"]

_Sampler: Any = import_optional("bilby.core.sampler.base_sampler", "bilby").Sampler
_call_likelihood = import_optional("bilby.core.likelihood", "bilby")._safe_likelihood_call
_BILBY_LOG_ZERO = np.nan_to_num(-np.inf)
_OPTION_NAMES = ("tol", "min_ess", "max_evals", "search", "rng", "pool", "checkpoint", "progress")
_THREAD_STATE = threading.local()


class Proxymix(_Sampler):  # type: ignore[misc]
    """A bilby sampler that runs `proxymix.fit` on the unit cube of the priors.

    It takes the keywords `tol`, `min_ess`, `max_evals`, `search`, `rng`, `pool`, `checkpoint` and
    `progress` of `fit`, and bilby's `seed` and `npool`.
    """

    sampler_name = "proxymix"
    sampling_seed_key = "rng"
    default_kwargs: ClassVar[dict[str, Any]] = {
        name: inspect.signature(fit_target).parameters[name].default for name in _OPTION_NAMES
    }

    def run_sampler(self) -> Any:
        """Run the fit.

        Returns:
            The `bilby.result.Result`, with the fit's diagnostics in `meta_data["proxymix"]`.

        Raises:
            ValueError: If `rescale` and `sample` of a prior disagree, or a joint prior is
                incomplete.
        """
        keys, result, options = self.search_parameter_keys, self.result, dict(self.kwargs)
        if options["pool"] is None and (self.npool or 1) > 1:
            options["pool"] = self.npool
        result.sampler_kwargs = {  # bilby cannot save a path, a generator or a pool.
            name: value if isinstance(value, int | float | None) else str(value)
            for name, value in options.items()
        }
        transform = BilbyPriorTransform(self.priors, keys)
        transform.check_against_sampler()
        log_acceptance, acceptance_se = transform.estimate_log_acceptance()
        periodic = [j for j, key in enumerate(keys) if self.priors[key].boundary == "periodic"]
        target = Target.posterior(
            _CubeLikelihood(self.likelihood, transform, bool(self.use_ratio)),
            [stats.uniform()] * self.ndim,
            periodic=periodic or None,
        )
        fit = fit_target(target, 1, **options)

        frame = pd.DataFrame(list(map(transform, fit.draws.points)), columns=keys, dtype=float)
        frame["log_likelihood"] = fit.draws.log_density  # The prior's density on the cube is 1.
        draws = replace(fit.draws, points=frame.to_numpy())
        resampled = draws.resample(math.ceil(draws.ess), options["rng"])
        result.samples, result.log_likelihood_evaluations = resampled[:, :-1], resampled[:, -1]
        result.nested_samples = frame.assign(weights=draws.weights)
        result.log_evidence = fit.evidence.log_z - log_acceptance
        result.log_evidence_err = math.hypot(fit.evidence.se, acceptance_se)
        result.information_gain = draws.weights @ draws.log_density - result.log_evidence
        result.num_likelihood_evaluations = fit.n_evals
        diagnostics = {"converged": fit.converged, "doubts": list(fit.doubts), "ess": draws.ess}
        result.meta_data = {**(result.meta_data or {}), "proxymix": diagnostics}
        return result

    @classmethod
    def get_expected_outputs(
        cls, outdir: str | None = None, label: str | None = None
    ) -> tuple[list[str], list[str]]:
        """Return the files and the directories that a run writes besides bilby's result: none."""
        return [], []


@dataclass(frozen=True, eq=False)
class _CubeLikelihood:
    """The log-likelihood at a point of the unit cube, or −inf where the prior rejects it."""

    likelihood: Any
    transform: BilbyPriorTransform
    use_ratio: bool

    def __call__(self, u: Floats) -> float:
        local = self._get_thread_copy()
        parameters = local.transform(u)
        if parameters is None or not local.transform.priors.evaluate_constraints(dict(parameters)):
            return -np.inf
        value: float = _call_likelihood(local.likelihood, parameters, self.use_ratio)
        return -np.inf if value == _BILBY_LOG_ZERO else value

    def _get_thread_copy(self) -> _CubeLikelihood:
        """bilby's priors and likelihoods keep state between calls, so threads cannot share them."""
        if threading.current_thread() is threading.main_thread():
            return self
        copies = vars(_THREAD_STATE).setdefault("copies", WeakKeyDictionary())
        if self not in copies:
            copies[self] = copy.deepcopy(self)
        local: _CubeLikelihood = copies[self]
        return local
