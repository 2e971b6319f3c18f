"""Families of multimodal or degenerate posteriors. Each maps a seed to a problem with new data."""

from collections.abc import Callable
from functools import partial

from . import applications, hierarchies, manifolds, planets, signals
from .problem import Problem

type Family = Callable[[int], Problem]

GROUPS: dict[str, dict[str, Family]] = {
    "signals": {
        "sinusoid": signals.make_sinusoid,
        "two_sinusoids": signals.make_two_sinusoids,
        "spectral_line": signals.make_spectral_line,
        "extra_line": signals.make_extra_line,
        "two_decays": signals.make_two_decays,
        "changepoints": signals.make_changepoints,
        "sharp_transit": signals.make_sharp_transit,
    },
    "planets": {
        "one_planet": partial(planets.make_planets, 1),
        "two_planets": partial(planets.make_planets, 2),
    },
    "manifolds": {
        "product_sheet": manifolds.make_product_sheet,
        "winding_ridge": manifolds.make_winding_ridge,
    },
    "applications": {
        "mixture_means": applications.make_mixture_means,
        "point_sources": applications.make_point_sources,
        "chirp": applications.make_chirp,
        "source_location": applications.make_source_location,
        "factor_model": applications.make_factor_model,
        "broken_power_law": applications.make_broken_power_law,
        "five_lines": applications.make_five_lines,
    },
    "hierarchies": {
        "centred_hierarchy": hierarchies.make_centred_hierarchy,
        "noncentred_hierarchy": hierarchies.make_noncentred_hierarchy,
    },
}
FAMILIES = {name: family for group in GROUPS.values() for name, family in group.items()}
