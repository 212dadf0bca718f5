// The plot's axes, and the two line charts: WCSS by step and WCSS by k.

import { createSvg, getElement, getRemPixels } from "./dom.js";

const MAX_MARKER_COUNT = 60; // A longer curve has a marker only at its last point.

const numberFormats = new Map(); // Constructing an Intl.NumberFormat is slow.

function getNumberFormat(maxMagnitude, step) {
  const useGrouping = maxMagnitude >= 1e4;
  let notation = "standard";
  if (maxMagnitude >= 1e15 || maxMagnitude < 1e-3) notation = "scientific";
  else if (useGrouping && step >= 1e3) notation = "compact";
  const key = `${notation} ${useGrouping}`;
  if (!numberFormats.has(key)) {
    numberFormats.set(key, new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 14, useGrouping }));
  }
  return numberFormats.get(key);
}

// Returns about `targetCount` ticks at multiples of 1, 2 or 5 times a power of ten.
function computeTicks([min, max], targetCount, minStep = 0) {
  const targetStep = (max - min) / Math.max(targetCount, 2);
  const power = 10 ** Math.floor(Math.log10(targetStep));
  const step = Math.max(minStep, power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * targetStep));
  const format = getNumberFormat(Math.max(Math.abs(min), Math.abs(max)), step);
  const firstMultiple = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step) - firstMultiple + 1 }, (_, index) => {
    const value = (firstMultiple + index) * step;
    return { value, label: value ? format.format(value) : "0" };
  });
}

const getMaxLabelLength = (ticks) => Math.max(...ticks.map(({ label }) => label.length));

// Returns the grid lines and tick labels of a rectangle, and the scales that map values to pixels in it.
function createGrid({ left, top, right, bottom }, xRange, yRange, { isIntegerX = false, hasYTicks = true } = {}) {
  const rem = getRemPixels();
  const scaleX = (value) => left + ((value - xRange[0]) / (xRange[1] - xRange[0])) * (right - left);
  const scaleY = (value) => bottom - ((value - yRange[0]) / (yRange[1] - yRange[0])) * (bottom - top);
  const xTickSpacing = isIntegerX ? 3 * rem : (3 + 0.7 * getMaxLabelLength(computeTicks(xRange, 5))) * rem;
  const xTicks = computeTicks(xRange, (right - left) / xTickSpacing, isIntegerX ? 1 : 0);
  const yTicks = hasYTicks ? computeTicks(yRange, Math.max(3, (bottom - top) / (4.5 * rem))) : [];
  const elements = [];
  for (const { value, label } of xTicks) {
    const x = scaleX(value);
    elements.push(
      createSvg("line", { class: "grid", x1: x, x2: x, y1: top, y2: bottom }),
      createSvg("text", { x, y: bottom + 1.15 * rem, "text-anchor": "middle" }, label),
    );
  }
  for (const { value, label } of yTicks) {
    const y = scaleY(value);
    elements.push(
      createSvg("line", { class: "grid", x1: left, x2: right, y1: y, y2: y }),
      createSvg("text", { x: left - 0.4 * rem, y: y + 0.3 * rem, "text-anchor": "end" }, label),
    );
  }
  return { scaleX, scaleY, elements };
}

export function drawAxes({ ranges: [xRange, yRange] }) {
  // The margin for the longest label is set first, because it moves the plot area.
  const labelLength = getMaxLabelLength(computeTicks(yRange, 10));
  getElement("plot").style.setProperty("--left-margin", `${2 + 0.55 * labelLength}rem`);
  const { offsetLeft: left, offsetTop: top, offsetWidth, offsetHeight } = getElement("plot-area");
  const area = { left, top, right: left + offsetWidth, bottom: top + offsetHeight };
  getElement("axes").replaceChildren(...createGrid(area, xRange, yRange).elements);
}

// Draws [x, WCSS] pairs on a y axis from zero. `margins` (top, right, bottom, left) and `markerRadius` are in rem.
function drawCurve(chart, pairs, { xRange, margins, markerRadius }) {
  const rem = getRemPixels();
  const { width, height } = chart.getBoundingClientRect();
  const [top, right, bottom, left] = margins.map((margin) => margin * rem);
  const area = { left, top, right: width - right, bottom: height - bottom };
  const maxWcss = Math.max(0, ...pairs.map(([, wcss]) => wcss)) || 1;
  const gridOptions = { isIntegerX: true, hasYTicks: pairs.length > 0 };
  const { scaleX, scaleY, elements } = createGrid(area, xRange, [0, 1.05 * maxWcss], gridOptions);
  const markers = (pairs.length <= MAX_MARKER_COUNT ? pairs : pairs.slice(-1)).map(([x, wcss]) =>
    createSvg("circle", { class: "marker", cx: scaleX(x), cy: scaleY(wcss), r: markerRadius * rem, "data-x": x }),
  );
  const points = pairs.map(([x, wcss]) => `${scaleX(x)},${scaleY(wcss)}`).join(" ");
  chart.replaceChildren(...elements, createSvg("polyline", { class: "curve", points }), ...markers);
  return { scaleX, scaleY, area, height };
}

export function drawWcssHistory(wcssHistory) {
  const chart = getElement("wcss-chart");
  const pairs = [...wcssHistory.entries()].filter(([, wcss]) => wcss !== null);
  const xRange = [0, Math.max(8, wcssHistory.length - 1)];
  const { height } = drawCurve(chart, pairs, { xRange, margins: [0.6, 0.8, 1.4, 3.2], markerRadius: 0.2 });
  chart.append(createSvg("text", { x: 0, y: height - 0.25 * getRemPixels() }, "step"));
}

export function drawElbow(elbow) {
  const chart = getElement("elbow-chart");
  if (!elbow) {
    chart.replaceChildren();
    return;
  }
  const rem = getRemPixels();
  const pairs = elbow.scores.map(({ k, wcss }) => [k, wcss]);
  const curveOptions = { xRange: [0.6, elbow.scores.at(-1).k + 0.4], margins: [2, 1, 3, 4.8], markerRadius: 0.33 };
  const { scaleX, scaleY, area, height } = drawCurve(chart, pairs, curveOptions);
  const cx = scaleX(elbow.k);
  const cy = scaleY(elbow.scores.find(({ k }) => k === elbow.k).wcss);
  const isNearRightEdge = cx > area.right - 12 * rem;
  const annotationAttributes = {
    class: "annotation",
    x: cx + (isNearRightEdge ? -0.8 : 0.8) * rem,
    y: cy - 0.9 * rem,
    "text-anchor": isNearRightEdge ? "end" : "start",
  };
  const createAxisLabel = (text, attributes) =>
    createSvg("text", { class: "axis-label", "text-anchor": "middle", ...attributes }, text);
  chart.append(
    createSvg("circle", { class: "highlight", cx, cy, r: 0.75 * rem }),
    createSvg("text", annotationAttributes, `k = ${elbow.k}, recommended`),
    createAxisLabel("Number of clusters, k", { x: (area.left + area.right) / 2, y: height - 0.4 * rem }),
    createAxisLabel("WCSS", { transform: `translate(${rem}, ${(area.top + area.bottom) / 2}) rotate(-90)` }),
  );
}
