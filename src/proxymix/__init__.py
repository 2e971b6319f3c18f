"""Gaussian mixtures that stand in for densities which can be evaluated but not sampled."""

from proxymix import (
    causal,
    characteristic,
    export,
    filtering,
    imputation,
    information,
    models,
    plots,
    targets,
)
from proxymix._estimators import Comparison, Divergence, Evidence, compare, evidence, kl
from proxymix._fit import fit
from proxymix._io.serialization import load, save
from proxymix._mcmc.evidence import evidence_from_draws
from proxymix._mixture import GaussianMixture, Quality, Update, mix
from proxymix._optimization import Optima, optima
from proxymix._report import report
from proxymix._sample_fit import (
    KDE,
    Ensemble,
    Interval,
    PhaseScan,
    SampleFit,
    bootstrap,
    match_moments,
    phase_scan,
)
from proxymix._target import Target
from proxymix._target_fit import Draws, Maximum, TargetFit
from proxymix._transformed.mixture import TransformedMixture
from proxymix._utils.exceptions import (
    FitWarning,
    HeavyTailWarning,
    PriorConflictWarning,
    ProxymixWarning,
    TargetError,
)
from proxymix._utils.version import __version__
from proxymix.characteristic._source import CharacteristicFunction
from proxymix.filtering._linear import Linear
from proxymix.filtering._series import filter_series
from proxymix.imputation._multiple import impute

__all__ = [
    "KDE",
    "CharacteristicFunction",
    "Comparison",
    "Divergence",
    "Draws",
    "Ensemble",
    "Evidence",
    "FitWarning",
    "GaussianMixture",
    "HeavyTailWarning",
    "Interval",
    "Linear",
    "Maximum",
    "Optima",
    "PhaseScan",
    "PriorConflictWarning",
    "ProxymixWarning",
    "Quality",
    "SampleFit",
    "Target",
    "TargetError",
    "TargetFit",
    "TransformedMixture",
    "Update",
    "__version__",
    "bootstrap",
    "causal",
    "characteristic",
    "compare",
    "evidence",
    "evidence_from_draws",
    "export",
    "filter_series",
    "filtering",
    "fit",
    "imputation",
    "impute",
    "information",
    "kl",
    "load",
    "match_moments",
    "mix",
    "models",
    "optima",
    "phase_scan",
    "plots",
    "report",
    "save",
    "targets",
]
