"""Targets and their priors."""

from proxymix._target.named_points import NamedPoints, get_column
from proxymix._target.outputs import Outputs
from proxymix._target.periodic import PeriodicImages
from proxymix._target.prior import Prior
from proxymix._target.prior_parsing import match_name_order
from proxymix._target.pushforward import TransformPrior
from proxymix._target.target import Target
from proxymix._target.univariate_prior import IndependentPrior
from proxymix._target.user_function import is_user_exception

__all__ = [
    "IndependentPrior",
    "NamedPoints",
    "Outputs",
    "PeriodicImages",
    "Prior",
    "Target",
    "TransformPrior",
    "get_column",
    "is_user_exception",
    "match_name_order",
]
