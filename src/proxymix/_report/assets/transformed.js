// Transformed mixture arithmetic.
//
// A map has the fields of Python's `CoordinateMap`, as `encode_map` gives them. The mixture and its
// marginals are in the maps' coordinates z, and an axis is in the user's coordinates x.

const N_NODES = 64; // of the midpoint rule for one component's posterior
const MAX_DEVIATE = 1e3; // the search for that posterior starts this many sd from the mean
const MAX_ZOOMS = 24; // each narrows the search up to 20 times
const NEGLIGIBLE_LOG = 20; // a node this far below the largest has a weight of 2e-9
const MIN_WEIGHT = 1e-9; // a lighter term is dropped
const MAX_NON_NORMALITY = 0.01; // |skewness| + |excess kurtosis| of a term that counts as Gaussian
const N_CUTS = 32; // positions at which the circle is cut in search of the least variance
const MAX_CENTRED_VARIANCE = 0.9 / 12; // in squared periods, as in Python's `Draws`
const N_PREDICTIVE_CELLS = 400;

const softplus = (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));

const computeLogNormal = (x, sd) => -((x / sd) ** 2) / 2 - Math.log(sd * Math.sqrt(2 * Math.PI));

/** The trapezoidal rule for a standard normal. */
const NORMAL_NODES = linspace([-8, 8], 40).map((value) => ({
  weight: 0.4 * Math.exp(computeLogNormal(value, 1)),
  value,
}));

/** Return the normal CDF to 1e-7 (Abramowitz and Stegun 1964, 26.2.17). */
function computeNormalCdf(z) {
  if (Math.abs(z) > 6) return Number(z > 0);
  const t = 1 / (1 + 0.2316419 * Math.abs(z));
  const series =
    t *
    (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
  const tail = series * Math.exp(computeLogNormal(z, 1));
  return z > 0 ? 1 - tail : tail;
}

/** Return the segment of a spline in which its `edges`, the knots or values, reach `position`. */
function getSegment({ knots, values, slopes }, edges, position) {
  let [i, end] = [0, edges.length - 1];
  while (end - i > 1) {
    const middle = (i + end) >> 1;
    if (edges[middle] < position) i = middle;
    else end = middle;
  }
  const [width, height] = [knots[i + 1] - knots[i], values[i + 1] - values[i]];
  const left = (slopes[i] * width) / height;
  const excess = left + (slopes[i + 1] * width) / height - 2;
  return { knot: knots[i], value: values[i], width, height, left, excess };
}

/** Return {z, slope}: the map at `x`, and its derivative. On or beyond a bound, z is infinite. */
function applyMap(map, x) {
  const { low = -Infinity, high = Infinity, margin, spline } = map;
  if (map.periodic) x = wrap(x, low, high - low);
  if (x <= low || x >= high) return { z: x <= low ? -Infinity : Infinity, slope: Infinity };
  const [lower, upper] = [x - low, high - x].map((distance) => -Math.expm1(-distance / margin));
  const v = (x + margin * Math.log(lower / upper) - map.location) / map.scale;
  let slope = (1 / lower + 1 / upper - 1) / map.scale;
  if (!spline) return { z: v, slope };

  const w = map.offset + map.slope * v;
  const t = map.heavy_tails ? 2 * Math.asinh(w) : w;
  slope *= map.slope * (map.heavy_tails ? 2 / Math.hypot(1, w) : 1);
  const inside = clamp(t, spline.knots[0], spline.knots.at(-1));
  const { knot, value, width, height, left, excess } = getSegment(spline, spline.knots, inside);
  const u = (inside - knot) / width;
  const denominator = 1 + excess * u * (1 - u);
  const derivative = (height * (left + u * (2 - 2 * left + excess * u))) / width / denominator ** 2;
  const z = value + (height * u * (u + left * (1 - u))) / denominator + derivative * (t - inside);
  return { z, slope: slope * derivative };
}

/** Invert `applyMap`. An angle lies between the map's `low` and `high`. */
function invertMap(map, z) {
  const { low = -Infinity, high = Infinity, margin, spline } = map;
  if (spline) {
    const inside = clamp(z, spline.values[0], spline.values.at(-1));
    const { knot, value, width, height, left, excess } = getSegment(spline, spline.values, inside);
    const fraction = (inside - value) / height;
    const linear = left - fraction * excess;
    const u = (2 * fraction) / (linear + Math.sqrt(linear ** 2 + 4 * (1 - linear) * fraction));
    const t = knot + width * u + (z - inside) / spline.slopes.at(z < inside ? 0 : -1);
    z = ((map.heavy_tails ? Math.sinh(t / 2) : t) - map.offset) / map.slope;
  }
  const y = map.location + map.scale * z;
  if (!Number.isFinite(y)) return clamp(y, low, high);
  const [above, below] = [(y - low) / margin, (high - y) / margin];
  const [near, far, bound, sign] =
    above < below ? [above, below, low, 1] : [below, above, high, -1];
  if (!(near <= 1)) return y + sign * margin * (softplus(-near) - softplus(-far));
  const logWidthFactor = Math.log(-Math.expm1((low - high) / margin));
  return bound + sign * margin * softplus(near + logWidthFactor - softplus(-far));
}

/** Return the weighted average of `f` over points {weight, value}. */
function average(points, f) {
  let [total, weightSum] = [0, 0];
  for (const { weight, value } of points) {
    total += weight * f(value);
    weightSum += weight;
  }
  return total / weightSum;
}

function computePointMoments(points) {
  const origin = points[0].value;
  const mean = origin + average(points, (value) => value - origin);
  return { mean, sd: Math.sqrt(average(points, (value) => (value - mean) ** 2)) };
}

/** Return {mean, sd} of x. On a periodic axis, they are over the period with the least variance. */
function computeMoments(marginal, { map, low, period }) {
  const points = marginal.flatMap(({ weight, mean, variance }) =>
    (variance ? NORMAL_NODES : [{ weight: 1, value: 0 }]).map(
      ({ weight: nodeWeight, value: deviate }) => ({
        weight: weight * nodeWeight,
        value: invertMap(map, mean + deviate * Math.sqrt(variance)),
      }),
    ),
  );
  if (!period) return computePointMoments(points);
  const significant = points.filter(({ weight }) => weight > 1e3 * MIN_WEIGHT);
  const candidates = linspace([low, low + period], N_CUTS).map((cut) =>
    computePointMoments(
      significant.map(({ weight, value }) => ({ weight, value: wrap(value, cut, period) })),
    ),
  );
  const best = candidates.reduce((a, b) => (b.sd < a.sd ? b : a));
  const { mean, sd } = (best.sd / period) ** 2 < MAX_CENTRED_VARIANCE ? best : candidates[0];
  return { mean: wrap(mean, low, period), sd };
}

/** Return the probability of each of `nCells` equal cells of a `range` of x. */
function computeCellMasses(marginal, map, range, nCells) {
  const edges = linspace(range, nCells).map((x) => applyMap(map, x).z);
  const cdfs = new Float64Array(nCells + 1);
  for (const { weight, mean, variance, spacing = 0 } of marginal) {
    const sd = Math.max(Math.sqrt(variance), 0.6 * spacing, Number.MIN_VALUE);
    for (let i = 0; i <= nCells; i++) cdfs[i] += weight * computeNormalCdf((edges[i] - mean) / sd);
  }
  // z decreases across the cell that contains the cut of an angle's map.
  return edges.slice(1).map((edge, i) => Math.max(cdfs[i + 1] - cdfs[i] + (edge < edges[i]), 0));
}

/** Return the points [x, density] of a marginal, averaged over cells of an axis. */
function computeTransformedCurve(marginal, { map, range: [low, high] }, nCells = 160) {
  const width = (high - low) / nCells;
  const masses = computeCellMasses(marginal, map, [low, high], nCells);
  return masses.map((mass, i) => [low + (i + 0.5) * width, mass / width]);
}

/** Return the probability of an observation whose density is at most that of `value`. */
function computeTailProbability(marginal, { map, range, period }, value, noiseSd) {
  const [n, padding] = [N_PREDICTIVE_CELLS, period ? 0 : 4 * noiseSd];
  const [low, high] = [range[0] - padding, range[1] + padding];
  const masses = computeCellMasses(marginal, map, [low, high], n);
  const sd = Math.min((n * noiseSd) / (high - low), n); // in cells
  const reach = Math.floor(4 * sd);
  const kernel = linspace([0, 2 * reach + 1], 2 * reach + 1).map((i) =>
    computeNormalCdf((i - reach - 0.5) / sd),
  );
  const predictive = masses.map((_, i) => {
    let total = 0;
    for (let m = 0; m <= 2 * reach; m++) {
      const source = i + m - reach;
      total += (kernel[m + 1] - kernel[m]) * (masses[period ? wrap(source, 0, n) : source] ?? 0);
    }
    return total;
  });
  const position = (n * ((period ? wrap(value, low, period) : value) - low)) / (high - low);
  const threshold = predictive[position === n ? n - 1 : Math.floor(position)] ?? 0;
  // The tolerance keeps ripples in a flat density from counting as a tail.
  if (threshold > Math.max(...predictive) / 2) return 1;
  return threshold && 1 - sum(predictive.filter((mass) => mass > threshold));
}

/**
 * Integrate a standard normal times a likelihood. The range narrows until the nodes resolve the
 * product. Return the log of the integral, and the posterior as points {weight, value}.
 */
function integratePosterior(logLikelihood) {
  let range = [-MAX_DEVIATE, MAX_DEVIATE];
  for (let zoom = 0; ; zoom++) {
    const spacing = (range[1] - range[0]) / N_NODES;
    const values = linspace([range[0] + spacing / 2, range[1] - spacing / 2], N_NODES - 1);
    const logs = values.map((value) => computeLogNormal(value, 1) + logLikelihood(value));
    const peak = Math.max(...logs);
    const isKept = (log) => log >= peak - NEGLIGIBLE_LOG;
    const [first, last] = [logs.findIndex(isKept), logs.findLastIndex(isKept)];
    if (last - first > N_NODES / 2 || zoom === MAX_ZOOMS) {
      const total = sum(logs.map((log) => Math.exp(log - peak)));
      const points = values.map((value, i) => ({
        weight: Math.exp(logs[i] - peak) / total,
        value,
      }));
      return { logZ: peak + Math.log(total * spacing), points, spacing };
    }
    range = [values[first] - spacing, values[last] + spacing];
  }
}

/** Return the posteriors of one component's standardised z: one for each image of an angle. */
function listPosteriors({ mean, variance }, map, value, noiseSd) {
  const sd = Math.sqrt(variance);
  const { z, slope } = applyMap(map, value);
  // Below this ratio the noise has no effect, and the nodes could not resolve it.
  if (noiseSd === 0 || noiseSd * slope < 1e-7 * sd) {
    const points = [{ weight: 1, value: (z - mean) / sd }];
    return [{ logZ: computeLogNormal(z - mean, sd) + Math.log(slope), points, spacing: 0 }];
  }
  let images = [value];
  if (map.periodic) {
    const period = map.high - map.low;
    noiseSd = Math.min(noiseSd, period); // a wider wrapped normal is uniform to 1e-8
    const [first, reach] = [wrap(value, map.low - 6 * noiseSd, period), map.high + 6 * noiseSd];
    images = Array.from(
      { length: Math.ceil((reach - first) / period) },
      (_, n) => first + n * period,
    );
  }
  return images.map((image) =>
    integratePosterior((each) =>
      computeLogNormal(invertMap(map, mean + sd * each) - image, noiseSd),
    ),
  );
}

/**
 * Update a mixture with an observation of coordinate i, which has the given `map`, with Gaussian
 * noise in x. Return every posterior marginal and the observation's log-density.
 */
function observe(mixture, i, map, value, noiseSd) {
  const all = mixture.weights.flatMap((weight, k) => {
    const component = { mean: mixture.means[k][i], variance: mixture.covariances[k][i][i] };
    const posteriors = listPosteriors(component, map, value, noiseSd);
    return posteriors.map((each) => ({ ...each, k, logZ: each.logZ + Math.log(weight) }));
  });
  const valid = all.filter((term) => Number.isFinite(term.logZ));
  const peak = Math.max(...valid.map((term) => term.logZ));
  const logZ = peak + Math.log(sum(valid.map((term) => Math.exp(term.logZ - peak))));
  const terms = valid
    .map((term) => ({ ...term, weight: Math.exp(term.logZ - logZ) }))
    .filter(({ weight }) => weight > MIN_WEIGHT)
    .map((term) => ({ ...term, ...describeShape(term.points) }));
  const marginals = mixture.means[0].map((_, j) =>
    terms.flatMap((term) => {
      const covariance = mixture.covariances[term.k];
      const loading = getEntry(covariance, i, j) / Math.sqrt(covariance[i][i]);
      const variance = i === j ? 0 : Math.max(covariance[j][j] - loading ** 2, 0);
      return propagatePosterior(term, mixture.means[term.k][j], loading, variance);
    }),
  );
  return { marginals, logZ };
}

function describeShape(points) {
  const { mean, sd } = computePointMoments(points);
  const computeMoment = (power) => average(points, (value) => ((value - mean) / sd) ** power);
  return {
    mean,
    sd,
    nonNormality: Math.abs(computeMoment(3)) + Math.abs(computeMoment(4) - 3) || 0,
  };
}

/** Return the terms of `intercept` + `loading` × posterior + Gaussian noise of this `variance`. */
function propagatePosterior(term, intercept, loading, variance) {
  const explained = (loading * term.sd) ** 2;
  if (!(term.nonNormality * (explained / (explained + variance)) ** 1.5 > MAX_NON_NORMALITY)) {
    const mean = intercept + loading * term.mean;
    return [{ weight: term.weight, mean, variance: variance + explained }];
  }
  const spacing = Math.abs(loading) * term.spacing;
  return term.points
    .filter(({ weight }) => term.weight * weight > MIN_WEIGHT)
    .map(({ weight, value }) => ({
      weight: term.weight * weight,
      mean: intercept + loading * value,
      variance,
      spacing,
    }));
}
