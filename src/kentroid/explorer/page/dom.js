// DOM helpers. Strings are always inserted as text nodes, never parsed as markup.

export const getElement = (id) => document.getElementById(id);
export const getRemPixels = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

function createElement(namespace, tag, attributes = {}, ...children) {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createHtml = (...parameters) => createElement("http://www.w3.org/1999/xhtml", ...parameters);
export const createSvg = (...parameters) => createElement("http://www.w3.org/2000/svg", ...parameters);

// A position is a pair of fractions of the plot area's width and height, from its bottom left corner.
export function setPosition(element, [x, y]) {
  element.style.left = `${100 * x}%`;
  element.style.top = `${100 * (1 - y)}%`;
}

export function setClusterColors(element, cluster) {
  element.style.background = cluster.color;
  element.style.color = cluster.textColor;
}

// Unchanged text is not set again, because a screen reader would repeat it.
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== String(text)) element.textContent = text;
}
