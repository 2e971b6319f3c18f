"""The roles of the columns and rows in text tables that samplers write.

These formats need no library, so the base install reads them. The tests compare the results with
those of GetDist and anesthetic.
"""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxymix._io.chain_paths import find_sidecar, is_numbered_chain, strip_compression
from proxymix._io.delimited import TextTable
from proxymix._io.table import Label, Table, choose_weight_label
from proxymix._utils.types import Floats

BURN_IN_NOTE = "it includes its burn-in, unless `--burn-in` drops it"

_COBAYA_TERMS = ("minuslogpost", "minuslogprior", "chi2")
_LIKELIHOOD_NAMES = {"logl", "log_l", "loglike", "log_likelihood", "log_prior"}
_NESTED_NAMES = {"logl_birth", "nlive", "logwt", "log_w", "logvol", "logz"}
_BILBY_TERMS = {"log_likelihood", "log_prior"}
_WEIGHT_SUM_TOLERANCE = 1e-3  # allows for weights printed with few digits
_NESTED_WEIGHT_RANGE = 1e8  # Empirical: the weights of dead points span many more decades.


def identify_format(text: TextTable) -> Table:
    """Return `text` with the roles that its sampler gives it, or else as a plain table."""
    labels = list(text.positions)
    comments = "\n".join(text.comments.values())
    if "lp__" in labels or "log_p__" in labels or "stan_version_major" in comments:
        return _interpret_stan(text, dict(re.findall(r"(\w+) ?= ?(\w+)", comments)))
    if labels[:2] == ["weight", "minuslogpost"]:
        return _interpret_cobaya(text)
    if strip_compression(text.path).endswith("post_equal_weights.dat"):
        return _interpret_equal_weights(text)
    if paramnames := find_sidecar(text.path, ".paramnames"):
        return _interpret_getdist(text, paramnames)
    if labels[:3] == [0, 1, 2]:
        return _interpret_unnamed(text)
    return _interpret_named(text)


def read_paramnames(path: Path) -> tuple[list[Label], list[Label]]:
    """Return all names in a .paramnames file, and those of the parameters that are not derived."""
    names = [line.split()[0] for line in _read_text(path).splitlines() if line.strip()]
    # MontePython marks them in log.param, and not with a *.
    pattern = r"(?m)^data\.parameters\[['\"](.+?)['\"]\].*['\"]derived"
    derived = re.findall(pattern, _read_text(path.with_name("log.param")))
    sampled: list[Label] = [name for name in names if name[-1] != "*" and name not in derived]
    return [name.rstrip("*") for name in names], sampled


def _interpret_stan(text: TextTable, settings: dict[str, str]) -> Table:
    method = settings.get("method", "sample")
    if method in ("optimize", "log_prob", "diagnose"):
        raise ValueError(
            f"{text.path} is the output of Stan's method `{method}`, and has no draws."
        )
    n_warmup = _count_stan_warmup(text, settings)
    diagnostics = {".chain", ".iteration", ".draw"}  # added by R's posterior package
    if method == "laplace":  # CmdStan 2.31 and 2.32 wrote these without underscores.
        diagnostics |= set() if "log_p__" in text.positions else {"log_p", "log_q"}
    parameters = [c for c in text.positions if not str(c).endswith("__") and c not in diagnostics]
    note = "This is Stan's output; its diagnostic columns were left out"
    note += f", and leading rows that are not draws: {n_warmup:,}." if n_warmup else "."
    return text.to_table(parameters=parameters, n_warmup=n_warmup, notes=[note])


def _count_stan_warmup(text: TextTable, settings: dict[str, str]) -> int:
    if settings.get("method") == "variational":
        return 1  # The first row is the mean of the approximation.
    for number, comment in text.comments.items():
        if "Adaptation terminated" in comment:  # RStan writes warm-up whatever `save_warmup` says.
            return int(np.searchsorted(text.line_numbers, number))
    algorithm = settings.get("algorithm", settings.get("sampler_t", "")).lower()
    if algorithm == "fixed_param" or settings.get("save_warmup", "").lower() not in ("1", "true"):
        return 0
    n_iterations = int(settings.get("num_warmup", settings.get("warmup", 1000)))
    return math.ceil(n_iterations / int(settings.get("thin", 1)))


def _interpret_cobaya(text: TextTable) -> Table:
    labels = list(text.positions)
    parameters = [label for label in labels[1:] if str(label).split("__")[0] not in _COBAYA_TERMS]
    notes = [f"This is a weighted chain from Cobaya; {BURN_IN_NOTE}."]
    if info := find_sidecar(text.path, ".updated.yaml"):
        import yaml  # It is slow to import.

        declared = yaml.load(_read_text(info), yaml.BaseLoader)["params"]  # builds only strings
        parameters = [label for label in parameters if "prior" in declared.get(label, ())]
    else:
        notes.append("There is no .updated.yaml file, so any derived parameters were fitted too.")
    is_complete = set(_COBAYA_TERMS) <= set(labels)
    factors = _compute_cobaya_cooling(text) if is_complete else None
    return text.to_table(
        parameters=parameters, weight="weight", log_weight_factors=factors, notes=notes
    )


def _compute_cobaya_cooling(text: TextTable) -> Floats | None:
    """Return the log factors that reweight a chain at temperature T to 1, or None if T is 1.

    Cobaya divides `minuslogpost` by T, and does not divide the prior and χ².
    """
    tempered, prior, chi_square = text.read_columns(_COBAYA_TERMS).to_numpy(float).T
    full = prior + chi_square / 2
    temperature = tempered @ full / (tempered @ tempered) if tempered.any() else 1.0
    # The tolerances allow for the 8 digits that Cobaya prints.
    is_constant = np.allclose(temperature * tempered, full, rtol=0, atol=1e-5 * np.abs(full).max())
    return (1 - temperature) * tempered if is_constant and abs(temperature - 1) > 1e-3 else None


def _interpret_getdist(text: TextTable, paramnames: Path) -> Table:
    """GetDist's layout is also that of CosmoMC, MontePython, MultiNest and PolyChord."""
    names, parameters = read_paramnames(paramnames)
    weight = choose_weight_label(names)
    text = _rename_columns(text, [weight, "minuslogpost", *names], paramnames)
    ini = _read_text(find_sidecar(text.path, ".properties.ini"))
    properties = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(\S+)", ini))
    factors = None
    if (temperature := float(properties.get("temperature", 1))) != 1:
        factors = (1 - temperature) * text.read_columns(["minuslogpost"]).to_numpy(float)[:, 0]
    is_nested = properties.get("sampler") == "nested" or _has_nested_summary(text.path)
    note = f"This is a weighted chain in GetDist's format; {BURN_IN_NOTE}."
    return text.to_table(
        parameters=parameters,
        weight=weight,
        log_weight_factors=factors,
        is_nested=is_nested,
        notes=["These are weighted nested samples." if is_nested else note],
    )


def _interpret_equal_weights(text: TextTable) -> Table:
    parameters = list(text.positions)[:-1]
    if paramnames := find_sidecar(text.path, ".paramnames"):
        names, parameters = read_paramnames(paramnames)
        text = _rename_columns(text, [*names, "loglikelihood"], paramnames)
    note = "These are MultiNest's equally weighted samples; the log-likelihood was left out."
    return text.to_table(parameters=parameters, is_nested=True, notes=[note])


def _interpret_unnamed(text: TextTable) -> Table:
    """A table without a header could be a chain that lacks its .paramnames file."""
    is_chain_name = strip_compression(text.path).endswith((".txt", ".dat"))
    if not is_chain_name or (weights := _read_possible_weights(text, 0)) is None:
        return text.to_table()
    is_normalized = abs(weights.sum() - 1) < _WEIGHT_SUM_TOLERANCE
    is_scaled = is_normalized or weights.max() == 1  # as by MultiNest, or by PolyChord
    is_wide = weights.max() > _NESTED_WEIGHT_RANGE * weights[weights > 0].min()
    if (is_scaled and _has_nested_summary(text.path)) or (is_normalized and is_wide):
        note = "These are nested samples; columns 0 and 1 are the weight and −2 log L."
        parameters = list(text.positions)[2:]
        return text.to_table(parameters=parameters, weight=0, is_nested=True, notes=[note])
    is_chain = is_numbered_chain(text.path) and weights.all()
    if not (is_chain or is_normalized or (is_scaled and is_wide)):
        return text.to_table()
    return text.to_table(
        ambiguity=f"{text.path} looks like a weighted chain, but has no .paramnames file beside "
        "it. Add that file, or choose the columns, as in `--weights 0 --columns 2,3`."
    )


def _interpret_named(text: TextTable) -> Table:
    """Recognize the tables of UltraNest, bilby and other samplers by their column names."""
    labels = {str(label).lower(): label for label in text.positions}
    diagnostics = labels.keys() & (_LIKELIHOOD_NAMES | _NESTED_NAMES)
    parameters = [label for label in text.positions if str(label).lower() not in diagnostics]
    weight = labels.get("weight", labels.get("weights"))
    weights = _read_possible_weights(text, weight) if diagnostics and weight else None
    if weights is not None and abs(weights.sum() - 1) < _WEIGHT_SUM_TOLERANCE:
        note = f"These are weighted samples; {sorted(diagnostics)} were left out."
        return text.to_table(parameters=parameters, weight=weight, is_nested=True, notes=[note])
    if diagnostics == _BILBY_TERMS and not weight:
        note = f"These are posterior samples; {sorted(diagnostics)} were left out."
        return text.to_table(parameters=parameters, notes=[note])
    if len(diagnostics) + bool(weight) < 2:
        return text.to_table()
    return text.to_table(
        ambiguity=f"{text.path} looks like a sampler's output, as it has the columns "
        f"{sorted(diagnostics)}. Pass `--columns`, and `--weights` with its posterior weights."
    )


def _read_possible_weights(text: TextTable, label: Label) -> Floats | None:
    """Return the column if it holds non-negative numbers that are not all zero, or else None."""
    try:
        values: Floats = text.read_columns([label]).to_numpy(float)[:, 0]
    except ValueError:
        return None
    return values if (values >= 0).all() and values.any() else None


def _has_nested_summary(path: Path) -> bool:
    """Return True if the statistics of MultiNest or PolyChord lie beside the chain."""
    return any(find_sidecar(path, suffix) for suffix in ("stats.dat", "ev.dat", ".stats"))


def _rename_columns(text: TextTable, labels: list[Label], paramnames: Path) -> TextTable:
    if len(set(labels)) != len(text.positions):
        raise ValueError(
            f"{text.path} has {len(text.positions)} columns, expected {len(set(labels))}: the "
            f"distinct parameters in {paramnames}, and the sampler's own columns."
        )
    return replace(text, positions=dict(zip(labels, text.positions.values(), strict=True)))


def _read_text(path: Path | None) -> str:
    """Return the contents of an optional file, or an empty string."""
    return path.read_text("utf-8-sig", errors="replace") if path and path.is_file() else ""
