"""Fits to elliptical and independent-source distributions, and Kolmogorov distance bounds."""

from proxymix.characteristic._distance import Distance, kolmogorov_bounds
from proxymix.characteristic._fitter import fit_elliptical
from proxymix.characteristic._result import CharacteristicFit
from proxymix.characteristic._separation import SourcesFit, fit_sources

__all__ = [
    "CharacteristicFit",
    "Distance",
    "SourcesFit",
    "fit_elliptical",
    "fit_sources",
    "kolmogorov_bounds",
]
