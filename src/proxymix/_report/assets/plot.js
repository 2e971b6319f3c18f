// SVG plots. They are drawn at their width on screen, and take their colours from CSS.

// Lengths in pixels.
const LINE_HEIGHT = 14;
const LABEL_GAP = 4;
const MIN_PLOT_WIDTH = 250; // a narrower plot is scaled down as a whole

function addSvg(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function addHtml(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/** Append a parameter's name as text that can wrap at its separators. */
function addName(parent, name) {
  for (const token of name.split(BREAK_POINTS)) parent.append(token, document.createElement("wbr"));
}

const measureLabels = (ticks) => Math.max(0, ...ticks.map(([, label]) => measureText(label)));

/** Return as many round ticks as fit side by side in `width` pixels. */
function computeXTicks(range, width, offset = 0) {
  const spacing = Math.max(measureLabels(computeTicks(range, 4, offset)) + 22, 46);
  return computeTicks(range, clamp(width / spacing, 2, 7), offset);
}

/** Move each label inside an axis of `length` pixels, and drop those that would overlap. */
function layOutLabels(ticks, length, toPixel, measure) {
  const labels = [];
  for (const [value, text] of ticks) {
    const [position, size] = [toPixel(value), measure(text) + LABEL_GAP];
    if (position < -0.5 || position > length + 0.5) continue;
    const center = size < length ? clamp(position, size / 2, length - size / 2) : length / 2;
    const isOverlapping = (other) => Math.abs(center - other.center) < (size + other.size) / 2;
    if (!labels.some(isOverlapping)) labels.push({ text, position, center, size });
  }
  return labels;
}

/** A rectangle of an SVG in which shapes are drawn at data coordinates. */
class Panel {
  constructor(svg, box, x, y) {
    Object.assign(this, { svg, box, x, y });
    addSvg(svg, "rect", { ...box, class: "panel" });
    this.content = addSvg(svg, "svg", box); // a nested SVG clips its content
  }

  toPixelX = (x) => (this.box.width * (x - this.x[0])) / (this.x[1] - this.x[0]);

  toPixelY = (y) => (this.box.height * (this.y[1] - y)) / (this.y[1] - this.y[0]);

  /** Return path data for a line through `points`. */
  formatLine(points) {
    const formatPoint = ([x, y]) => `${this.toPixelX(x).toFixed(1)} ${this.toPixelY(y).toFixed(1)}`;
    return `M${points.map(formatPoint).join("L")}`;
  }

  /** Return path data for the area between a curve and zero. */
  formatArea(points) {
    return `${this.formatLine([[points[0][0], 0], ...points, [points.at(-1)[0], 0]])}Z`;
  }

  addPath(d, className, attributes = {}) {
    return addSvg(this.content, "path", { d, class: className, ...attributes });
  }

  addLine(points, className) {
    this.addPath(this.formatLine(points), `line ${className}`);
  }

  addRectangle([left, right], [bottom, top], className) {
    const [x, y] = [this.toPixelX(left), this.toPixelY(top)];
    this.addPath(`M${x} ${y}H${this.toPixelX(right)}V${this.toPixelY(bottom)}H${x}Z`, className);
  }

  addVerticalLine(x, [bottom, top], className) {
    const d = `M${this.toPixelX(x)} ${this.toPixelY(bottom)}V${this.toPixelY(top)}`;
    this.addPath(d, `line ${className}`);
  }

  addDots(points, className) {
    const d = points.map((point) => `${this.formatLine([point])}h0`).join("");
    this.addPath(d, `dots ${className}`);
  }

  addCircle([x, y], r, className) {
    const [cx, cy] = [this.toPixelX(x), this.toPixelY(y)];
    addSvg(this.content, "circle", { cx, cy, r, class: className });
  }

  /** Draw the highest-density regions of a grid that have the given `probabilities`. */
  addContours(grid, probabilities, className) {
    for (const level of computeContourLevels(grid, probabilities)) {
      const loops = traceContours(grid, level).map((loop) => `${this.formatLine(loop)}Z`);
      this.addPath(loops.join(""), className);
    }
  }

  /** Draw a line with markers through rows of [x, y], or [x, y, low, high] for error bars. */
  addSeries(rows, className) {
    this.addLine(rows, className);
    for (const [x, y, ...errorBar] of rows) {
      if (errorBar.length) this.addVerticalLine(x, errorBar, className);
      this.addCircle([x, y], 3, `point ${className}`);
    }
  }

  /** Draw ticks, given as [value, label], under the panel. */
  addXAxis(ticks = computeXTicks(this.x, this.box.width)) {
    const [{ x, width }, bottom] = [this.box, this.box.y + this.box.height];
    for (const label of layOutLabels(ticks, width, this.toPixelX, measureText)) {
      addSvg(this.svg, "path", { d: `M${x + label.position} ${bottom}v4`, class: "tick" });
      const attributes = { x: x + label.center, y: bottom + 16, class: "middle" };
      addSvg(this.svg, "text", attributes, label.text);
    }
  }

  /** Draw ticks to the left of the panel, and grid lines if `showGrid`. */
  addYAxis(ticks, showGrid = false) {
    const { x, y, width, height } = this.box;
    for (const label of layOutLabels(ticks, height, this.toPixelY, () => 12)) {
      if (showGrid) this.addPath(`M0 ${label.position}H${width}`, "grid");
      addSvg(this.svg, "path", { d: `M${x} ${y + label.position}h-4`, class: "tick" });
      addSvg(this.svg, "text", { x: x - 7, y: y + label.center + 4, class: "end" }, label.text);
    }
  }

  addXTitle(text) {
    const { x, y, width, height } = this.box;
    this.#addTitle(text, width, `translate(${x + width / 2} ${y + height + 34})`);
  }

  addYTitle(text) {
    const { y, height } = this.box;
    this.#addTitle(text, height, `translate(12 ${y + height / 2}) rotate(-90)`);
  }

  #addTitle(text, length, transform) {
    const node = addSvg(this.svg, "text", { transform, class: "middle title" });
    wrapText(text, length).forEach((line, i) =>
      addSvg(node, "tspan", { x: 0, y: i * LINE_HEIGHT }, line),
    );
  }
}

const getPlotWidth = (container) => Math.max(container.clientWidth, MIN_PLOT_WIDTH);

/** Replace the content of `container` with an empty SVG. */
function createSvg(container, width, height) {
  container.replaceChildren();
  return addSvg(container, "svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true });
}

/** Create one panel with both axes, as wide as `container`. */
function createChart(container, options) {
  const { x, y, xTitle, yTitle, xTicks, yTicks = computeTicks(y, 5), aspect = 0.85 } = options;
  const width = getPlotWidth(container);
  const height = Math.round(Math.min(width * aspect, 420));
  const left = measureLabels(yTicks) + 28;
  const box = { x: left, y: 6, width: width - left - 10, height: height - 46 };
  const panel = new Panel(createSvg(container, width, height), box, x, y);
  panel.addXAxis(xTicks);
  panel.addYAxis(yTicks, options.showGrid);
  panel.addXTitle(xTitle);
  panel.addYTitle(yTitle);
  return panel;
}

/** Return the range of `values`, widened on each side by the fraction `margin`. */
function computePaddedRange(values, margin = 0.08) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const padding = margin * (high - low) || margin * Math.abs(high) || 1;
  return [low - padding, high + padding];
}

/** Plot cumulative weight against the fraction of draws. `curves` are keyed by CSS class. */
function drawCumulativeWeights(container, curves, aspect) {
  const ticks = [0, 25, 50, 75, 100].map((value) => [value, `${value}%`]);
  const panel = createChart(container, {
    x: [-6, 108],
    y: [-3, 103],
    xTicks: ticks,
    yTicks: ticks,
    xTitle: "draws, largest weight first",
    yTitle: "cumulative weight",
    aspect,
    showGrid: true,
  });
  panel.addLine(
    [0, 100].map((value) => [value, value]),
    "guide",
  );
  for (const [className, curve] of Object.entries(curves)) panel.addLine(curve, className);
}

/** Call `draw` now, and again whenever the width of `element` changes. */
function drawOnResize(element, draw) {
  let width = element.clientWidth;
  draw();
  window.addEventListener("resize", () => {
    if (element.clientWidth !== width) draw();
    width = element.clientWidth;
  });
}

/** The data that Python embedded in the page. */
const data = JSON.parse(document.getElementById("data").textContent);
