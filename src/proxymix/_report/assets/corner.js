// The report's corner plot. An axis has a `name` and a `range`; a `coordinate` if the mixture
// covers it; and, if there are draws, a `histogram` and `dots` in thousandths of the range.

const CONTOUR_PROBABILITIES = [0.95, 0.5];
const MAX_AXES = 8;
// In pixels. A plot whose panels would be smaller scrolls sideways instead.
const MIN_PANEL_SIZE = 74;
const PANEL_GAP = 8;

function drawMarginalPanel(svg, box, axis, mixture) {
  const [low, high] = axis.range;
  const binWidth = (high - low) / (axis.histogram?.length ?? 1);
  const bars = (axis.histogram ?? []).flatMap((mass, i) =>
    [i, i + 1].map((edge) => [low + edge * binWidth, mass / binWidth]),
  );
  const curve =
    "coordinate" in axis ? computeDensityCurve(getMarginal(mixture, axis.coordinate), axis) : [];
  const maxDensity = Math.max(...[...bars, ...curve].map(([, density]) => density));
  const panel = new Panel(svg, box, axis.range, [0, 1.1 * maxDensity]);
  if (bars.length) panel.addPath(panel.formatArea(bars), "bar translucent target");
  if (curve.length) panel.addLine(curve, "mixture");
  return panel;
}

function drawJointPanel(svg, box, xAxis, yAxis, mixture) {
  const panel = new Panel(svg, box, xAxis.range, yAxis.range);
  if (xAxis.dots) {
    const getValue = ({ range: [low, high], dots }, i) => low + ((high - low) * dots[i]) / 1000;
    const points = xAxis.dots.map((_, i) => [getValue(xAxis, i), getValue(yAxis, i)]);
    panel.addDots(points, box.width > 120 ? "target" : "target small");
  }
  if ("coordinate" in xAxis) {
    const grid = computeDensityGrid(mixture, xAxis, yAxis);
    panel.addContours(grid, CONTOUR_PROBABILITIES, "contour mixture");
  }
  return panel;
}

/** Return the panel size and the margins at which every title fits. */
function layOutCorner(availableWidth, titles, yTicks) {
  const countLines = (texts, size) =>
    Math.max(0, ...texts.map((text) => wrapText(text, size).length));
  const tickWidth = measureLabels(yTicks.slice(1).flat()) + 14;
  for (let size = titles.length > 2 ? 204 : 314; ; size -= 2) {
    const left = tickWidth + LINE_HEIGHT * countLines(titles.slice(1), size);
    const gridSize = titles.length * (size + PANEL_GAP) - PANEL_GAP;
    if (left + gridSize <= availableWidth || size <= MIN_PANEL_SIZE) {
      const height = gridSize + 28 + LINE_HEIGHT * countLines(titles, size);
      return { size, left, width: left + gridSize, height };
    }
  }
}

function drawCorner(container, axes, mixture) {
  const labels = axes.map(computeAxisLabel);
  const yTicks = axes.map((axis, j) => computeTicks(axis.range, 3, labels[j].offset));
  const titles = labels.map((label) => label.title);
  const { size, left, width, height } = layOutCorner(container.clientWidth, titles, yTicks);
  const svg = createSvg(container, width, height);
  svg.style.width = `${width}px`;
  axes.forEach((yAxis, row) => {
    axes.slice(0, row + 1).forEach((xAxis, column) => {
      const [x, y] = [left + column * (size + PANEL_GAP), 2 + row * (size + PANEL_GAP)];
      const box = { x, y, width: size, height: size };
      const panel =
        row === column
          ? drawMarginalPanel(svg, box, yAxis, mixture)
          : drawJointPanel(svg, box, xAxis, yAxis, mixture);
      if (row === axes.length - 1) {
        panel.addXAxis(computeXTicks(xAxis.range, size, labels[column].offset));
        panel.addXTitle(titles[column]);
      }
      if (column === 0 && row > 0) {
        panel.addYAxis(yTicks[row]);
        panel.addYTitle(titles[row]);
      }
    });
  });
}

/** Set up the corner plot, with a checkbox for each axis of the selected view. */
function initCorner(section, views, mixture) {
  const [container, choices] = [section.querySelector(".plot"), section.querySelector(".choices")];
  const getAxes = () => views[section.querySelector("[name=view]:checked")?.value ?? "mixture"];
  const draw = () => {
    const checkboxes = [...choices.querySelectorAll("input")];
    const selected = getAxes().filter((_, j) => checkboxes[j].checked);
    for (const checkbox of checkboxes)
      checkbox.disabled = selected.length === (checkbox.checked ? 1 : MAX_AXES);
    drawCorner(container, selected, mixture);
  };
  const createCheckboxes = () => {
    const nChecked = container.clientWidth > 600 ? 5 : 3;
    choices.replaceChildren();
    getAxes().forEach((axis, j) => {
      const label = addHtml(choices, "label");
      addHtml(label, "input", { type: "checkbox", checked: j < nChecked });
      label.append(axis.name);
    });
  };
  section.addEventListener("input", ({ target }) => {
    if (target.name === "view") createCheckboxes();
    draw();
  });
  createCheckboxes();
  drawOnResize(section, draw);
}
