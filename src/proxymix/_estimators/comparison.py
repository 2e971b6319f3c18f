"""Bayes factors and model probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from proxymix._estimators.importance import Evidence, format_with_error
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.formatting import format_html_table, format_text_table


class Estimate(NamedTuple):
    """A number and its standard error."""

    value: float
    se: float

    def __repr__(self) -> str:
        return format_with_error(self.value, self.se)


@dataclass(frozen=True, repr=False)
class Comparison:
    """A Bayesian comparison of models. The errors assume independent estimates of log Z.

    Attributes:
        names: The models, the most probable first.
        evidences: Their evidences, in that order.
        priors: Their prior probabilities, in that order.
        flagged: The names of those whose evidence is flagged or whose fit did not converge.
    """

    names: tuple[str, ...]
    evidences: tuple[Evidence, ...]
    priors: tuple[float, ...]
    flagged: tuple[str, ...]

    @property
    def best(self) -> str:
        """The name of the most probable model."""
        return self.names[0]

    def log_bayes_factor(self, model: str, against: str) -> Estimate:
        """Return log(Z_model / Z_against). Raises `KeyError` for an unknown name."""
        first, second = (self.evidences[self._get_index(name)] for name in (model, against))
        se = 0.0 if model == against else float(np.hypot(first.se, second.se))
        return Estimate(first.log_z - second.log_z, se)

    def bayes_factor(self, model: str, against: str) -> Estimate:
        """Return Z_model / Z_against, with a first-order error; inf if it overflows."""
        log_factor, se = self.log_bayes_factor(model, against)
        with np.errstate(over="ignore"):
            factor = float(np.exp(log_factor))
        return Estimate(factor, factor * se)

    def probability(self, model: str) -> Estimate:
        """Return the posterior probability of `model`, with a first-order error."""
        index = self._get_index(model)
        log_z, se = np.array([(each.log_z, each.se) for each in self.evidences]).T
        probabilities = normalize_log_weights(log_z + np.log(self.priors))
        gradient = probabilities[index] * ((np.arange(len(probabilities)) == index) - probabilities)
        return Estimate(float(probabilities[index]), float(np.linalg.norm(gradient * se)))

    def __repr__(self) -> str:
        return format_text_table(self._format_rows())

    def _repr_html_(self) -> str:
        return format_html_table(self._format_rows())

    def _format_rows(self) -> list[tuple[str, str, str, str, str]]:
        rows = [("model", "log Z", "log Bayes factor", "probability", "")]
        rows += [
            (
                str(name),
                format_with_error(each.log_z, each.se),
                "0" if name == self.best else repr(self.log_bayes_factor(name, self.best)),
                repr(self.probability(name)),
                "flagged" if name in self.flagged else "",
            )
            for name, each in zip(self.names, self.evidences, strict=True)
        ]
        return rows

    def _get_index(self, name: str) -> int:
        if name not in self.names:
            raise KeyError(f"There is no model {name!r}; the models are {list(self.names)}.")
        return self.names.index(name)


def compare(models: Mapping[str, Any], *, prior: Mapping[str, float] | None = None) -> Comparison:
    """Compare models of the same data by their evidences.

    Args:
        models: Two or more names, each with the fit of a target or an `Evidence`.
        prior: The prior probability or odds of each name. They are equal by default.

    Returns:
        The Bayes factors and the posterior probabilities.

    Raises:
        TypeError: If a model has no evidence.
        ValueError: If there are fewer than two models, or `prior` is invalid.

    Warns:
        FitWarning: If an evidence is flagged, or a fit did not converge.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError(
            '`models` must be a dict of two fits or more, like {"a": fit_a, "b": fit_b}.'
        )
    evidences = {name: _get_evidence(name, model) for name, model in models.items()}
    odds = dict.fromkeys(models, 1.0) if prior is None else prior
    if not isinstance(odds, Mapping) or set(odds) != set(models):
        raise ValueError(f"`prior` must be a dict with a probability for each of {list(models)}.")
    if not all(isinstance(value, Real) and 0 < value < np.inf for value in odds.values()):
        raise ValueError(f"`prior` must hold positive, finite numbers; got {prior!r}.")
    names = sorted(models, key=lambda name: -evidences[name].log_z - np.log(odds[name]))
    flagged = [
        name
        for name in names
        if evidences[name].flagged or not getattr(models[name], "converged", True)
    ]
    if flagged:
        warn(
            f"The evidence of {flagged} is flagged or did not converge, so the comparison is "
            "unreliable. Resolve the warnings of those fits first.",
            FitWarning,
        )
    return Comparison(
        tuple(names),
        tuple(evidences[name] for name in names),
        tuple(odds[name] / sum(odds.values()) for name in names),
        tuple(flagged),
    )


def _get_evidence(name: str, model: Any) -> Evidence:
    evidence = getattr(model, "evidence", model)
    if not isinstance(evidence, Evidence):
        raise TypeError(
            f"`models[{name!r}]` is a {type(model).__name__}, which has no evidence; "
            "pass the fit of a Target, or the result of evidence()."
        )
    return evidence
