"""Results of ArviZ, emcee, bilby and nested samplers, which are not text tables."""

import json
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from proxymix._io.chain_files import BURN_IN_NOTE, read_paramnames
from proxymix._io.limits import check_byte_count, check_shape, read_bytes
from proxymix._io.table import Label, Table, choose_weight_label
from proxymix._utils.labels import make_labels
from proxymix._utils.optional import import_optional

_ANESTHETIC_COLUMNS = ("logL", "logL_birth", "nlive", "chain")


def open_hdf5(path: Path) -> Table:
    """Open the HDF5 file of emcee, bilby, ArviZ or UltraNest, whichever it is."""
    if path.name == "points.hdf5":
        return open_with_anesthetic(path, str(path.absolute().parents[1]))
    h5py = import_optional("h5py", "bilby" if "_result" in path.name else "emcee")
    with h5py.File(path, "r") as file:
        if "search_parameter_keys" in file:
            posterior = file["posterior"]
            check_shape(path, max(column.size for column in posterior.values()), len(posterior))
            columns = {name: column[()] for name, column in posterior.items()}
            return _wrap_bilby(path, columns, list(file["search_parameter_keys"].asstr()[()]))
        if "posterior" in file:
            return open_netcdf(path)
        groups = [name for name, group in file.items() if "nwalkers" in group.attrs]
    if len(groups) != 1 and "mcmc" not in groups:
        raise ValueError(
            f"{path} is not a result of ArviZ or bilby, and has the emcee runs {groups}; expected "
            "one run, or one called 'mcmc'."
        )
    return _open_emcee(path, "mcmc" if "mcmc" in groups else groups[0])


def open_netcdf(path: Path) -> Table:
    """Open the `posterior` group of an ArviZ file. Only the chosen variables are loaded."""
    import_optional("h5netcdf", "arviz")
    from_netcdf = import_optional("arviz", "arviz").from_netcdf
    with from_netcdf(path, engine="h5netcdf") as tree:
        if "posterior" not in tree.children:
            raise ValueError(f"{path} has no group 'posterior'; it has {list(tree.children)}.")
        posterior = tree["posterior"].dataset.transpose("chain", "draw", ...)
        n_chains, n_draws = posterior.sizes["chain"], posterior.sizes["draw"]
        shapes = {name: array.shape[2:] for name, array in posterior.data_vars.items()}
    n_rows = n_chains * n_draws
    check_shape(path, 0, sum(map(math.prod, shapes.values())))
    elements = {name: make_labels({name: shape}) for name, shape in shapes.items()}

    def read_columns(labels: Sequence[Label]) -> pd.DataFrame:
        chosen = {name: each for name, each in elements.items() if not set(each).isdisjoint(labels)}
        check_shape(path, n_rows, sum(map(len, chosen.values())))
        with from_netcdf(path, engine="h5netcdf") as tree:
            arrays = [tree["posterior"][name].transpose("chain", "draw", ...) for name in chosen]
            rows = np.hstack([array.to_numpy().reshape(n_rows, -1) for array in arrays])
        columns = [label for each in chosen.values() for label in each]
        return pd.DataFrame(rows, columns=columns, dtype=float)[list(labels)]

    labels: list[Label] = [label for each in elements.values() for label in each]
    note = f"This is ArviZ's posterior, with the variables {list(shapes)}."
    return Table(path, labels, n_rows, read_columns, labels, n_chains=n_chains, notes=[note])


def open_bilby_json(path: Path) -> Table:
    """Open a bilby result in JSON."""
    result = json.loads(read_bytes(path))
    if not isinstance(result, dict) or "search_parameter_keys" not in result:
        raise ValueError(
            f"{path} is not a table or a bilby result. If it is a saved fit, use `proxymix show`."
        )
    return _wrap_bilby(path, result["posterior"]["content"], result["search_parameter_keys"])


def open_with_anesthetic(path: Path, root: str) -> Table:
    """Read the run at `root`, to which `path` belongs. anesthetic weights its dead points."""
    anesthetic = import_optional("anesthetic", "anesthetic")
    check_byte_count(path, path.stat().st_size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*paramnames not found")
        samples = anesthetic.read_chains(root)
        labels = list(samples.columns.get_level_values(0))
        frame, weights = pd.DataFrame(samples.to_numpy(), columns=labels), samples.get_weights()
    parameters = [label for label in labels if label not in _ANESTHETIC_COLUMNS]
    if (paramnames := Path(root + ".paramnames")).is_file():
        _, parameters = read_paramnames(paramnames)
    weight = choose_weight_label(labels)
    frame[weight] = weights
    return Table.from_frame(
        path,
        frame,
        parameters=parameters,
        weight=weight,
        is_nested=isinstance(samples, anesthetic.NestedSamples),
        notes=[f"anesthetic read and weighted the samples of the run {root}."],
    )


def _open_emcee(path: Path, group: str) -> Table:
    backend = import_optional("emcee", "emcee").backends.HDFBackend(path, group, read_only=True)
    n_walkers, dim = backend.shape
    check_shape(path, int(backend.iteration) * int(n_walkers), int(dim))
    steps = backend.get_chain() if backend.iteration else np.empty((0, n_walkers, dim))
    note = f"This is the emcee run {group!r}, of {n_walkers} walkers; {BURN_IN_NOTE}."
    return Table.from_array(path, steps.swapaxes(0, 1), notes=[note])


def _wrap_bilby(path: Path, posterior: dict[str, Any], parameters: list[Label]) -> Table:
    # bilby.read_in_result imports and calls whatever the file names as a prior, so it is not used.
    note = "This is a bilby result; its fixed and derived parameters were left out."
    return Table.from_frame(path, pd.DataFrame(posterior), parameters=parameters, notes=[note])
