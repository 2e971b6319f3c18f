"""How many emission lines does a spectrum contain? The data are simulated, with two lines."""

import numpy as np
from scipy import stats

import proxymix as pxm

wavelengths = np.linspace(650, 660, 100)  # nm
line_width = 0.2  # nm, the resolution of the instrument


def compute_line(centre, amplitude):
    return amplitude * np.exp(-0.5 * ((wavelengths - centre) / line_width) ** 2)


true_flux = 10 + compute_line(653.1, 5) + compute_line(656.3, 3.5)
flux = np.random.default_rng(0).normal(true_flux, 1)


def fit_lines(n_lines):
    """Fit a continuum and `n_lines` lines, which all have the same prior."""
    prior = {"continuum": stats.norm(10, 3)}
    for i in range(n_lines):
        prior |= {f"centre{i}": stats.uniform(650, 10), f"amplitude{i}": stats.uniform(2, 8)}

    def log_likelihood(p):
        model = p["continuum"][:, None]
        for i in range(n_lines):
            model = model + compute_line(p[f"centre{i}"][:, None], p[f"amplitude{i}"][:, None])
        return stats.norm.logpdf(flux, model, 1).sum(axis=1)

    return pxm.fit(pxm.Target.posterior(log_likelihood, prior, vectorized=True), rng=0)


fits = {f"n = {n_lines}": fit_lines(n_lines) for n_lines in range(4)}
models = pxm.compare(fits)
print(models, fits[models.best].summary(), sep="\n\n")
