"""The contents of a checkpoint, and its file format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from proxymix._evaluation.evaluator import Kind
from proxymix._evaluation.model_inspection import inspect_model
from proxymix._target import Target
from proxymix._utils.atomic import atomic_writer
from proxymix._utils.npz import read_npz, write_npz
from proxymix._utils.types import Floats

FORMAT = "proxymix checkpoint"
VERSION = 2  # Version 1 has no digests, derived values, "fixed" or "prior_values".
PRIOR_POINT_COUNT = 64  # as in version 1

type EvaluationBlocks = dict[Kind, list[Floats]]
"""Blocks of rows. A row is a point, any derived values, and the result, which is NaN if pending."""


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """What identifies a problem, apart from the values of its function.

    Attributes:
        arrays: "dimension", "bounds", the indices and values of the "fixed" parameters, some points
            from the "prior", and the "prior_values" there.
        digests: The hashes of the function's "code" and "data".
        derived: The names of the derived values.
    """

    arrays: dict[str, Floats]
    digests: dict[str, str]
    derived: tuple[str, ...]

    @classmethod
    def from_target(cls, target: Target) -> Self:
        points = np.empty((0, target.dim))
        if target.prior:
            points = target.prior.sample(PRIOR_POINT_COUNT, np.random.default_rng(0))
        arrays = {
            "dimension": np.array([float(target.dim)]),
            "bounds": np.array([target.low, target.high, target.periodic]),
            "fixed": np.array(list(target.layout.fixed.items()), dtype=float).ravel(),
            "prior": points,
            "prior_values": evaluate_prior(target, points),
        }
        model = inspect_model(target)
        return cls(arrays, {"code": model.code_digest, "data": model.data_digest}, target.derived)


def evaluate_prior(target: Target, points: Floats) -> Floats:
    """Return the values that characterise a prior: its transform, or else its log-density."""
    if target.input_transform:
        return target.input_transform(points)
    return target.prior.logpdf(points)[:, None] if target.prior else np.empty((0, 1))


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A problem's fingerprint, the initial state of the run's generator, and its evaluations."""

    fingerprint: Fingerprint
    seed: dict[str, Any]
    evaluations: EvaluationBlocks

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file of any version, or raise `ValueError` if it is not a valid checkpoint."""
        with path.open("rb") as file:
            try:
                header, arrays = read_npz(file, "header")
                if header["format"] != FORMAT or header["version"] not in range(1, VERSION + 1):
                    raise ValueError(f"expected {FORMAT!r}, version 1 to {VERSION}")
                evaluations: EvaluationBlocks = {
                    "value": [arrays.pop("value")],
                    "gradient": [arrays.pop("gradient")],
                }
                derived = tuple(header.get("derived", ()))
                fingerprint = Fingerprint(arrays, header.get("digests", {}), derived)
                return cls(fingerprint, header["seed"], evaluations)
            except Exception as error:  # On invalid bytes, the parsers raise a dozen types.
                raise ValueError(
                    f"{path} is damaged, or is not a proxymix checkpoint: {error}. It was not "
                    "modified; delete it, or give another `checkpoint`."
                ) from error

    def write(self, path: Path) -> None:
        """Replace the file atomically with the completed evaluations."""
        digests = self.fingerprint.digests
        header = {"format": FORMAT, "version": VERSION, "seed": self.seed, "digests": digests}
        header["derived"] = self.fingerprint.derived
        arrays = {kind: select_completed(kind, rows) for kind, rows in self.evaluations.items()}
        with atomic_writer(path) as file:
            write_npz(file, "header", header, self.fingerprint.arrays | arrays)

    def restore_generator(self) -> np.random.Generator:
        """Return the generator as it was when the recorded run began."""
        types = {each.__name__: each for each in np.random.BitGenerator.__subclasses__()}
        bit_generator = types[self.seed["bit_generator"]]()
        bit_generator.state = self.seed
        return np.random.Generator(bit_generator)


def select_completed(kind: Kind, blocks: list[Floats]) -> Floats:
    """Concatenate the rows whose results are complete and valid."""
    rows = np.concatenate(blocks)
    completed: Floats = rows[rows[:, -1] < np.inf if kind == "value" else np.isfinite(rows).all(1)]
    return completed
