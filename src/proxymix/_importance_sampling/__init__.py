"""Adaptive importance sampling, from the search for modes to the estimate of log Z."""
