"""Approximation of the proposal by a Gaussian mixture."""
