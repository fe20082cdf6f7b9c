"use strict";
// Elements, numbers and plots. Text enters the document only as text nodes and attribute values.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(child => child !== false && child != null));
  return node;
}

// el("td.number", {title}, ...children) makes an element. The attributes may be left out.
function el(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) attributes.class = classes.join(" ");
  return fill(document.createElement(tag), attributes, rest);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// patch gives parent these children, changing as little as it can, so that focus, selected text and
// tooltips outlive an update. An element with a data-key is never reused for another key.
function patch(parent, children) {
  const keyOf = node => node?.dataset?.key;
  const wanted = new Set(children.map(keyOf)), byKey = new Map();
  for (const node of [...parent.children].filter(keyOf)) {
    if (wanted.has(keyOf(node))) byKey.set(keyOf(node), node);
    else node.remove();
  }
  children.forEach((want, i) => {
    const own = keyOf(want) && (byKey.get(keyOf(want)) ?? want);
    if (own && own !== parent.childNodes[i]) parent.insertBefore(own, parent.childNodes[i] ?? null);
    const have = parent.childNodes[i];
    if (!have) {
      parent.append(want);
    } else if (have.nodeName !== want.nodeName) {
      have.replaceWith(want);
    } else if (have.nodeType === Node.TEXT_NODE) {
      if (have.data !== want.data) have.data = want.data;
    } else if (!have.isEqualNode(want)) {
      for (const name of have.getAttributeNames()) if (!want.hasAttribute(name)) have.removeAttribute(name);
      for (const {name, value} of want.attributes) if (have.getAttribute(name) !== value) have.setAttribute(name, value);
      patch(have, [...want.childNodes]);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const exact = new Intl.NumberFormat("en", {maximumFractionDigits: 0}).format;
const compact = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 3}).format;
const brief = n => n >= 1e5 ? compact(n) : n > 0 && n < 0.95 ? Math.max(n, 0.1).toFixed(1) : exact(n);
const plural = (n, noun) => `${exact(n)} ${noun}${n === 1 ? "" : "s"}`;
const lasting = ms =>
  ms < 90e3 ? `${Math.round(ms / 1e3)} s` :
  ms < 90 * 60e3 ? `${Math.round(ms / 60e3)} min` :
  ms < 48 * 3600e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} days`;
const ago = ms => `${lasting(ms)} ago`;

// named isolates a name, so that right-to-left text in it cannot reorder what is around it.
const named = name => el("bdi", {title: name}, name);

// levels and rates turn samples into the [time, value] points of a plot.
const levels = (samples, value) => samples.map(s => [s.time, value(s)]);
const rates = (samples, count) => samples.slice(1).map((s, i) => [s.time, rate([samples[i], s], count)]);

// rate is how fast a count rose over the last few samples, per second.
function rate(samples, count) {
  const first = samples.at(-6) ?? samples[0], last = samples.at(-1);
  return last.time > first.time ? Math.max(0, count(last) - count(first)) * 1e3 / (last.time - first.time) : 0;
}

// plot draws the points of the span that ends at end. The top is ceiling or the highest point.
function plot(points, {tone, end, span, ceiling = 1, cursor}) {
  const top = Math.max(ceiling, ...points.map(([, value]) => value));
  const x = time => Math.min(100, Math.max(0, 100 - (end - time) * 100 / span)).toFixed(2);
  const curve = points.map(([time, value]) => `${x(time)},${(100 - value * 96 / top).toFixed(1)}`).join(" ");
  return svg("svg", {class: `plot ${tone}`, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true},
    svg("path", {class: "floor", d: "M0,100H100"}),
    points.length > 1 && [
      svg("polygon", {class: "area", points: `${x(points[0][0])},100 ${curve} ${x(points.at(-1)[0])},100`}),
      svg("polyline", {class: "curve", points: curve}),
    ],
    cursor != null && svg("path", {class: "cursor", d: `M${x(cursor)},0V100`}));
}

// share is a part of a whole as a percentage, large enough to see unless it is nothing.
const share = (part, whole) => part ? Math.max(4, part * 100 / whole) : 0;

function bar(part, whole, tone) {
  return svg("svg", {class: `bar ${tone}`, "aria-hidden": true}, svg("rect", {width: `${share(part, whole)}%`, height: "100%"}));
}

function column(part, whole, tone, title) {
  const height = Math.max(10, share(part, whole));
  return svg("svg", {class: `cell ${tone}`}, svg("title", {}, title),
    svg("rect", {width: "100%", y: `${100 - height}%`, height: `${height}%`}));
}

