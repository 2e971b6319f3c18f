"""PyMC, NumPyro and Stan models as targets, and mixtures as the priors of such models."""

from proxymix.models._numpyro import from_numpyro, numpyro_prior
from proxymix.models._pymc import from_pymc, pymc_prior
from proxymix.models._stan import from_stan
from proxymix.models._target import ModelTarget

__all__ = ["ModelTarget", "from_numpyro", "from_pymc", "from_stan", "numpyro_prior", "pymc_prior"]
