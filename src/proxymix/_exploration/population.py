"""One pass of the population search: nested sampling (Skilling 2006) in large batches.

Each stage discards the lower part of the population and runs Markov chains from the rest, under
the constraint that the likelihood stays above the discarded values. Every state of every chain
joins the population (Dau and Chopin 2022). The pass only has to locate the mass: its log Z is
accurate to a nat or two, and importance sampling gives the precise one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proxymix._exploration.moves import AdaptiveMoves, Population
from proxymix._exploration.normal_scores import NormalScores
from proxymix._exploration.symmetry import Symmetry
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import logsumexp, normalize_log_weights, resample_systematic
from proxymix._utils.types import Floats, LogDensity, Mask

# Empirical; check changes with benchmarks/trust.py.
DISCARDED_FRACTION = 0.6
INITIAL_POINTS_PER_CHAIN, MIN_FINITE_POINTS, MAX_INITIAL_BATCHES = 4, 16, 16
MIN_JUMP_GAIN = 1.0  # nats
LABELLING_SIZE = 128
MIN_STEPS, BASE_MAX_STEPS, MAX_STEPS_PER_DIM = 2, 10, 1
# A stage ends when the harmonic mean over coordinates of the squared jump per chain reaches this.
# It grows with the dimension, as errors of mixing add up over more stages.
MIN_MOBILITY, MOBILITY_PER_DIM = 0.15, 0.021

type JumpProposer = Callable[[Floats, Floats, NormalScores, np.random.Generator], Floats]


class WeightedPoints(NamedTuple):
    """Points x (n, dim), log f there (n,), and log weights (n,) that sum to an estimate of Z."""

    x: Floats
    log_f: Floats
    log_weights: Floats

    @property
    def log_z(self) -> float:
        return float(logsumexp(self.log_weights))

    def resample(self, size: int, rng: np.random.Generator) -> WeightedPoints:
        """Return `size` equally weighted points, in random order."""
        rows = rng.permutation(
            resample_systematic(normalize_log_weights(self.log_weights), size, rng)
        )
        return WeightedPoints(
            self.x[rows], self.log_f[rows], np.full(size, self.log_z - np.log(size))
        )


def estimate_pass_cost(information: float, dim: int, n_chains: int) -> float:
    """Return roughly the evaluations of a pass, for a KL of the posterior from the prior."""
    n_stages = (max(information, 0) + np.sqrt(dim)) / -np.log1p(-DISCARDED_FRACTION)
    return float(n_chains * (INITIAL_POINTS_PER_CHAIN + n_stages * (MIN_STEPS + dim)))


@dataclass(frozen=True, eq=False)
class PopulationSearch:
    """The target `log_f`, seen as a likelihood on the unit cube of the prior behind `scores`.

    Attributes:
        symmetry: The population is kept in one labelling of it.
        propose_jumps: Gives points to test before a pass ends, from the best point and the
            population. If one is higher than the population, the pass continues from it.
    """

    log_f: LogDensity
    scores: NormalScores
    periodic: Mask
    symmetry: Symmetry
    propose_jumps: JumpProposer

    def run(self, n_chains: int, rng: np.random.Generator) -> WeightedPoints:
        """Return the discarded points of one pass, weighted to represent the posterior."""
        u, log_l = self._sample_prior(INITIAL_POINTS_PER_CHAIN * n_chains, rng)
        moves, discarded = AdaptiveMoves(u.shape[1]), []
        log_volume, log_z = 0.0, -np.inf
        while len(u):
            order = np.argsort(log_l)
            u, log_l = u[order], log_l[order]
            threshold = log_l[int(DISCARDED_FRACTION * len(u))]
            if log_l[-1] + log_volume < log_z:
                u, log_l, has_jumped = self._try_jumps(u, log_l, n_chains, rng)
                threshold = threshold if has_jumped else np.inf
            lower = log_l <= threshold
            log_weights = log_l[lower] + log_volume - np.log(len(u))
            discarded.append((u[lower], log_l[lower], log_weights))
            log_z = float(np.logaddexp(log_z, logsumexp(log_weights)))
            u, log_l = u[~lower], log_l[~lower]
            if len(u):
                log_volume += np.log1p(-lower.mean())
                u, log_l = self._relabel(u, log_l)
                u, log_l = self._run_chains(u, log_l, threshold, n_chains, moves, rng)
        u, log_l, log_weights = map(np.concatenate, zip(*discarded, strict=True))
        x, log_prior = self.scores.map_from_cube(u)
        return WeightedPoints(x, log_l + log_prior, log_weights)

    def _evaluate(self, u: Floats) -> Floats:
        x, log_prior = self.scores.map_from_cube(u)
        return self.log_f(x) - log_prior

    def _sample_prior(self, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return batches of `size` prior samples, until enough have a finite likelihood."""
        u, log_l = np.empty((0, len(self.scores.values))), np.empty(0)
        while (log_l > -np.inf).sum() < MIN_FINITE_POINTS and len(u) < MAX_INITIAL_BATCHES * size:
            batch = sample_sobol(size, u.shape[1], rng)
            u, log_l = np.concatenate([u, batch]), np.concatenate([log_l, self._evaluate(batch)])
        return u, log_l

    def _relabel(self, u: Floats, log_l: Floats) -> tuple[Floats, Floats]:
        """Return the canonical images. Only a substitute for the prior changes the likelihood."""
        if self.symmetry.order == 1:
            return u, log_l
        x, log_prior = self.scores.map_from_cube(u)
        symmetry = self.symmetry.fit_labels(x[:: len(x) // LABELLING_SIZE + 1], self.periodic)
        u = self.scores.map_to_cube(symmetry.canonicalize(x))
        return u, log_l + log_prior - self.scores.map_from_cube(u)[1]

    def _run_chains(
        self,
        u: Floats,
        log_l: Floats,
        threshold: float,
        n_chains: int,
        moves: AdaptiveMoves,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """Return the population with all the states of chains that stay above `threshold`."""
        population, dim = Population.from_points(u, rng), u.shape[1]
        starts = (len(u) * (np.arange(n_chains) + rng.random()) / n_chains).astype(int)
        states, current, values = [(u, log_l)], u[starts], log_l[starts]
        mobility, required = np.zeros(dim), max(MIN_MOBILITY, MOBILITY_PER_DIM * dim)
        for step in range(1, BASE_MAX_STEPS + MAX_STEPS_PER_DIM * dim + 1):
            proposed, steps = moves.propose(population, starts, rng)
            candidates = (current + steps) % 1
            candidate_values = self._evaluate(candidates)
            accepted = candidate_values > threshold
            mobility += moves.record(proposed[accepted], steps[accepted], population) / n_chains
            current = np.where(accepted[:, None], candidates, current)
            values = np.where(accepted, candidate_values, values)
            states.append((current, values))
            if step >= MIN_STEPS and mobility.all() and 1 / np.mean(1 / mobility) >= required:
                break
        all_u, all_log_l = map(np.concatenate, zip(*states, strict=True))
        return all_u, all_log_l

    def _try_jumps(
        self, u: Floats, log_l: Floats, n_copies: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, bool]:
        """Add copies of the best jump to the sorted population, if it is higher than all of it."""
        x = self.scores.map_from_cube(u)[0]
        jumps = self.scores.map_to_cube(self.propose_jumps(x[-1], x, self.scores, rng))
        values = self._evaluate(jumps)
        if not values.max(initial=-np.inf) > log_l[-1] + MIN_JUMP_GAIN:
            return u, log_l, False
        copies = np.full(n_copies, values.argmax())
        return np.concatenate([u, jumps[copies]]), np.concatenate([log_l, values[copies]]), True
