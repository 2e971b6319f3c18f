"""The identifying assumptions. Each result carries one of these texts."""

from typing import Literal

type Assume = Literal["ignorability", "latent_confounder"]

IGNORABILITY = (
    "Ignorability: the covariates hold every common cause of treatment and outcome, and the "
    "treatment changes none of them."
)
LATENT_CONFOUNDER = (
    "Latent confounder: the only hidden common cause is a class, each class is one Gaussian "
    "component, and the treatment changes nothing that is given."
)
FIXED_RESIDUAL = (
    f"{LATENT_CONFOUNDER} A unit has the same class and residual under every treatment."
)

ASSUMPTIONS = {"ignorability": IGNORABILITY, "latent_confounder": LATENT_CONFOUNDER}
