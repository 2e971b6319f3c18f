"""The result of a fit to samples."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from proxymix._em.data import Dataset
from proxymix._em.model import Covariance, fit_ppca
from proxymix._mixture import GaussianMixture
from proxymix._transformed.mixture import TransformedMixture
from proxymix._transformed.sample_fit import fit_to_rows
from proxymix._utils.formatting import format_html_fields, format_text_fields
from proxymix._utils.types import Floats


@dataclass(frozen=True, eq=False, repr=False)
class SampleFit:
    """A mixture fitted to samples by maximum likelihood.

    Attributes:
        mixture: The fit, with its heaviest component first.
        converged: Whether EM reached a maximum.
        doubts: The message of each warning about the fit.
        covariance: The form of the covariances, or the rank of their loadings.
        n: The effective number of independent rows.
        n_parameters: The number of free parameters, p.
        log_likelihood: ℓ, summed over the rows. On a large table it is EM's last lower bound.
        entropy: −Σ r log r over the rows' responsibilities: how far the components overlap.
        sizes: If the size was chosen, each that was compared, with its BIC on the rows searched.
        weighted: Whether the rows had weights.
    """

    mixture: GaussianMixture
    converged: bool
    doubts: tuple[str, ...]
    covariance: Covariance
    n: float
    n_parameters: int
    log_likelihood: float
    entropy: float
    sizes: tuple[tuple[int, float], ...]
    weighted: bool = False
    _row_weights: Any = None  # One per row of the user's table, for the report. Never saved.
    _rows: Dataset | None = None  # A subsample, for `transformed_mixture`. Never saved.

    def __repr__(self) -> str:
        g, flag = self.mixture, ", flagged" if self.flagged else ""
        return f"SampleFit(n_components={g.n_components}, dim={g.dim}, n={self.n:.0f}{flag})"

    @property
    def flagged(self) -> bool:
        """Whether the fit has any `doubts`."""
        return bool(self.doubts)

    @cached_property
    def transformed_mixture(self) -> TransformedMixture:
        """A mixture behind one monotone map per column, fitted on first use.

        A column gets a bound at 0 or at 1 if that improves the fit. The result is the same
        distribution as `mixture` if no map does, or if the fit is from a file of version 0.1.
        """
        if self._rows is None:
            return TransformedMixture.from_mixture(self.mixture)
        return fit_to_rows(self.mixture, self._rows, self.covariance, self.n)

    @property
    def bic(self) -> float:
        """−2ℓ + p log n. For all three criteria, lower is better."""
        return self.n_parameters * math.log(self.n) - 2 * self.log_likelihood

    @property
    def aic(self) -> float:
        """−2ℓ + 2p."""
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def icl(self) -> float:
        """The BIC plus twice the entropy, which favours components that are distinct clusters."""
        return self.bic + 2 * self.entropy

    @property
    def loadings(self) -> Floats:
        """W (k, dim, rank) of low-rank covariances W Wᵀ + σ² I."""
        return self._fit_ppca()[0]

    @property
    def noise_variances(self) -> Floats:
        """σ² (k,) of low-rank covariances W Wᵀ + σ² I."""
        return self._fit_ppca()[1]

    def _fit_ppca(self) -> tuple[Floats, Floats]:
        if not isinstance(self.covariance, int):
            raise AttributeError("Only a low-rank fit has loadings; pass a rank as `covariance`.")
        return fit_ppca(self.mixture.covariances, self.covariance)

    def summary(self) -> str:
        """Return a few lines of text on the fit, followed by its `doubts`."""
        return format_text_fields(self._format_fields(), self.doubts)

    def _repr_html_(self) -> str:
        return format_html_fields(self._format_fields(), self.doubts) + self.mixture._repr_html_()

    def _format_fields(self) -> dict[str, str]:
        g, form = self.mixture, self.covariance
        chosen = f", chosen by BIC from 1 to {self.sizes[-1][0]}" if self.sizes else ""
        fields = {
            "samples": f"{self.n:,.0f} effective rows, in dimension {g.dim}",
            "components": f"{g.n_components}{chosen}",
            "covariances": f"rank {form} plus noise" if isinstance(form, int) else form,
            "log-likelihood": f"{self.log_likelihood:.2f}, with {self.n_parameters} parameters",
            "BIC, AIC, ICL": f"{self.bic:.1f}, {self.aic:.1f}, {self.icl:.1f}",
            "converged": "yes" if self.converged else "no",
        }
        if g.quality and g.quality.kl is not None:
            fields["KL from the KDE"] = f"{g.quality.kl:.4f} ± {g.quality.kl_se:.4f}"
        return fields
