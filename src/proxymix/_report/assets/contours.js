// Contours of a density on a grid, {x: [low, high], y: [low, high], values}.

// If the grid holds less mass than a contour should enclose, enclose this fraction of the grid's.
const MAX_ENCLOSED_FRACTION = 0.995;

/** Return the levels of the highest-density regions that have the given `probabilities`. */
function computeContourLevels({ x, y, values }, probabilities) {
  const [nRows, nColumns] = [values.length, values[0].length];
  const cellArea = ((x[1] - x[0]) / (nColumns - 1)) * ((y[1] - y[0]) / (nRows - 1));
  // The trapezoidal rule: each cell counts the lower left and upper right of its corners.
  const descending = new Float64Array(2 * (nRows - 1) * (nColumns - 1));
  values.slice(1).forEach((row, i) => {
    descending.set([...values[i].slice(0, -1), ...row.slice(1)], 2 * i * (nColumns - 1));
  });
  descending.sort().reverse();
  let total = 0;
  const cumulative = descending.map((density) => (total += (density * cellArea) / 2));
  return probabilities.map((probability) => {
    const enclosed = Math.min(probability, MAX_ENCLOSED_FRACTION * total);
    return descending[cumulative.findIndex((mass) => mass >= enclosed)];
  });
}

/** Return closed loops of points around the region above `level`, by marching squares. */
function traceContours({ x, y, values }, level) {
  const [nRows, nColumns] = [values.length, values[0].length];
  const getValue = ([column, row]) => values[row]?.[column] ?? 0; // zero padding closes every loop
  const interpolateCrossing = (inner, outer) => {
    const t = (getValue(inner) - level) / (getValue(inner) - getValue(outer));
    const [column, row] = inner.map((index, axis) => index + t * (outer[axis] - index));
    return [
      x[0] + ((x[1] - x[0]) * column) / (nColumns - 1),
      y[0] + ((y[1] - y[0]) * row) / (nRows - 1),
    ];
  };

  // Within a cell, a segment runs from each edge that leaves the region to the next edge that
  // enters it. Adjacent cells traverse their shared edge in opposite directions, so segments chain.
  const segments = new Map();
  const isAbove = (column, row) => values[row]?.[column] > level;
  const countAbove = (column, row) => isAbove(column, row) + isAbove(column, row + 1);
  for (let row = -1; row < nRows; row++) {
    for (let column = -1; column < nColumns; column++) {
      if ((countAbove(column, row) + countAbove(column + 1, row)) % 4 === 0) continue;
      const corners = [
        [column, row],
        [column + 1, row],
        [column + 1, row + 1],
        [column, row + 1],
      ];
      const inside = corners.map((corner) => isAbove(...corner));
      for (let edge = 0; edge < 4; edge++) {
        if (!inside[edge] || inside[(edge + 1) % 4]) continue;
        let entry = edge + 2;
        while (!inside[entry % 4]) entry++;
        const [inner, outer] = [corners[edge], corners[(edge + 1) % 4]];
        const next = `${corners[entry % 4]} ${corners[(entry - 1) % 4]}`;
        segments.set(`${inner} ${outer}`, { point: interpolateCrossing(inner, outer), next });
      }
    }
  }

  const loops = [];
  for (let key of segments.keys()) {
    const loop = [];
    for (let segment; (segment = segments.get(key)); key = segment.next) {
      loop.push(segment.point);
      segments.delete(key);
    }
    loops.push(loop);
  }
  return loops;
}
