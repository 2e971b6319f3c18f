"""Interventions, counterfactuals, treatment effects and treatment policies."""

from proxymix.causal._queries import (
    Contrast,
    Counterfactual,
    Intervention,
    contrast,
    counterfactual,
    intervene,
)
from proxymix.causal._results import Average, Decisions, Overlap, PerUnit
from proxymix.causal._uplift import Uplift, fit_uplift

__all__ = [
    "Average",
    "Contrast",
    "Counterfactual",
    "Decisions",
    "Intervention",
    "Overlap",
    "PerUnit",
    "Uplift",
    "contrast",
    "counterfactual",
    "fit_uplift",
    "intervene",
]
