// The tutorial. Each scenario looks up the stored frame that matches its controls, and draws it.

const SHADED_PROBABILITIES = [0.99, 0.95, 0.8, 0.5, 0.2];
const ELLIPSE_PROBABILITY = 0.8;
const banana = data.banana.target;

function findFrame(state, inputs) {
  return state.frames.find((frame) =>
    Object.entries(inputs).every(([name, value]) => frame.inputs[name] === value),
  );
}

/** Update a scenario's readouts, code and plots whenever its controls change. */
function initScenario(name, draw) {
  const [section, state] = [document.getElementById(name), data[name]];
  const form = section.querySelector("form");
  const update = () => {
    const inputs = Object.fromEntries(
      [...new FormData(form)].map(([key, text]) => [key, Number(text)]),
    );
    const frame = findFrame(state, inputs);
    const code = `${state.setup}\n${state.step.replace(/\$(\w+)/g, (_, key) => inputs[key])}`;
    const output = [...frame.warnings, frame.output].join("\n");
    const texts = { ...inputs, ...frame.readouts, code, output };
    for (const node of section.querySelectorAll("[data-show]"))
      node.textContent = texts[node.dataset.show];
    draw((part) => section.querySelector(`[data-part=${part}]`), frame, state);
  };
  form.addEventListener("input", update);
  drawOnResize(section, update);
}

/** Create a chart of a shaded density, given on a grid or as a mixture over that grid's ranges. */
function drawDensity(container, grid, className, mixture) {
  const { x, y } = grid;
  const panel = createChart(container, { x, y, xTitle: "x₁", yTitle: "x₂", aspect: 1 });
  const axes = [x, y].map((range, coordinate) => ({ range, coordinate }));
  const density = mixture ? computeDensityGrid(mixture, ...axes, 110) : grid;
  panel.addContours(density, SHADED_PROBABILITIES, className);
  return panel;
}

/** Draw each component's ellipse and mean, with a line width that grows with its weight. */
function drawComponents(panel, mixture, getClassName = () => "mixture") {
  getBivariateMarginal(mixture, 0, 1).forEach((component, k) => {
    const scale = Math.sqrt(component.weight);
    const style = { opacity: Math.min(0.06 + 3 * scale, 1), "stroke-width": 0.8 + 2.2 * scale };
    const outline = panel.formatLine(computeEllipse(component, ELLIPSE_PROBABILITY));
    panel.addPath(outline, `component ${getClassName(k)}`, style);
    panel.addCircle([component.x, component.y], 6 * scale, `point ${getClassName(k)}`);
  });
}

/** Plot KL against the component count on a log scale. `classNames` is keyed by KL direction. */
function drawKlCurve(container, frames, currentFrame, classNames) {
  const getRows = (direction) =>
    frames.map((frame) => {
      const [kl, se] = frame[direction];
      return [frame.inputs.k, ...[kl, Math.max(kl - 2 * se, kl / 4), kl + 2 * se].map(Math.log10)];
    });
  const rows = Object.keys(classNames).flatMap(getRows);
  const y = computePaddedRange(rows.flatMap((row) => row.slice(1)));
  const yTicks = [-5, -4, -3, -2, -1, 0]
    .flatMap((power) => (y[1] - y[0] > 2.5 ? [1] : [1, 2, 5]).map((m) => m * 10 ** power))
    .map((value) => [Math.log10(value), formatNumber(value, getExponent(value))])
    .filter(([position]) => y[0] < position && position < y[1]);
  const panel = createChart(container, {
    x: [0.5, frames.length + 0.5],
    y,
    xTicks: frames.map((frame) => [frame.inputs.k, `${frame.inputs.k}`]),
    yTicks,
    xTitle: "components",
    yTitle: "KL divergence",
    aspect: 1,
    showGrid: true,
  });
  for (const [direction, className] of Object.entries(classNames))
    panel.addSeries(getRows(direction), className);
  panel.addCircle([currentFrame.inputs.k, Math.log10(currentFrame.forward[0])], 8, "ring mixture");
}

function drawWeightBars(container, priorWeights, posteriorWeights) {
  const panel = createChart(container, {
    x: [-0.6, priorWeights.length - 0.4],
    y: [0, 1.09],
    xTicks: priorWeights.map((_, k) => [k, `${k + 1}`]),
    yTicks: [0, 0.25, 0.5, 0.75, 1].map((weight) => [weight, formatPercent(weight)]),
    xTitle: "component",
    yTitle: "weight",
    aspect: 1,
    showGrid: true,
  });
  posteriorWeights.forEach((weight, k) => {
    panel.addRectangle([k - 0.4, k - 0.12], [0, priorWeights[k]], `bar translucent hue-${k}`);
    panel.addRectangle([k - 0.08, k + 0.4], [0, weight], `bar hue-${k}`);
    const [x, y] = [panel.toPixelX(k + 0.16), panel.toPixelY(weight) - 5];
    addSvg(panel.content, "text", { x, y, class: "middle title" }, formatPercent(weight));
  });
}

/** Plot draws as discs with areas proportional to their weights, under the proxy's ellipses. */
function drawWeightedDraws(container, frame, className) {
  const panel = drawDensity(container, banana, "shade pale");
  const unitRadius = panel.box.width / 240;
  for (const [x, y, weight] of frame.draws)
    panel.addCircle([x, y], unitRadius * Math.sqrt(weight), `disc ${className}`);
  const { width } = frame.inputs;
  for (const { x, y, a, b, c } of getBivariateMarginal(data.evidence.good, 0, 1)) {
    const component = { x, y, a: width * a, b: width * b, c: width * c };
    panel.addLine(computeEllipse(component, ELLIPSE_PROBABILITY), "thin foreground");
  }
}

initScenario("banana", (getPart, frame, state) => {
  drawComponents(drawDensity(getPart("plane"), banana, "shade"), frame.mixture);
  const classNames = { reverse: "secondary technical", forward: "mixture" };
  drawKlCurve(getPart("curve"), state.frames, frame, classNames);
});

initScenario("observe", (getPart, frame, state) => {
  const { y, sigma } = frame.inputs;
  for (const [name, mixture] of Object.entries({ prior: state.prior, posterior: frame.mixture })) {
    const panel = drawDensity(getPart(name), banana, "shade pale", mixture);
    drawComponents(panel, mixture, (k) => `hue-${k}`);
    if (name === "prior") panel.addRectangle([y - sigma, y + sigma], banana.y, "band foreground");
    panel.addVerticalLine(y, banana.y, "guide");
  }
  drawWeightBars(getPart("weights"), state.prior.weights, frame.mixture.weights);
});

initScenario("compress", (getPart, frame, state) => {
  drawDensity(getPart("kde"), state.kde, "shade").addDots(state.samples, "foreground");
  drawComponents(drawDensity(getPart("mixture"), state.kde, "shade", frame.mixture), frame.mixture);
  drawKlCurve(getPart("curve"), state.frames, frame, { forward: "mixture" });
});

initScenario("evidence", (getPart, frame, state) => {
  const good = findFrame(state, { ...frame.inputs, width: 1 });
  drawWeightedDraws(getPart("good"), good, "secondary");
  drawWeightedDraws(getPart("narrow"), frame, "mixture");
  const curves = { secondary: good.cumulative_weights, mixture: frame.cumulative_weights };
  drawCumulativeWeights(getPart("weights"), curves, 1);
  for (const cell of document.querySelectorAll("[data-good]"))
    cell.textContent = good.readouts[cell.dataset.good];
  getPart("warning").classList.toggle("warning", frame.flagged);
  getPart("message").textContent = frame.warnings.join(" ");
});
