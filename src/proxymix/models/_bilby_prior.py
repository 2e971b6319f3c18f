"""A bilby prior dictionary as a deterministic map from the unit cube.

`PriorDict.rescale` is not one for joint priors: it assigns their values in the dictionary's order,
ignores their bounds, and picks one of several modes at random.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.truncated_normal import compute_box_probability
from proxymix._utils.optional import import_optional
from proxymix._utils.types import Floats

CHECK_SAMPLE_COUNT = 1000  # detects a difference of 0.15 between two distribution functions
MIN_P_VALUE = 1e-9
BOUNDS_SAMPLE_COUNT = 2**14  # quasi-Monte Carlo points for the mass of a custom joint prior
MIN_ACCEPTED_COUNT = 100_000  # keeps the error of the constraints' log probability under 0.004
CONSTRAINT_BATCH_SIZE = 50_000  # as in bilby


class BilbyPriorTransform:
    """Maps the unit cube to parameters that follow `priors.sample`, by rejection if bounded.

    Args:
        priors: A `bilby.core.prior.PriorDict`.
        search_keys: The parameter of each coordinate of the cube.

    Raises:
        ValueError: If a parameter of a joint prior is not in `search_keys`.
    """

    def __init__(self, priors: Any, search_keys: Sequence[str]) -> None:
        module = import_optional("bilby.core.prior", "bilby")
        self.priors, self.search_keys = priors, list(search_keys)
        self.is_conditional = isinstance(priors, module.ConditionalPriorDict)
        keys = priors.sorted_keys if self.is_conditional else priors
        self.keys = [key for key in keys if key not in priors.constraint_keys]
        joint_keys = [key for key in self.keys if isinstance(priors[key], module.JointPrior)]
        distributions = {tuple(priors[key].dist.names): priors[key].dist for key in joint_keys}
        for names in distributions:
            if missing := [name for name in names if name not in joint_keys]:
                raise ValueError(f"`priors` lacks {missing} of the joint prior on {list(names)}.")
        self.joint_transforms = [_JointTransform(each) for each in distributions.values()]

    def __call__(self, u: Floats) -> dict[str, Any] | None:
        """Return the free and fixed parameters at u, (dim,); None if outside a joint's bounds."""
        levels = dict(zip(self.search_keys, u, strict=True))
        parameters: dict[str, Any] = {}
        for joint in self.joint_transforms:
            x = joint(np.array([levels[name] for name in joint.names]))
            if not joint.contains(x):
                return None
            parameters.update(zip(joint.names, x, strict=True))
        for key in self.keys:
            if key not in parameters:
                prior = self.priors[key]
                parents = getattr(prior, "required_variables", ()) if self.is_conditional else ()
                conditions = {parent: parameters[parent] for parent in parents}
                parameters[key] = np.squeeze(prior.rescale(levels.get(key, 0.5), **conditions))[()]
        return parameters

    def check_against_sampler(self) -> None:
        """Raise ValueError if a parameter's distribution differs from that of `priors.sample`."""
        from scipy import stats

        cube = sample_sobol(CHECK_SAMPLE_COUNT, len(self.search_keys), np.random.default_rng(0))
        mapped = [parameters for u in cube if (parameters := self(u))]
        sampled = self.priors.sample_subset(self.keys, size=max(len(mapped), 2))
        for key in self.search_keys if mapped else ():
            values = np.array([parameters[key] for parameters in mapped], dtype=float)
            if not stats.ks_2samp(values, sampled[key], method="asymp").pvalue > MIN_P_VALUE:
                raise ValueError(
                    f"`rescale` and `sample` of the prior of {key!r} give different distributions. "
                    "Define `rescale` as the prior's quantile function."
                )

    def estimate_log_acceptance(self) -> tuple[float, float]:
        """Return the log volume of the cube within bounds and constraints, and its standard error.

        bilby's `normalize_constraint_factor` is rounded, and has no standard error.
        """
        log_volume = sum(joint.log_acceptance for joint in self.joint_transforms)
        if not self.priors.constraint_keys:
            return log_volume, 0.0
        accepted_count = total_count = 0
        while accepted_count < MIN_ACCEPTED_COUNT:
            samples = self.priors.sample_subset(self.keys, size=CONSTRAINT_BATCH_SIZE)
            is_accepted = self.priors.evaluate_constraints(samples)
            accepted_count += int(np.count_nonzero(is_accepted))
            total_count += np.size(is_accepted)
        fraction = accepted_count / total_count
        return log_volume + math.log(fraction), math.sqrt((1 - fraction) / accepted_count)


class _JointTransform:
    """Maps the unit cube to a joint distribution, whose modes divide the first coordinate.

    bilby picks a mode by its weight, and then samples it within the bounds. A mode's interval is
    therefore proportional to its weight over its mass within the bounds.
    """

    def __init__(self, distribution: Any) -> None:
        self.distribution, self.names = distribution, distribution.names
        self.low, self.high = np.transpose([distribution.bounds[name] for name in self.names])
        gaussian_type = import_optional("bilby.core.prior", "bilby").MultivariateGaussianDist
        self.is_gaussian = isinstance(distribution, gaussian_type)
        if self.is_gaussian:
            modes = zip(distribution.mus, distribution.covs, strict=True)
            masses = [
                compute_box_probability(np.array(m), c, self.low, self.high) for m, c in modes
            ]
            widths = np.diff(distribution.cumweights, prepend=0) / masses
        else:
            cube = sample_sobol(BOUNDS_SAMPLE_COUNT, len(self.names), np.random.default_rng(0))
            widths = 1 / np.mean([[self.contains(distribution.rescale(u))] for u in cube], axis=0)
        self.edges = np.append(0, widths.cumsum()) / widths.sum()
        self.log_acceptance = -math.log(widths.sum())

    def __call__(self, u: Floats) -> Floats:
        mode = int(np.searchsorted(self.edges[1:-1], u[0], side="right"))
        first = (u[0] - self.edges[mode]) / (self.edges[mode + 1] - self.edges[mode])
        options = {"mode": mode} if self.is_gaussian else {}
        return np.ravel(self.distribution.rescale(np.append(first, u[1:]), **options))

    def contains(self, x: Floats) -> bool:
        return bool(((self.low < x) & (x < self.high)).all())
