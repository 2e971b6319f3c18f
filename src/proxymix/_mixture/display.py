"""The HTML representation of a mixture in a notebook."""

import numpy as np

from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.formatting import format_html_table, format_rounded
from proxymix._validation.arrays import Names, get_display_names

_MAX_ROWS, _MAX_COORDINATES = 20, 8  # About one screen.


def format_components_html(g: Components, names: Names, title: str) -> str:
    """Format the weight of each of the first components, and its mean ± sd by coordinate."""
    shown = np.s_[:_MAX_ROWS, :_MAX_COORDINATES]
    means, sds = g.means[shown], np.sqrt(linalg.diagonal(g.covariances)[shown])
    rows = [["", "weight", *get_display_names(names, g.dim)[:_MAX_COORDINATES]]]
    for k, pairs in enumerate(np.dstack([means, sds])):
        cells = (f"{format_rounded(mean, sd)} ± {format_rounded(sd, sd)}" for mean, sd in pairs)
        rows.append([str(k), f"{g.weights[k]:.3g}", *cells])
    suffix = "" if means.shape == g.means.shape else ", of the first {} × {}".format(*means.shape)
    return format_html_table(rows, f"{title}: mean ± sd{suffix}")
