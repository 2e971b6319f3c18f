"""The fitter for densities that can only be evaluated."""

from proxymix._estimators.draws import Draws
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.state import Round
from proxymix._target_fit.fit import fit_target
from proxymix._target_fit.maximum import Maximum
from proxymix._target_fit.result import TargetFit

__all__ = ["Draws", "Maximum", "Round", "Settings", "TargetFit", "fit_target"]
