// What both pages use. A page's scripts are joined into one module, with this one first.
const data = JSON.parse(document.getElementById("data").textContent);

// An element, from "tag.class.class". Strings among the children become text, never markup.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function button(label, action, selector = "button") {
  const element = el(selector, label);
  element.addEventListener("click", action);
  return element;
}

// These round as the command does.
const DECIMALS = [0, 1, 2].map(digits => new Intl.NumberFormat("en", {
  minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false,
}));

function formatBytes(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  let value = bytes / 1024;
  let unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return `${DECIMALS[value < 10 ? 2 : value < 100 ? 1 : 0].format(value)} ${"KMGTPE"[unit]}iB`;
}

function formatSeconds(seconds) {
  if (seconds < 1e-3) return `${(seconds * 1e6).toFixed(1)} µs`;
  return seconds < 1 ? `${(seconds * 1e3).toFixed(2)} ms` : `${seconds.toFixed(2)} s`;
}

const percent = (part, whole) => `${whole > 0 ? Number((100 * part / whole).toPrecision(2)) : 0}%`;
const countOf = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, amountOf = item => item) => items.reduce((total, item) => total + amountOf(item), 0);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

const section = (id, ...children) => withAttributes(el("section", children), {id});

// One of a page's main figures, with notes under it.
const tile = (id, label, figure, ...notes) =>
  withAttributes(el("div", el("dt", label), el("dd.figure", figure), el("dd", notes)), {id});

const stepBadge = (kind, communicates) => el(communicates ? "span.kind" : "span.kind.local", kind);

// The command drew it, with none of a user's names in it.
const picture = layout => new DOMParser().parseFromString(layout.svg, "image/svg+xml").documentElement;
