// The report: its corner plot, its what-if panels and its diagnostic plots.

function drawTrace(container) {
  const rows = data.trace.map(([count, logZ, se]) => [count, logZ, logZ - 2 * se, logZ + 2 * se]);
  const [nEvals, finalLogZ] = rows.at(-1);
  const lateRows = rows.slice(Math.floor(rows.length / 3)); // early batches can be far off
  const values = [finalLogZ - 0.001, finalLogZ + 0.001, ...lateRows.flatMap((row) => row.slice(1))];
  const [x, y] = [[0, 1.06 * nEvals], computePaddedRange(values, 0.3)];
  const titles = { xTitle: "evaluations", yTitle: "log Z" };
  const panel = createChart(container, { x, y, ...titles, showGrid: true });

  const margin = 50 * (y[1] - y[0]); // browsers drop shapes that extend too far off the screen
  const getColumn = (i) => rows.map((row) => [row[0], clamp(row[i], y[0] - margin, y[1] + margin)]);
  panel.addPath(panel.formatLine([...getColumn(2), ...getColumn(3).reverse()]), "band target");
  panel.addPath(`M0 ${panel.toPixelY(finalLogZ)}H${panel.box.width}`, "line guide");
  panel.addSeries([...getColumn(1).slice(0, -1), rows.at(-1)], "target");
}

function drawSizes(container) {
  const maxSize = Math.max(...data.sizes.map(([size]) => size));
  const panel = createChart(container, {
    x: [0.5 - maxSize / 30, 0.5 + maxSize * 1.03],
    y: computePaddedRange(data.sizes.map(([, score]) => score)),
    xTicks: computeTicks([1, Math.max(maxSize, 5)], 5),
    xTitle: "components",
    yTitle: container.dataset.score,
    showGrid: true,
  });
  panel.addSeries(data.sizes, "mixture");
  const selected = data.sizes.find(([size]) => size === data.n_components);
  if (selected) panel.addCircle(selected, 8, "ring mixture");
}

const DIAGNOSTIC_PLOTS = {
  trace: drawTrace,
  sizes: drawSizes,
  weights: (container) => drawCumulativeWeights(container, { target: data.cumulative_weights }),
};

initCorner(document.getElementById("corner"), data.views, data.mixture);
initConditioning(
  document.getElementById("conditioning"),
  data.views.mixture,
  data.latent ?? data.mixture,
  data.maps,
);
for (const container of document.querySelectorAll("[data-part]")) {
  drawOnResize(container, () => DIAGNOSTIC_PLOTS[container.dataset.part](container));
}
