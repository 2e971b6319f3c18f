// The report's what-if panels: each marginal of the transformed mixture, before and after one
// observation. An axis here also has a `map`.

// An observation outside the 98% highest-density region gets a warning. Empirical: at the default
// effective sample size of 2,000, about 40 draws lie beyond it.
const MIN_TAIL_PROBABILITY = 0.02;
const MAX_PEAK_RATIO = 4; // a taller posterior is clipped, so that the prior stays visible
// The density is not defined on a bound, so a value there moves this many prior sd inside.
const BOUND_OFFSET = 0.01;

/** Show "mean ± sd" to the third digit of `scale`. A line can break only between the numbers. */
function showMoments(element, { mean, sd }, scale) {
  const [meanText, sdText] = [mean, sd].map((x) => formatNumber(x, getExponent(scale) - 2));
  element.replaceChildren();
  addHtml(element, "span", { textContent: meanText });
  element.append(" ");
  addHtml(element, "span", { textContent: `± ${sdText}` });
}

/** Add a card for one coordinate. Return a function that shows a posterior marginal on it. */
function createMarginalCard(parent, axis, prior) {
  const card = addHtml(parent, "figure");
  addName(addHtml(card, "figcaption"), axis.name);
  const container = addHtml(card, "div");
  const priorMoments = computeMoments(prior, axis);
  showMoments(addHtml(card, "p", { className: "before" }), priorMoments, priorMoments.sd);
  const readout = addHtml(card, "p", { className: "after" });

  const width = container.clientWidth;
  const box = { x: 0, y: 0, width, height: Math.round(0.45 * width) };
  const panel = new Panel(createSvg(container, width, box.height + 22), box, axis.range, [0, 1]);
  const priorPath = panel.addPath("", "bar translucent target");
  const posteriorPath = panel.addPath("", "component mixture");
  const findPeak = (curve) => Math.max(...curve.map(([, density]) => density));
  const priorCurve = computeTransformedCurve(prior, axis);
  const priorPeak = findPeak(priorCurve);
  panel.addXAxis();

  return (posterior, isObserved) => {
    const moments = computeMoments(posterior, axis);
    const curve = computeTransformedCurve(posterior, axis);
    panel.y = [0, 1.08 * clamp(findPeak(curve), priorPeak, MAX_PEAK_RATIO * priorPeak)];
    priorPath.setAttribute("d", panel.formatArea(priorCurve));
    posteriorPath.setAttribute("d", panel.formatArea(curve));
    // The floor is above the rounding error of the variance of a fixed coordinate.
    const isNarrow = priorMoments.sd / 1e6 < moments.sd && moments.sd < priorMoments.sd / 10;
    showMoments(readout, moments, isNarrow ? moments.sd : priorMoments.sd);
    card.classList.toggle("observed", isObserved);
  };
}

/** Return whether `value` is more than two sd of its noise outside the bounds. */
function isOutside({ low = -Infinity, high = Infinity, period }, value, noiseSd) {
  return !period && Math.abs(value - clamp(value, low, high)) > 2 * noiseSd;
}

function initConditioning(section, plainAxes, mixture, maps) {
  const axes = plainAxes.map((axis, j) => ({ ...axis, map: maps[j] }));
  const form = section.querySelector("form");
  const { parameter, value, valueSlider, noise, noiseSlider, logZ } = form.elements;
  const parameters = axes.map((axis) => {
    const marginal = getMarginal(mixture, axis.coordinate);
    const heaviest = marginal.reduce((a, b) => (b.weight > a.weight ? b : a));
    const [center, start] = [0, 1].map((deviate) =>
      invertMap(axis.map, heaviest.mean + deviate * Math.sqrt(heaviest.variance)),
    );
    // The sd of a heavy tail can far exceed the range of the axis.
    const sd = Math.min(computeMoments(marginal, axis).sd, axis.range[1] - axis.range[0]);
    const wrapped = axis.period ? wrap(start, axis.low, axis.period) : start;
    return { axis, marginal, sd, noiseRange: [0, 2 * sd], start: wrapped, width: start - center };
  });
  let [cardUpdaters, isNoiseTyped] = [[], false];

  // A slider runs from 0 to 1 over a range. The number field beside it holds the value in use.
  const syncControls = (changed) => {
    const { axis, noiseRange, start, width } = parameters[parameter.selectedIndex];
    const setField = (field, number, [low, high]) => {
      const rounded = Number(formatNumber(number, getExponent(width) - 2));
      field.value = clamp(rounded, low, high);
    };
    const limits = [axis.low ?? -Infinity, axis.high ?? Infinity];
    if (changed === noise || changed === noiseSlider) isNoiseTyped = changed === noise;
    if (changed === parameter) setField(value, start, limits);
    for (const [field, slider, [low, high], fieldLimits] of [
      [value, valueSlider, axis.range, limits],
      [noise, noiseSlider, noiseRange, [0, Infinity]],
    ]) {
      if (changed === slider || (changed === parameter && field === noise && !isNoiseTyped))
        setField(field, low + (high - low) * slider.valueAsNumber, fieldLimits);
      else if (field.validity.valid) slider.value = (field.valueAsNumber - low) / (high - low);
      slider.setAttribute("aria-valuetext", field.value);
      field.style.setProperty("--length", field.value.length);
    }
  };

  const updateCards = () => {
    const index = parameter.selectedIndex;
    const { axis, marginal, sd } = parameters[index];
    const [typed, noiseSd] = [value.valueAsNumber, noise.valueAsNumber];
    const side = noiseSd || axis.period ? 0 : (typed === axis.map.low) - (typed === axis.map.high);
    const observation = [typed + side * BOUND_OFFSET * sd, noiseSd];
    const isValid = value.validity.valid && noise.validity.valid;
    const isImpossible = isValid && isOutside(axis, typed, noiseSd);
    const posterior = isValid && !isImpossible && observe(mixture, index, axis.map, ...observation);
    if (!Number.isFinite(posterior.logZ)) {
      [section.dataset.status, logZ.value] = [isImpossible ? "outside" : "invalid", "–"];
      return;
    }
    const probability = computeTailProbability(marginal, axis, ...observation);
    section.dataset.status = probability < MIN_TAIL_PROBABILITY ? "far" : "near";
    logZ.value = formatNumber(posterior.logZ, -3);
    cardUpdaters.forEach((update, j) => update(posterior.marginals[j], j === index));
  };

  for (const axis of axes) addHtml(parameter, "option", { textContent: axis.name });
  form.addEventListener("input", ({ target }) => {
    syncControls(target);
    updateCards();
  });
  syncControls(parameter);
  drawOnResize(section, () => {
    const cards = section.querySelector(".cards");
    cards.replaceChildren();
    cardUpdaters = parameters.map(({ axis, marginal }) =>
      createMarginalCard(cards, axis, marginal),
    );
    updateCards();
  });
}
