"""Plots of mixtures, fits and filtered series. Each takes and returns Matplotlib axes."""

from proxymix.plots._densities import contours, corner, marginal
from proxymix.plots._diagnostics import filtered, trace, weight_tail

__all__ = ["contours", "corner", "filtered", "marginal", "trace", "weight_tail"]
