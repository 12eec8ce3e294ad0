"use strict";
// Record text is inserted only through append(), which never parses it as HTML.

let content = JSON.parse(document.getElementById("content").textContent);
const isLive = content === null;
let counts; // The `Counts` of `content`.
let clustersById; // Also maps each merged id to its target.
let selection; // What the route selects: see computeSelection().
const findCluster = (id) => clustersById.get(id);
const getClusterTitle = (id) => findCluster(id)?.name || findCluster(id)?.description || "";
const sumValues = (values) => values.reduce((a, b) => a + b, 0);
const findElement = (selector) => document.querySelector(selector);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function formatValue(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "number") {
    return value.toLocaleString(
      "en",
      Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 },
    );
  }
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const formatCount = (count, noun) => `${formatValue(count)} ${noun}${count === 1 ? "" : "s"}`;
const getClusterColor = (id) => findCluster(id)?.color ?? "#8b929c";
const createDot = (color) => createElement("span", { className: "dot", style: `background: ${color}` });
const createBadge = (name) =>
  createElement("span", { className: `badge ${String(name).toLowerCase().replace(/\W/g, "")}` }, name);
const createNote = (text) => createElement("p", { className: "note text" }, text);
const createCard = (title, text, ...body) =>
  createElement("div", { className: "card" }, createElement("h3", {}, title), createNote(text), ...body);

function createClusterLink(id) {
  if (id < 0) return "noise";
  const link = { href: buildUrl({ cluster: id, find: "" }), className: "link", ariaLabel: `Cluster ${id}` };
  return createElement("a", link, createDot(getClusterColor(id)), id);
}

function createTable(headings, rows) {
  const createCell = (tag, value) =>
    createElement(tag, {}, value instanceof Node ? value : formatValue(value));
  const createRow = (tag, values) =>
    createElement(
      "tr",
      {},
      values.map((value) => createCell(tag, value)),
    );
  return createElement(
    "div",
    { className: "scroll" },
    createElement(
      "table",
      {},
      createRow("th", headings),
      rows.map((values) => createRow("td", values)),
    ),
  );
}

function createSparkline(cluster, values) {
  if (!values || values.length < 2) return null;
  const [svg, line] = ["svg", "polyline"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  const maxCount = Math.max(...values) || 1;
  const attributes = {
    class: "sparkline",
    viewBox: `0 0 ${values.length - 1} 20`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Records over time, at most ${maxCount} in an interval`,
  };
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, value);
  line.setAttribute(
    "points",
    values.map((count, index) => `${index},${19 - (18 * count) / maxCount}`).join(" "),
  );
  line.setAttribute("stroke", getClusterColor(cluster.id));
  svg.append(line);
  return svg;
}

/** Replace an element's children, and keep the keyboard focus and the scroll positions within it. */
function replaceContent(selector, ...children) {
  const container = findElement(selector);
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  const getKey = (element) => element.id || element.dataset.key || element.textContent;
  const findSimilar = () =>
    [...container.querySelectorAll(focused.localName)].filter((other) => getKey(other) === getKey(focused));
  const focusedIndex = focused && findSimilar().indexOf(focused);
  const findScrollers = () => [container, ...container.querySelectorAll(".scroll, .tree")];
  const offsets = findScrollers().map((element) => [element.scrollLeft, element.scrollTop]);
  container.replaceChildren(...children.filter(Boolean));
  findScrollers().forEach(
    (element, index) => offsets[index]?.some(Boolean) && element.scrollTo(...offsets[index]),
  );
  if (focused) (findSimilar()[focusedIndex] ?? findSimilar()[0])?.focus({ preventScroll: true });
}

/** Set an input's value, unless the user is typing in it and the route has not changed it. */
function updateInput(selector, value) {
  const input = findElement(selector);
  const isEdited =
    input === document.activeElement && (input.dataset.value === value || input.type === "text");
  if (!isEdited && input.value !== value) input.value = value;
  input.dataset.value = value;
}
