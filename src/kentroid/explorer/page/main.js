// The entry point: sends the user's actions to the server, one request at a time, and renders each response.

import { createHtml, getElement, setText } from "./dom.js";
import { renderDataControls, renderView, showCaption, showError } from "./panels.js";
import { enableCenterDragging, enablePointDrawing, isDrawing, setDrawing } from "./pointer.js";

const BUTTON_IDS_BY_KEY = {
  1: "points-view",
  2: "elbow-view",
  3: "clusters-view",
  ArrowRight: "step",
  PageDown: "step",
  ArrowLeft: "back",
  PageUp: "back",
  p: "play",
  f: "finish",
  r: "reset",
  n: "reseed",
  s: "search",
  d: "draw",
  Escape: "dismiss-error",
};
const CONNECTION_ERROR = "The server is not responding. Run `kentroid explore` again, and open the URL that it prints.";
// Playback starts slowly, while the changes are large, and accelerates.
const INITIAL_DELAY_MS = 900;
const MIN_DELAY_MS = 60;
const DELAY_DECAY = 0.9;

let state = null;
let currentView = "points";
let requestQueue = Promise.resolve();
let pendingRequestCount = 0;
let activePlayback = null; // identifies the running playback loop

function render() {
  if (state) renderView(state, currentView);
}

function updatePendingCount(change) {
  pendingRequestCount += change;
  document.body.ariaBusy = pendingRequestCount > 0;
}

// `createBody` is called when the request is sent, after all earlier requests have completed.
function enqueueRequest(path, createBody) {
  updatePendingCount(1);
  requestQueue = requestQueue.then(async () => {
    try {
      const response = await fetch(path, { method: "POST", body: createBody() }).catch(() => null);
      if (!response) throw new Error(CONNECTION_ERROR);
      if (!response.ok) throw new Error(await response.text());
      if (response.headers.get("Content-Type").startsWith("text/csv")) downloadLabels(await response.blob());
      else updateState(await response.json());
    } catch (error) {
      pausePlayback();
      showError(error.message);
      render();
    }
    updatePendingCount(-1);
  });
  return requestQueue;
}

// `parameters` is an object, or a function that returns one when the request is sent.
function sendAction(action, parameters = {}) {
  if (action !== "step" && action !== "computeElbow") pausePlayback();
  return enqueueRequest("action", () => {
    const values = typeof parameters === "function" ? parameters() : parameters;
    return JSON.stringify({ action, version: state?.version, ...values });
  });
}

function updateState(response) {
  const hasNewPoints = response.version !== state?.version;
  state = { ...state, ...response };
  if (hasNewPoints) renderDataControls(state);
  if (hasNewPoints && currentView === "elbow") sendAction("computeElbow");
  if (state.points.columns) setDrawing(false);
  if (state.error || !state.frame || state.frame.isConverged) pausePlayback();
  showError(state.error);
  render();
}

function downloadLabels(blob) {
  const href = URL.createObjectURL(blob);
  createHtml("a", { href, download: "labels.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function switchView(view) {
  currentView = view;
  pausePlayback();
  setDrawing(view === "points" && state?.source === "blank");
  render();
  if (view === "elbow" && !state?.elbow) sendAction("computeElbow");
}

function pausePlayback() {
  activePlayback = null;
  setText("play", "Play");
}

async function startPlayback() {
  const playback = Symbol("playback");
  activePlayback = playback;
  setText("play", "Pause");
  let delay = INITIAL_DELAY_MS;
  while (activePlayback === playback) {
    await sendAction("step");
    await new Promise((resolve) => setTimeout(resolve, delay));
    delay = Math.max(MIN_DELAY_MS, DELAY_DECAY * delay);
  }
}

async function uploadFile(file) {
  if (!file || !state) return;
  if (file.size > state.maxUploadBytes) {
    const limit = `${state.maxUploadBytes / 1e6} MB`;
    showError(`${file.name} exceeds the upload limit of ${limit}. Open it with \`kentroid explore FILE\`.`);
    return;
  }
  pausePlayback();
  showCaption("Reading", `${file.name}…`);
  await enqueueRequest(`upload?${encodeURIComponent(file.name)}`, () => file);
  if (!state.error) switchView("points");
}

async function selectClickedK(event) {
  const k = Number(event.target.dataset.x);
  if (!k || k > state.maxK) return;
  await sendAction("setK", { k });
  switchView("clusters");
}

function bindButtons() {
  const clickHandlers = {
    "points-view": () => switchView("points"),
    "elbow-view": () => switchView("elbow"),
    "clusters-view": () => switchView("clusters"),
    "show-clusters": () => {
      switchView("clusters");
      getElement("step").focus();
    },
    step: () => {
      pausePlayback();
      sendAction("step");
    },
    back: () => sendAction("back"),
    reset: () => sendAction("reset"),
    finish: () => sendAction("finish"),
    reseed: () => sendAction("reseed"),
    play: () => (activePlayback ? pausePlayback() : startPlayback()),
    search: () => {
      showCaption("Search", "Searching for centers with a lower WCSS…");
      sendAction("search");
    },
    "decrement-k": () => sendAction("setK", () => ({ k: Math.max(state.k - 1, 1) })),
    "increment-k": () => sendAction("setK", () => ({ k: Math.min(state.k + 1, state.maxK) })),
    draw: () => {
      setDrawing(!isDrawing());
      getElement("plot-area").focus();
    },
    open: () => getElement("upload").click(),
    download: () => enqueueRequest("labels", () => ""),
    "dismiss-error": () => showError(null),
    scores: selectClickedK,
    "elbow-chart": selectClickedK,
  };
  for (const [id, handleClick] of Object.entries(clickHandlers)) {
    const element = getElement(id);
    element.onclick = (event) => {
      if (element.ariaDisabled !== "true") handleClick(event);
    };
  }
}

function bindInputs() {
  getElement("k").oninput = ({ target }) => setText("k-value", target.value);
  getElement("k").onchange = ({ target }) => sendAction("setK", { k: target.valueAsNumber });
  getElement("init").onchange = ({ target }) => sendAction("setInit", { init: target.value });
  getElement("source").onchange = async ({ target }) => {
    await sendAction("setSource", { source: target.value });
    if (state.source === "blank") switchView("points");
  };
  getElement("axis-controls").onchange = () => {
    const isScaled = getElement("scaled").checked;
    sendAction("setAxes", { x: getElement("x").value, y: getElement("y").value, isScaled });
  };
  getElement("upload").onchange = ({ target }) => {
    uploadFile(target.files[0]);
    target.value = ""; // Otherwise selecting the same file again would not fire an event.
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    uploadFile(event.dataTransfer.files[0]);
  };
}

// Focused menus and sliders consume the arrow keys. They are blurred after a change by pointer, so that the next arrow
// key steps the run and does not change them.
function bindKeyboard() {
  let isPointerInput = false;
  document.addEventListener("focusin", ({ target }) => {
    if (target.matches("select, input")) pausePlayback();
  });
  document.onpointerdown = () => {
    isPointerInput = true;
  };
  document.onchange = ({ target }) => {
    if (isPointerInput) target.blur();
  };
  document.onkeydown = (event) => {
    isPointerInput = false;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("select") || (event.target.matches("input") && event.key.length > 1)) return;
    const button = getElement(BUTTON_IDS_BY_KEY[event.key] ?? BUTTON_IDS_BY_KEY[event.key.toLowerCase()]);
    if (!button?.offsetParent) return; // The key has no button, or the button is hidden in this view.
    event.preventDefault();
    // Auto-repeat must not enqueue requests faster than they complete.
    if (!(event.repeat && pendingRequestCount)) button.click();
  };
}

bindButtons();
bindInputs();
bindKeyboard();
enableCenterDragging(sendAction, (clusterIndex) => state.frame.clusters[clusterIndex].position);
enablePointDrawing(sendAction);
new ResizeObserver(() => requestAnimationFrame(render)).observe(getElement("plot-container"));
sendAction("refresh");
