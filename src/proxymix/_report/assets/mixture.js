// Gaussian mixture arithmetic.
//
// A mixture is {weights, means, covariances}; each covariance is its lower triangle, by rows.
// A marginal is a list of {weight, mean, variance}. An axis has a `coordinate` and a `range`, and
// may have the fields of Python's `Boundary`: `low`, `high`, `period`, `bandwidth` and `images`.

const IDENTITY = [[1, 0]]; // the `images` of an axis without a boundary
const MAX_SQUARED_DISTANCE = 40; // beyond it, a component is below 1e-8 of its peak

const sum = (values) => values.reduce((total, value) => total + value, 0);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const wrap = (value, low, period) => value - period * Math.floor((value - low) / period);

const getEntry = (covariance, i, j) => (i >= j ? covariance[i][j] : covariance[j][i]);

function linspace([low, high], nCells) {
  return Array.from({ length: nCells + 1 }, (_, i) => low + ((high - low) * i) / nCells);
}

function getMarginal(mixture, j) {
  return mixture.weights.map((weight, k) => ({
    weight,
    mean: mixture.means[k][j],
    variance: mixture.covariances[k][j][j],
  }));
}

const addVariance = (marginal, extra) =>
  marginal.map((each) => ({ ...each, variance: each.variance + extra }));

/** Return the density of a marginal at each of `xs`, reflected or wrapped at the axis's bounds. */
function evaluateDensity(marginal, xs, { low, period, images = IDENTITY }) {
  const densities = new Float64Array(xs.length);
  for (const { weight, mean, variance } of marginal) {
    const peak = weight / Math.sqrt(2 * Math.PI * variance);
    for (const [sign, offset] of images) {
      const center = offset + sign * (period ? wrap(mean, low, period) : mean);
      for (let i = 0; i < xs.length; i++) {
        const squaredDistance = (xs[i] - center) ** 2 / variance;
        if (squaredDistance < MAX_SQUARED_DISTANCE)
          densities[i] += peak * Math.exp(-squaredDistance / 2);
      }
    }
  }
  return densities;
}

/** Return the variance below which a component could fall between two nodes of a grid. */
const computeMinVariance = ([low, high], nCells) => ((high - low) / nCells / 2) ** 2;

/** Return the points [x, density] of a marginal across the range of an axis. */
function computeDensityCurve(marginal, axis, nCells = 160) {
  const minVariance = computeMinVariance(axis.range, nCells);
  const smoothed = addVariance(marginal, (axis.bandwidth ?? 0) ** 2).map((each) => ({
    ...each,
    variance: Math.max(each.variance, minVariance),
  }));
  const xs = linspace(axis.range, nCells);
  const densities = evaluateDensity(smoothed, xs, axis);
  return xs.map((x, i) => [x, densities[i]]);
}

/** Return the components on coordinates i and j, with Cholesky factors [[a, 0], [b, c]]. */
function getBivariateMarginal(mixture, i, j, [extraVarianceX, extraVarianceY] = [0, 0]) {
  return mixture.weights.map((weight, k) => {
    const covariance = mixture.covariances[k];
    const a = Math.sqrt(covariance[i][i] + extraVarianceX);
    const b = getEntry(covariance, i, j) / a;
    const c = Math.sqrt(covariance[j][j] + extraVarianceY - b * b);
    return { weight, x: mixture.means[k][i], y: mixture.means[k][j], a, b, c };
  });
}

/** Return the joint density of two axes on a regular grid, with one row for each y. */
function computeDensityGrid(mixture, xAxis, yAxis, nCells = 64) {
  const extraVariances = [xAxis, yAxis].map(({ range, bandwidth = 0 }) =>
    Math.max(computeMinVariance(range, nCells), bandwidth ** 2),
  );
  const [xImages, yImages] = [xAxis, yAxis].map(({ range, images = IDENTITY }) =>
    images.flatMap(([sign, offset]) =>
      linspace(range, nCells).map((node, index) => ({ index, value: offset + sign * node })),
    ),
  );
  const values = Array.from({ length: nCells + 1 }, () => new Float64Array(nCells + 1));
  const marginal = getBivariateMarginal(
    mixture,
    xAxis.coordinate,
    yAxis.coordinate,
    extraVariances,
  );
  for (const { weight, x, y, a, b, c } of marginal) {
    const peak = weight / (2 * Math.PI * a * c);
    for (const column of xImages) {
      const u = (column.value - x) / a;
      if (u * u > MAX_SQUARED_DISTANCE) continue;
      for (const row of yImages) {
        const squaredDistance = u * u + ((row.value - y - b * u) / c) ** 2;
        if (squaredDistance < MAX_SQUARED_DISTANCE)
          values[row.index][column.index] += peak * Math.exp(-squaredDistance / 2);
      }
    }
  }
  return { x: xAxis.range, y: yAxis.range, values };
}

/** Return points on the ellipse that encloses `probability` of a bivariate component. */
function computeEllipse({ x, y, a, b, c }, probability) {
  const radius = Math.sqrt(-2 * Math.log(1 - probability));
  return linspace([0, 2 * Math.PI], 64).map((angle) => {
    const [u, v] = [radius * Math.cos(angle), radius * Math.sin(angle)];
    return [x + a * u, y + b * u + c * v];
  });
}
