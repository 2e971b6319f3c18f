"""The derived values that a target's function returned, by the point at which it did."""

from dataclasses import dataclass, field

import numpy as np

from proxymix._utils.types import Floats


@dataclass(frozen=True, eq=False)
class DerivedTable:
    """Blocks of points, (n, dim), and of their `column_count` derived values."""

    column_count: int
    blocks: list[tuple[Floats, Floats]] = field(default_factory=list)

    def add(self, points: Floats, values: Floats) -> None:
        if self.column_count:
            self.blocks.append((points, values))

    def get_values(self, points: Floats) -> Floats:
        """Return the latest values, (n, column_count), at exactly `points`; NaN if it has none."""
        values = np.vstack([*(block[1] for block in self.blocks), [np.nan] * self.column_count])
        keys = [key for block in self.blocks for key in to_keys(block[0])]
        rows = dict(zip(keys, range(len(keys)), strict=True))
        return values[[rows.get(key, -1) for key in to_keys(points)]]

    def select(self, points: Floats) -> DerivedTable:
        """Return a table that has only `points`."""
        blocks = [(points, self.get_values(points))] if self.column_count else []
        return DerivedTable(self.column_count, blocks)


def to_keys(points: Floats) -> list[bytes]:
    """Return the bytes of each row of `points`, (n, dim), as keys for a dict."""
    rows = np.ascontiguousarray(points).view(f"V{points.itemsize * points.shape[1]}")
    keys: list[bytes] = rows.ravel().tolist()
    return keys
