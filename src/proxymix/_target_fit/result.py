"""The result of a fit to a target."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from proxymix._estimators import Divergence, Evidence
from proxymix._estimators.draws import Draws
from proxymix._estimators.importance import format_with_error
from proxymix._evaluation.options import ExecutionOptions
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.state import Round
from proxymix._mixture import GaussianMixture
from proxymix._numerics.bounds import Box
from proxymix._sample_fit import Ensemble, Interval, bootstrap
from proxymix._target_fit.derivations import Derivation, Derivations
from proxymix._target_fit.expectation import bound_expectation
from proxymix._target_fit.latex import LATEX_LEVEL, format_latex_table
from proxymix._target_fit.maximum import Kind, Maximum, find_maximum
from proxymix._target_fit.mode_table import make_mode_frame
from proxymix._target_fit.search_record import SearchRecord
from proxymix._target_fit.summary import format_html_summary, format_text_summary
from proxymix._transformed.mixture import TransformedMixture
from proxymix._transformed.refinement import DensitySample
from proxymix._transformed.target_fit import fit_to_draws
from proxymix._utils.intervals import SUMMARY_LEVEL
from proxymix._utils.types import Floats, Mask, Seed
from proxymix._validation.arrays import check_choice, get_display_names

if TYPE_CHECKING:
    from pandas import DataFrame

    from proxymix._target_fit.fit import Run


@dataclass(frozen=True, eq=False, repr=False)
class TargetFit:
    """A Gaussian-mixture proxy for a target, with the target's evidence and weighted draws.

    Attributes:
        mixture: A plain Gaussian mixture in the target's coordinates, largest weight first.
        evidence: log Z, its standard error, and diagnostics of the importance weights.
        draws: Weighted draws from the target, mapped to its outputs if it has any.
        kl: The divergences between the mixture and the target, estimated on held-out draws.
        converged: Whether the mode search finished and the requested precision was reached.
        doubts: Each reason to distrust the fit, with its remedy.
        n_evals: The number of evaluations of the target, including those of fits that this refines.
        n_gradients: The number of evaluations of its gradient, counted likewise.
        n_modes: The number of separate modes that were found, apart from their symmetric images.
        searched: The smallest basin that the mode search covers, as a fraction of the prior; None
            if the budget ended the search early.
        outside: The fraction of the mixture's mass that lies where the target is zero.
        low: (dim,), the target's lower bounds.
        high: (dim,), the target's upper bounds.
        periodic: (dim,), which coordinates wrap around their bounds.
        true_log_z: The `log_z` that the target declares, or None.
        trace: The estimate after each batch of draws.
        sizes: Each component count that was tried, with its forward KL.
        settings: The requested options.
        unmapped: The draws before the target's outputs were applied; None if it has no outputs.
        exchangeable: One table of coordinate indices for each set of exchangeable sources, with a
            row for each source and a column for each of a source's parameters. The target and the
            draws are symmetric under permutations of the rows. For two sources, the entries of
            each column are in index order.
        n_population_passes: The number of population searches; 0 for a simple posterior.
        search_record: What `reweight` and a later fit need to know about the search for modes.
    """

    mixture: GaussianMixture
    evidence: Evidence
    draws: Draws
    kl: Divergence
    converged: bool
    doubts: tuple[str, ...]
    n_evals: int
    n_gradients: int
    n_modes: int
    searched: float | None
    outside: float
    low: Floats
    high: Floats
    periodic: Mask
    true_log_z: float | None
    trace: tuple[Round, ...]
    sizes: tuple[tuple[int, float], ...]
    settings: Settings
    unmapped: Draws | None = None
    exchangeable: tuple[tuple[tuple[int, ...], ...], ...] = ()
    n_population_passes: int = 0
    search_record: SearchRecord | None = None
    _run: "Run | None" = None
    _derivations: tuple[Derivation, ...] = ()

    def __repr__(self) -> str:
        log_z = format_with_error(self.evidence.log_z, self.evidence.se)
        size, flag = self.mixture.n_components, ", flagged" * self.flagged
        return f"TargetFit(log_z={log_z}, n_components={size}, n_evals={self.n_evals}{flag})"

    def _repr_html_(self) -> str:
        return format_html_summary(self)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the user's functions, as a saved file does."""
        return {**vars(self), "_run": None, "_derivations": ()}

    @property
    def flagged(self) -> bool:
        """Whether there is a reason to distrust the fit."""
        return bool(self.doubts)

    @property
    def mixture_draws(self) -> Draws:
        """The draws in the mixture's coordinates: `draws`, unless the target has outputs."""
        return self.draws if self.unmapped is None else self.unmapped

    @cached_property
    def transformed_mixture(self) -> TransformedMixture:
        """A mixture behind one monotone map per coordinate, which respects bounds and tails.

        It is fitted to `mixture_draws` on first use, without evaluations or randomness.
        """
        draws, box = self.mixture_draws, Box(self.low, self.high, self.periodic)
        sample = DensitySample(draws.points, draws.weights, draws.log_density - self.evidence.log_z)
        return fit_to_draws(self.mixture, sample, box)

    @property
    def information_gain(self) -> float | None:
        """KL(posterior‖prior), in nats; None unless the draws have a `log_likelihood`."""
        if (log_likelihood := self.draws.log_likelihood) is None:
            return None
        return max(float(self.draws.weights @ (log_likelihood - self.evidence.log_z)), 0.0)

    @property
    def modes(self) -> "DataFrame":
        """A row for each mode with at least 0.1% of the mass, the most probable first.

        The columns are `probability`, `log_z`, and `mean(name)` and `sd(name)` of each parameter
        and derived value. A row includes all the labellings of exchangeable sources.
        """
        return make_mode_frame(self)

    def summary(self, level: float = SUMMARY_LEVEL) -> str:
        """Return the evidence, diagnostics, tables of the parameters and modes, and warnings.

        Raises:
            ValueError: If `level`, the probability of each central interval, is not in (0, 1).
        """
        return format_text_summary(self, level)

    def to_latex(self, level: float = LATEX_LEVEL) -> str:
        """Return a LaTeX `tabular` with each median and its central interval, and log Z.

        Raises:
            ValueError: If `level`, the probability of each interval, is not in (0, 1).
        """
        return format_latex_table(self, level)

    def add_derived(self, functions: Mapping[str, Callable[[Any], ArrayLike]]) -> TargetFit:
        """Return a new fit whose draws have a derived column for each of `functions`, by name.

        A function maps the columns of the draws, by name, to one value for each draw. The fits
        that follow from the new one, as by `refine`, have these columns too.

        Raises:
            TypeError: If `functions` is not a dict of functions by name.
            ValueError: If a name is in use, or a function does not return one number per draw.
        """
        draws = self.draws.add_derived(functions)
        return replace(self, draws=draws, _derivations=(*self._derivations, dict(functions)))

    def _inherit_derived(self, fit: TargetFit) -> TargetFit:
        """Return `fit` with the columns that `add_derived` gave this one."""
        return reduce(TargetFit.add_derived, self._derivations, fit)

    def _make_derivations(self) -> Derivations:
        names = self.draws.argument_names or self.draws.names
        return Derivations(self._derivations, get_display_names(names, self.draws.points.shape[1]))

    def refine(
        self,
        tol: float | None = None,
        *,
        min_ess: float | None = None,
        max_evals: int | None = None,
        rng: Seed | None = None,
        pool: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> TargetFit:
        """Continue from this fit's evaluations, to a smaller `tol` or a larger `min_ess`.

        Args:
            tol: The standard error of log Z at which to stop. None keeps this fit's.
            min_ess: The minimum effective sample size. None keeps this fit's.
            max_evals: The limit on evaluations, including those already made.
            rng: A seed or a generator. None derives one from this fit's seed.
            pool: As for `fit`; it is not inherited from this fit.
            checkpoint: As for `fit`; it is not inherited from this fit.
            progress: As for `fit`.

        Returns:
            A new fit.

        Raises:
            ValueError: If this fit was loaded or unpickled, or `max_evals` is below `n_evals`.
        """
        requested = {"tol": tol, "min_ess": min_ess}
        changes = {key: value for key, value in requested.items() if value is not None}
        options = ExecutionOptions(pool, checkpoint, progress)
        refined = self._get_run().resume({**changes, "max_evals": max_evals}, rng, options)
        return self._inherit_derived(refined)

    def reweight(
        self,
        prior: Any = None,
        extra_log_likelihood: Callable[[Any], Any] | None = None,
        rng: Seed | None = None,
        *,
        max_evals: int | None = None,
        pool: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> TargetFit:
        """Return the fit under another prior, with more data, or both.

        The likelihood is not evaluated if the draws keep a quarter of `min_ess`, and the new
        posterior can have no mass that this fit's search would have missed. Otherwise the fit
        draws more samples, or searches again.

        Args:
            prior: As for `Target.posterior`. A dict may omit the parameters whose prior stays.
            extra_log_likelihood: A term to add to the log-likelihood, which is called like it, in
                this process. If its argument is a dict, that also has the derived values.
            rng: A seed or a generator. None derives one from this fit's seed.
            max_evals: The limit on evaluations, including those already made. None keeps it.
            pool: As for `refine`.
            checkpoint: As for `refine`.
            progress: As for `refine`.

        Raises:
            TypeError: If `extra_log_likelihood` is not callable.
            ValueError: If `prior` does not suit the target, or evaluations are needed
                but this fit was loaded or has used up `max_evals`.
        """
        from proxymix._target_fit.loaded_reweighting import reweight_loaded  # They import this.
        from proxymix._target_fit.reweighting import reweight_run

        extra = extra_log_likelihood
        if not (extra is None or callable(extra)):
            raise TypeError(f"`extra_log_likelihood` must be a function; got {extra!r}.")
        if extra is not None and self._derivations:
            extra = partial(self._make_derivations().call, extra)
        if self._run is None:
            return reweight_loaded(self, prior, extra, rng)
        options = ExecutionOptions(pool, checkpoint, progress)
        fit = reweight_run(self, self._run, prior, extra, max_evals, rng, options)
        return self._inherit_derived(fit)

    def resize(self, n_components: int | None, rng: Seed | None = None) -> TargetFit:
        """Return a new fit whose mixture has `n_components`, without evaluating the target.

        None selects the component count. `rng` is a seed or a generator.

        Raises:
            ValueError: If this fit was loaded or unpickled.
        """
        return self._inherit_derived(self._get_run().resize(n_components, rng))

    def find_maximum(
        self, kind: Kind = "posterior", *, pool: Any = None, progress: bool | None = None
    ) -> Maximum:
        """Return the highest point within the bounds, from local searches at every known mode.

        Args:
            kind: "likelihood", or "posterior" for prior × likelihood on the target's coordinates.
                For a PyMC or NumPyro model, that density is on the model's scale.
            pool: As for `refine`.
            progress: As for `refine`.

        Raises:
            ValueError: If this fit was loaded or unpickled, or `kind` is "likelihood" but the
                target does not separate it from a prior.
        """
        check_choice(kind, ("likelihood", "posterior"), "kind")
        best = find_maximum(self._get_run(), kind, ExecutionOptions(pool, None, progress))
        added = self._make_derivations().compute({**self.draws.fixed, **best.point, **best.derived})
        return replace(best, derived=best.derived | {k: float(v) for k, v in added.items()})

    def ensemble(self, n_replicates: int = 200, rng: Seed | None = None) -> Ensemble:
        """Refit the mixture to `n_replicates` Bayesian bootstrap reweightings of the draws.

        Returns:
            An `Ensemble`, whose `interval` gives limits for any function of the mixture.
        """
        points, weights = self.mixture_draws.points, self.mixture_draws.weights
        return bootstrap(self.mixture, points, weights, n_replicates=n_replicates, rng=rng)

    def bound_expectation(
        self, function: Callable[[Any], ArrayLike], level: float = 0.95, rng: Seed | None = None
    ) -> Interval:
        """Return an expectation under `mixture`, with limits that include the mixture's error.

        Args:
            function: As for `Draws.expectation`, but without derived values. It is called only
                within the bounds, to which the mixture is restricted.
            level: The least probability that the limits contain the expectation under the target.
            rng: Seeds the mixture's samples.

        Raises:
            ValueError: If `level` is out of range, a value of `function` is not finite, or the
                mixture is on other coordinates than the draws.
        """
        return bound_expectation(self, function, level, rng)

    def _get_run(self) -> "Run":
        if self._run is None:
            raise ValueError(
                "A fit that was loaded or unpickled no longer has its target. Continue from it "
                "with fit(target, proposal=this_fit)."
            )
        return self._run
