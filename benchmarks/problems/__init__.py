"""Posteriors with known evidences. They need only NumPy and SciPy, and are built on first use."""

from collections.abc import Callable
from functools import cache, partial

from . import synthetic
from .problem import Problem
from .published import make_bod, make_eight_schools
from .regression import make_logistic

__all__ = ["NAMES", "Problem", "get_problem", "make_logistic"]

_BUILDERS: dict[str, Callable[[], Problem]] = {
    "banana2": partial(synthetic.make_banana, 2, curvature=0.5),
    "bod": make_bod,
    "donut2": partial(synthetic.make_shells, 2, [0], radius=2.5, width=0.5, bound=10),
    "eggbox2": synthetic.make_eggbox,
    "wave2": synthetic.make_wave,
    "logistic3": partial(make_logistic, 3),
    "shells5": partial(synthetic.make_shells, 5, [-3.5, 3.5], radius=2, width=0.1, bound=6),
    "student5": partial(synthetic.make_student, 5, df=4),
    "slab6": partial(synthetic.make_slab, 6, width=0.05),
    "logistic6": partial(make_logistic, 6),
    "eight_schools": make_eight_schools,
    "gauss10": partial(synthetic.make_gaussians, 10, [1], spread=3, min_width=0.01, seed=1),
    "modes10": partial(synthetic.make_gaussians, 10, [4, 3, 2, 1], spread=5, min_width=0.5, seed=2),
    "funnel10": partial(synthetic.make_funnel, 10, spread=1.5),
    "loggamma10": partial(synthetic.make_loggamma, 10),
    "rosenbrock10": partial(synthetic.make_rosenbrock, 10),
    "plane12": partial(synthetic.make_plane, 12, noise=0.05),
    "banana20": partial(synthetic.make_banana, 20, curvature=1.0),
    "loggamma30": partial(synthetic.make_loggamma, 30),
    "logistic30": partial(make_logistic, 30),
    "gauss50": partial(synthetic.make_gaussians, 50, [1], spread=3, min_width=0.03, seed=3),
    "logistic60": partial(make_logistic, 60),
    "logistic100": partial(make_logistic, 100),
}
NAMES = tuple(_BUILDERS)


@cache
def get_problem(name: str) -> Problem:
    """Return the problem with one of the `NAMES`. A number that ends a name is the dimension."""
    return _BUILDERS[name]()
