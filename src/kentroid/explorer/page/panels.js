// Renders the state: the caption, controls and tables here, and the graphics through charts.js and plot.js.

import { drawAxes, drawElbow, drawWcssHistory } from "./charts.js";
import { createHtml, getElement, setClusterColors, setText } from "./dom.js";
import { drawCenters, drawPoints } from "./plot.js";

const PHASE_LABELS = { start: "Initialize", assign: "Assign", update: "Update", drag: "Moved", search: "Search" };
const VIEW_RENDERERS = { points: renderPointsView, elbow: renderElbowView, clusters: renderClustersView };

let renderedElbowJson; // The score table is rebuilt only when it changes, so that its buttons keep the focus.

// The `disabled` attribute is not used, because it would remove the keyboard focus from the button.
const setEnabled = (id, isEnabled) => getElement(id).setAttribute("aria-disabled", !isEnabled);

const createRow = (attributes, cells) =>
  createHtml("tr", attributes, ...cells.map((cell) => createHtml("td", {}, cell)));

export function showCaption(label, text, isConverged = false) {
  setText("phase", label);
  setText("caption-text", text);
  getElement("phase").classList.toggle("converged", isConverged);
}

export function showError(message) {
  getElement("error-banner").hidden = !message;
  setText("error-message", message ?? "");
}

// Renders the controls that change only with the points.
export function renderDataControls({ points, sources }) {
  const groups = [...Map.groupBy(sources, ({ category }) => category)].map(([label, entries]) =>
    createHtml("optgroup", { label }, ...entries.map(({ name, title }) => new Option(title, name))),
  );
  getElement("source").replaceChildren(...groups);
  ["x", "y"].forEach((axis, axisIndex) => {
    const menu = getElement(axis);
    menu.replaceChildren();
    for (const name of points.columns ?? []) menu.add(new Option(name.slice(0, 80), name));
    for (const label of [getElement(`${axis}-name`), getElement(`${axis}-header`)]) {
      label.textContent = points.axisNames[axisIndex];
      label.title = points.axisNames[axisIndex];
    }
  });
  getElement("axis-controls").hidden = !points.columns;
  getElement("draw-controls").hidden = Boolean(points.columns);
  getElement("scaled-label").hidden = !points.isScaled;
  getElement("notes").replaceChildren(...points.notes.map((note) => createHtml("li", {}, note)));
}

export function renderView(state, view) {
  document.body.dataset.view = view;
  for (const name of Object.keys(VIEW_RENDERERS)) getElement(`${name}-view`).ariaPressed = name === view;
  getElement("source").value = state.source;
  VIEW_RENDERERS[view](state);
}

function renderPointsView({ points, description }) {
  showCaption(points.countText, points.columns ? `${points.name}: how many groups do you see?` : description);
  getElement("x").value = points.axisNames[0];
  getElement("y").value = points.axisNames[1];
  getElement("scaled").checked = points.isScaled;
  drawAxes(points);
  drawPoints(points, null);
}

function renderElbowView({ elbow, frame, maxK, error }) {
  const placeholder = frame && !error ? "Clustering the points for each k…" : "There is no curve to show.";
  showCaption("Which k?", elbow?.caption ?? placeholder);
  setText("reason", elbow?.reason ?? "");
  const elbowJson = JSON.stringify(elbow);
  if (elbowJson !== renderedElbowJson) {
    renderedElbowJson = elbowJson;
    const rows = (elbow?.scores ?? []).map(({ k, cells }) => {
      const button = createHtml("button", { "data-x": k, "aria-label": `Show k = ${k}`, "aria-disabled": k > maxK }, k);
      return createRow({ class: k === elbow.k ? "recommended" : "" }, [button, ...cells]);
    });
    getElement("scores").replaceChildren(...rows);
  }
  drawElbow(elbow);
}

function renderClustersView(state) {
  const { points, frame, description } = state;
  if (frame) {
    const label = frame.isConverged && frame.phase === "assign" ? "Converged" : PHASE_LABELS[frame.phase];
    showCaption(label, frame.caption, frame.isConverged);
  } else {
    showCaption("No points", "Draw points, or select other columns, in the Points view.");
  }
  renderRunControls(state);
  setText("wcss", frame?.wcssText ?? "-");
  setText("description", description);
  const legendRows = (frame?.clusters ?? []).map((cluster, clusterIndex) => {
    const swatch = createHtml("span", { class: "swatch" }, clusterIndex);
    setClusterColors(swatch, cluster);
    return createRow({}, [swatch, ...cluster.centerText, cluster.sizeText]);
  });
  getElement("legend").replaceChildren(...legendRows);
  drawCenters(frame);
  drawAxes(points);
  drawWcssHistory(frame?.wcssHistory ?? []);
  drawPoints(points, frame);
}

function renderRunControls({ frame, k, maxK, init, hasPresetInit }) {
  Object.assign(getElement("k"), { max: maxK, value: k });
  setText("k-value", k);
  Object.assign(getElement("preset-init"), { hidden: !hasPresetInit, disabled: !hasPresetInit });
  getElement("init").value = init;
  for (const id of ["step", "play", "finish"]) setEnabled(id, frame && !frame.isConverged);
  for (const id of ["back", "reset"]) setEnabled(id, frame?.index > 0);
  for (const id of ["search", "reseed"]) setEnabled(id, frame);
  setEnabled("download", frame?.wcssText);
  setEnabled("decrement-k", k > 1);
  setEnabled("increment-k", k < maxK);
}
