// Input on the plot area: dragging centers and drawing points, with a pointer or the keyboard.

import { getElement, setPosition, setText } from "./dom.js";

const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
const ASPECT_RATIO = 1.5;
const MIN_STROKE_DISTANCE = 0.012; // between the recorded positions of a stroke

const plotArea = getElement("plot-area");

const clampPosition = (position) => position.map((fraction) => Math.min(Math.max(fraction, 0), 1));

function getPointerPosition(event) {
  const { left, bottom, width, height } = plotArea.getBoundingClientRect();
  return clampPosition([(event.clientX - left) / width, (bottom - event.clientY) / height]);
}

// Returns the position moved by an arrow key, or null for any other key.
function applyArrowKey([x, y], event) {
  if (!(event.key in ARROW_DIRECTIONS)) return null;
  event.preventDefault();
  const [deltaX, deltaY] = ARROW_DIRECTIONS[event.key].map((sign) => sign * (event.shiftKey ? 0.1 : 0.02));
  return clampPosition([x + deltaX / ASPECT_RATIO, y + deltaY]);
}

function trackPointer(element, event, onMove) {
  element.setPointerCapture(event.pointerId);
  element.onpointermove = onMove;
  element.onlostpointercapture = () => {
    element.onpointermove = null;
  };
}

// Pointer events are more frequent than responses, so moves are coalesced: each request sends the latest position.
export function enableCenterDragging(sendAction, getCenterPosition) {
  const container = getElement("centers");
  const getClusterIndex = (button) => Number(button.textContent);

  async function moveCenter(button, position) {
    const isSending = Boolean(button.pendingPosition);
    container.classList.remove("animated");
    button.pendingPosition = position;
    setPosition(button, position);
    if (isSending) return;
    let sentPosition;
    while (sentPosition !== button.pendingPosition) {
      await sendAction("drag", () => {
        sentPosition = button.pendingPosition;
        return { cluster: getClusterIndex(button), position: sentPosition };
      });
    }
    button.pendingPosition = null;
  }

  container.onpointerdown = (event) => {
    if (event.button) return;
    // The center does not take the focus, so that the arrow keys still step after a drag.
    event.preventDefault();
    document.activeElement.blur();
    trackPointer(event.target, event, (moveEvent) => moveCenter(event.target, getPointerPosition(moveEvent)));
  };
  container.onkeydown = (event) => {
    const button = event.target;
    const position = applyArrowKey(button.pendingPosition ?? getCenterPosition(getClusterIndex(button)), event);
    if (position) moveCenter(button, position);
  };
}

export const isDrawing = () => plotArea.classList.contains("drawing");

export function setDrawing(isEnabled) {
  plotArea.classList.toggle("drawing", isEnabled);
  setText("draw", isEnabled ? "Stop drawing" : "Draw points");
  if (isEnabled) plotArea.tabIndex = 0;
  else plotArea.removeAttribute("tabindex");
}

export function enablePointDrawing(sendAction) {
  const cursor = getElement("draw-cursor");
  const unsentPositions = [];
  let cursorPosition = [0.5, 0.5];
  setPosition(cursor, cursorPosition);

  plotArea.onpointerdown = (event) => {
    if (!isDrawing() || event.button) return;
    let lastPosition = getPointerPosition(event);
    sendAction("draw", { positions: [lastPosition] });
    trackPointer(plotArea, event, (moveEvent) => {
      const position = getPointerPosition(moveEvent);
      if (Math.hypot(position[0] - lastPosition[0], position[1] - lastPosition[1]) < MIN_STROKE_DISTANCE) return;
      lastPosition = position;
      unsentPositions.push(position);
      // One queued request sends all the positions that accumulate before it starts.
      if (unsentPositions.length === 1) {
        sendAction("draw", () => ({ positions: unsentPositions.splice(0), spray: true }));
      }
    });
  };
  plotArea.onkeydown = (event) => {
    if (!isDrawing()) return;
    cursorPosition = applyArrowKey(cursorPosition, event) ?? cursorPosition;
    setPosition(cursor, cursorPosition);
    if (event.key === "Enter") sendAction("draw", { positions: [cursorPosition], spray: event.shiftKey });
  };
}
