"""Mixtures from samples."""

from proxymix._sample_fit.bootstrap import Ensemble, Interval, bootstrap
from proxymix._sample_fit.fit import fit_samples
from proxymix._sample_fit.kde import KDE, fit_kde
from proxymix._sample_fit.moments import match_moments
from proxymix._sample_fit.phase_scan import PhaseScan, phase_scan
from proxymix._sample_fit.result import SampleFit

__all__ = [
    "KDE",
    "Ensemble",
    "Interval",
    "PhaseScan",
    "SampleFit",
    "bootstrap",
    "fit_kde",
    "fit_samples",
    "match_moments",
    "phase_scan",
]
