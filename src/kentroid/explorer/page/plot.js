// The scatter plot: points, cluster boundaries, centers and their trails.

import { createHtml, getElement, getRemPixels, setClusterColors, setPosition } from "./dom.js";

// These two must match view_model.py.
const MOVED_FLAG = 128; // set in the label code of a point that changed cluster in this step
const MAX_POSITION_CODE = 65535;

const MAX_CIRCLE_COUNT = 4000; // More points are rasterized directly, because canvas arcs are too slow.
const MAX_DISTANCE_LINE_COUNT = 40;
const MAX_FULL_SIZE_CENTER_COUNT = 15;
const OUTLINE_COLOR = "#1b1f24";
const UNCLUSTERED_COLOR = "#505963";

let imageData; // reused until the canvas is resized

function decodeBase64(text) {
  const binaryString = atob(text);
  const bytes = new Uint8Array(binaryString.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binaryString.charCodeAt(index);
  return bytes;
}

// `frame` is null to draw the points without clusters.
export function drawPoints(points, frame) {
  points.decodedPositions ??= new Uint16Array(decodeBase64(points.positions).buffer);
  const positions = points.decodedPositions;
  const pointCount = positions.length / 2;
  const canvas = getElement("points-canvas");
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (!width || !height) return;
  const context = canvas.getContext("2d");
  if (imageData?.width !== width || imageData.height !== height) {
    Object.assign(canvas, { width, height });
    imageData = context.createImageData(width, height);
  }
  const markers = {
    getX: (pointIndex) => (positions[2 * pointIndex] / MAX_POSITION_CODE) * width,
    getY: (pointIndex) => (1 - positions[2 * pointIndex + 1] / MAX_POSITION_CODE) * height,
    labelCodes: frame ? decodeBase64(frame.labelCodes) : new Uint8Array(pointCount),
    colors: frame ? [points.unassignedColor, ...frame.clusters.map(({ color }) => color)] : [UNCLUSTERED_COLOR],
    radius: Math.min(0.6 * getRemPixels() * devicePixelRatio, (0.037 * width) / pointCount ** 0.31),
  };
  getElement("moved-hint").hidden = pointCount > MAX_CIRCLE_COUNT;
  if (pointCount > MAX_CIRCLE_COUNT) {
    rasterizePoints(markers);
    context.putImageData(imageData, 0, 0);
    return;
  }
  context.clearRect(0, 0, width, height);
  if (pointCount <= MAX_DISTANCE_LINE_COUNT) drawDistanceLines(context, markers, frame?.clusters);
  drawCircles(context, markers);
}

// The points that changed cluster are drawn last, with a ring around them.
function drawCircles(context, { getX, getY, labelCodes, colors, radius }) {
  for (const isMovedPass of [false, true]) {
    context.strokeStyle = isMovedPass ? OUTLINE_COLOR : "white";
    context.lineWidth = radius * (isMovedPass ? 0.25 : 0.12);
    labelCodes.forEach((labelCode, pointIndex) => {
      const hasMoved = labelCode >= MOVED_FLAG;
      if (hasMoved !== isMovedPass) return;
      context.fillStyle = colors[labelCode % MOVED_FLAG];
      context.beginPath();
      context.arc(getX(pointIndex), getY(pointIndex), radius, 0, 2 * Math.PI);
      context.fill();
      if (hasMoved) {
        context.beginPath();
        context.arc(getX(pointIndex), getY(pointIndex), 1.45 * radius, 0, 2 * Math.PI);
      }
      context.stroke();
    });
  }
}

// Draws a line from each assigned point to its center. WCSS is the sum of their squared lengths.
function drawDistanceLines(context, { getX, getY, labelCodes, radius }, clusters) {
  context.lineWidth = radius / 5;
  labelCodes.forEach((labelCode, pointIndex) => {
    if (!labelCode) return;
    const { position, color } = clusters[(labelCode % MOVED_FLAG) - 1];
    context.strokeStyle = color;
    context.beginPath();
    context.moveTo(getX(pointIndex), getY(pointIndex));
    context.lineTo(position[0] * imageData.width, (1 - position[1]) * imageData.height);
    context.stroke();
  });
}

// Writes each point to `imageData` as a small disc. Opacity accumulates where points overlap.
function rasterizePoints({ getX, getY, labelCodes, colors, radius }) {
  const { width, height, data } = imageData;
  const rgbColors = colors.map((color) => [1, 3, 5].map((start) => parseInt(color.slice(start, start + 2), 16)));
  const pixelRadius = Math.max(1, Math.round(radius));
  const discOffsets = []; // in bytes, from the disc's center
  for (let row = -pixelRadius; row < pixelRadius; row++) {
    for (let column = -pixelRadius; column < pixelRadius; column++) {
      if (Math.hypot(row + 0.5, column + 0.5) <= pixelRadius) discOffsets.push(4 * (row * width + column));
    }
  }
  const clampPixel = (value, size) => Math.min(Math.max(Math.round(value), pixelRadius), size - pixelRadius);
  data.fill(0);
  for (let pointIndex = 0; pointIndex < labelCodes.length; pointIndex++) {
    const centerOffset = 4 * (clampPixel(getY(pointIndex), height) * width + clampPixel(getX(pointIndex), width));
    const rgb = rgbColors[labelCodes[pointIndex] % MOVED_FLAG];
    for (let discIndex = 0; discIndex < discOffsets.length; discIndex++) {
      const offset = centerOffset + discOffsets[discIndex];
      data[offset] = rgb[0];
      data[offset + 1] = rgb[1];
      data[offset + 2] = rgb[2];
      data[offset + 3] = 130 + 0.49 * data[offset + 3];
    }
  }
}

const formatSvgPath = (polylines) =>
  polylines.map((polyline) => `M${polyline.map(([x, y]) => `${x} ${1 - y}`).join("L")}`).join("");

// The centers are buttons that persist between frames, so that they keep the focus and their moves can be animated.
export function drawCenters(frame) {
  const { clusters = [], boundaries = [], trails = [], phase } = frame ?? {};
  for (const id of ["boundary-outline", "boundaries"]) getElement(id).setAttribute("d", formatSvgPath(boundaries));
  getElement("trails").setAttribute("d", formatSvgPath(trails));
  const container = getElement("centers");
  container.classList.toggle("compact", clusters.length > MAX_FULL_SIZE_CENTER_COUNT);
  container.classList.toggle("animated", phase === "update" || phase === "search");
  while (container.children.length > clusters.length) container.lastChild.remove();
  clusters.forEach((cluster, index) => {
    const button = container.children[index] ?? container.appendChild(createHtml("button", { class: "center" }, index));
    button.ariaLabel = `Center ${index} at ${cluster.centerText.join(", ")}. Arrow keys move it.`;
    setClusterColors(button, cluster);
    // A center that is being dragged may be ahead of the last response.
    setPosition(button, button.pendingPosition ?? cluster.position);
  });
}
