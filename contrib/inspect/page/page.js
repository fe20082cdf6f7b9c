// The state of the page, how it is fetched and how it is shown.

const $ = id => document.getElementById(id);
const foldedRows = 8, trailSpan = 60e3;

const views = {};           // the latest of "bus" and "streams"; null if the server has no such thing
const errors = {};          // why the latest fetch of each failed
const trails = new Map();   // the last minute of each row, by its key
const unfolded = new Set(); // the keys of tables and groups that show all they have
let paused = false;
let pointer = null;         // how far along the charts it is, from 0 to 1

const keys = {
  subscriptions: row => `subscription ${row.id}`,
  topics: row => `topic ${row.id}`,
  groups: row => `group ${JSON.stringify([row.stream, row.name])}`,
  streams: row => `stream ${row.name}`,
};

// remember adds each row of a view to its trail, and forgets the rows that have not been seen for a while.
function remember(view) {
  for (const [table, keyOf] of Object.entries(keys)) {
    for (const row of view[table]?.rows ?? []) {
      row.key = keyOf(row);
      row.trail = (trails.get(row.key) ?? []).filter(s => s.time > view.time - trailSpan && s.time < view.time - 500);
      row.trail.push({...row, time: view.time, trail: null, partitions: null});
      trails.set(row.key, row.trail);
    }
  }
  for (const [key, trail] of trails) if (trail.at(-1).time < view.time - trailSpan) trails.delete(key);
}

// follow keeps one view up to date. It returns a function that starts over at once.
function follow(data) {
  let timer, request;
  async function refresh() {
    clearTimeout(timer);
    request?.abort();
    const {signal} = request = new AbortController();
    try {
      // Whatever let the page in, such as a token in its query, lets the data in too.
      const url = new URL(location.origin + location.pathname + location.search);
      url.searchParams.set("data", data);
      url.searchParams.set("q", $("search").value);
      const response = await fetch(url, {signal: AbortSignal.any([signal, AbortSignal.timeout(30e3)])});
      if (!response.ok) throw new Error(`the server answered ${response.status}`);
      views[data] = response.status === 204 ? null : await response.json();
      if (views[data]) {
        views[data].age = Date.parse(response.headers.get("Date")) - views[data].time; // by the server's clock alone
        remember(views[data]);
      }
      errors[data] = null;
    } catch (error) {
      if (signal.aborted) return;
      errors[data] = error.message;
    }
    render();
    if (views[data] !== null) timer = setTimeout(tick, 1000);
  }
  function tick() {
    if (paused || document.hidden) timer = setTimeout(tick, 250);
    else refresh();
  }
  refresh();
  return refresh;
}

// Troubles, from the worst.
const tones = {dropping: "bad", blocked: "bad", "backed up": "warn", failing: "warn", unattended: "warn", lagging: "warn", healthy: "quiet"};
const severity = row => Object.keys(tones).indexOf(row.trouble);
const badge = row => el(`span.badge.${tones[row.trouble]}`, row.trouble);
const toneOf = row => row.trouble === "healthy" ? "calm" : tones[row.trouble];
const lostBy = row => row.dropped + row.expired;

function pace(row, count) {
  const perSecond = rate(row.trail, count);
  return perSecond ? `${brief(perSecond)} events a second` : "events";
}

function explainSubscription(s) {
  const queue = `${exact(s.depth)} of ${exact(s.capacity)}`;
  return [named(s.name), " on ", named(s.source), {
    dropping: ` is losing ${pace(s, lostBy)}. Its queue holds ${queue}.`,
    "backed up": ` is ${s.waiting ? `holding up ${plural(s.waiting, "publisher")}` : "falling behind"}. Its queue holds ${queue}.`,
    failing: ` is failing ${pace(s, r => r.failed)}, ${exact(s.failed)} so far.`,
    lagging: ` has kept events waiting for over ten seconds. Its queue holds ${queue}.`,
  }[s.trouble]];
}

function explainGroup(g) {
  const behind = `${plural(g.lag, "event")} behind`;
  return ["Group ", named(g.name), " of ", named(g.stream), {
    dropping: ` is losing events to retention, ${exact(g.lost)} so far. It is ${behind}.`,
    blocked: ` has no room for more dead letters. It is ${behind} until some are redriven or discarded.`,
    "backed up": ` is ${behind}, which nearly fills a partition.`,
    failing: ` is failing events. It is ${behind}, with ${plural(g.deadLetters, "dead letter")}.`,
    unattended: ` is ${behind}, with ${g.members ? "partitions that nobody owns" : "no members"}.`,
    lagging: ` has kept events waiting for over ten seconds. It is ${behind}.`,
  }[g.trouble]];
}

function renderVerdict() {
  const {bus, streams} = views;
  const error = errors.bus ?? errors.streams, loading = bus === undefined || streams === undefined;
  const counts = [[bus?.troubled, "subscription"], [streams?.troubled, "group"]].filter(([n]) => n);
  const troubled = counts.reduce((sum, [n]) => sum + n, 0);
  const worst = [
    ...(bus?.subscriptions.rows ?? []).map(row => [row, explainSubscription]),
    ...(streams?.groups.rows ?? []).map(row => [row, explainGroup]),
  ].filter(([row]) => row.trouble !== "healthy").sort(([a], [b]) => severity(a) - severity(b)).slice(0, 4);

  const [tone, headline] =
    error ? ["bad", `Not connected: ${error}. Trying again…`] :
    troubled ? [tones[worst[0]?.[0].trouble] ?? "warn",
      `${counts.map(([n, noun]) => plural(n, noun)).join(" and ")} ${troubled === 1 ? "needs" : "need"} attention`] :
    streams?.problem ? ["warn", "Some streams could not be read"] :
    loading ? ["quiet", "Loading…"] :
    bus || streams ? ["good", "Nothing needs attention"] :
    ["quiet", "This inspector was given neither a bus nor an engine"];
  $("headline").className = tone;
  patch($("headline"), [new Text(headline)]);
  patch($("troubles"), error ? [] : [
    ...worst.map(([row, explain]) => el("li", badge(row), el("span", explain(row)))),
    ...streams?.problem ? [el("li", el("span.badge.warn", "engine"), el("span", streams.problem))] : [],
  ]);
  document.title = troubled ? `(${compact(troubled)}) eventbus` : "eventbus";
  document.body.classList.toggle("offline", !!error);
  $("pause").className = paused ? "quiet" : error ? "bad" : "good";
  patch($("pause"), [new Text(paused ? "Paused" : error ? "Offline" : "Live")]);
}

function renderCharts() {
  const totals = views.bus?.history, lag = views.streams?.history;
  const charts = [
    totals && ["Published", "a second", "calm", rates(totals, p => p.published)],
    totals && ["Queued", "events", "calm", levels(totals, p => p.depth)],
    totals && ["Dropped or expired", "a second", "bad", rates(totals, p => p.dropped)],
    totals && ["Failed", "a second", "warn", rates(totals, p => p.failed)],
    lag && ["Group lag", "events", "calm", levels(lag, p => p.lag)],
  ].filter(Boolean);
  const times = charts.flatMap(([, , , points]) => points.map(([time]) => time));
  const end = Math.max(0, ...times), span = Math.min(300e3, Math.max(60e3, end - Math.min(...times)));
  const cursor = pointer === null ? null : end - (1 - pointer) * span;

  $("charts").hidden = !charts.length;
  patch($("charts"), charts.map(([title, unit, tone, all]) => {
    const points = all.filter(([time]) => time >= end - span);
    const peak = Math.max(0, ...points.map(([, value]) => value));
    const reading = points.findLast(([time]) => time <= (cursor ?? end));
    return el("figure.card",
      el("figcaption", title),
      el("p.reading", reading ? brief(reading[1]) : "–", el("small", cursor === null ? unit : ago(end - cursor))),
      plot(points, {tone: peak ? tone : "quiet", end, span, cursor}),
      el("p.axis.note", el("span", ago(Math.round(span / 10e3) * 10e3)), el("span", `peak ${brief(peak)}`)));
  }));
}

// A column is its heading, its class, and a function from a row to the content of its cell.
const amount = n => el(n ? "div" : "div.zero", {title: exact(n)}, brief(n));
const number = (heading, value) => [heading, "number", row => amount(value(row))];
const counter = (heading, count, tone, applies = () => true) => [heading, "number", row => {
  if (!applies(row)) return el("div.zero", {title: "A sync subscription counts only its failures"}, "–");
  const perSecond = rate(row.trail, count);
  return [amount(count(row)), perSecond > 0 && el(`div.note.toned.${tone}`, `+${brief(perSecond)}/s`)];
}];
const title = (heading, name, note) => [heading, "", row => [el("div.name", named(name(row))), el("div.note", note(row))]];
const trend = (value, ceiling) => ["Last minute", "trend", row => ceiling(row) > 0 &&
  plot(levels(row.trail, value), {tone: toneOf(row), end: row.trail.at(-1).time, span: trailSpan, ceiling: ceiling(row)})];
const state = ["State", "state", badge];
const queued = s => s.mode !== "sync";
const queueFacts = s => [
  s.waiting && `${plural(s.waiting, "publisher")} waiting`, s.superseded && `${brief(s.superseded)} superseded`,
].filter(Boolean).join(" · ");
const toggle = (spec, key, ...content) =>
  el(spec, {type: "button", "data-unfold": key, "aria-expanded": unfolded.has(key)}, ...content);

const partitionTone = p => p.blocked ? "bad" : p.failures || (p.lag && !p.owner) ? "warn" : p.owner ? "calm" : "quiet";
const partitionFacts = p => [
  `lag ${exact(p.lag)}`, `offset ${exact(p.offset)}`, p.failures && plural(p.failures, "failed attempt"), p.blocked && "blocked",
].filter(Boolean).join(" · ");

function partitionCells(g) {
  const longest = Math.max(16, ...g.partitions.rows.map(p => p.lag));
  return toggle("button.cells", g.key, g.partitions.rows.map(p =>
    column(p.lag, longest, partitionTone(p), `Partition ${p.partition} · ${p.owner || "no owner"} · ${partitionFacts(p)}`)));
}

function partitionList({partitions: {rows, total}}) {
  return [
    el("ul.partitions", rows.map(p => el(`li.${partitionTone(p)}`,
      el("div", el("span.name", `Partition ${p.partition}`), " · ", p.owner ? named(p.owner) : "no owner"),
      el("div.note", partitionFacts(p))))),
    total > rows.length && el("p.note", `The ${rows.length} furthest behind of ${exact(total)} partitions`),
  ];
}

const tables = {
  subscriptions: {data: "bus", heading: "Subscriptions", order: "worst first", columns: [
    state,
    title("Name", s => s.name, s => [named(s.source), ` · ${s.mode} · #${s.id}`]),
    ["Queue", "wide", s => queued(s) && [
      el("div.fill", bar(s.depth, s.capacity, toneOf(s)), el("span", brief(s.depth), el("span.zero", ` / ${brief(s.capacity)}`))),
      el("div.note", queueFacts(s)),
    ]],
    trend(s => s.depth, s => s.capacity / 4),
    counter("Succeeded", s => s.succeeded, "quiet", queued),
    counter("Failed", s => s.failed, "warn"),
    counter("Dropped", s => s.dropped, "bad", queued),
    counter("Expired", s => s.expired, "bad", queued),
  ]},
  groups: {data: "streams", heading: "Groups", order: "worst first", detail: partitionList, columns: [
    state,
    title("Name", g => g.name, g => [named(g.stream), ` · ${plural(g.members, "member")}`]),
    ["Lag by partition", "wide", partitionCells],
    trend(g => g.lag, () => 16),
    number("Lag", g => g.lag),
    number("Dead letters", g => g.deadLetters),
    counter("Lost", g => g.lost, "bad"),
    ["Owners", "number.toggle", g => toggle("button", g.key, unfolded.has(g.key) ? "Hide" : "Show")],
  ]},
  topics: {data: "bus", heading: "Topics", order: "busiest first", columns: [
    title("Name", t => t.name, t => named(t.type)),
    number("Subscriptions", t => t.subscriptions),
    counter("Published", t => t.published, "quiet"),
  ]},
  streams: {data: "streams", heading: "Streams", order: "busiest first", columns: [
    title("Name", s => s.name, s => `${plural(s.partitions, "partition")} · ${plural(s.groups, "group")}`),
    number("Retained", s => s.retained),
    counter("Appended", s => s.appended, "quiet"),
  ]},
};

function renderTable(id, {data, heading, order, columns, detail}) {
  $(id).hidden = !views[data];
  if (!views[data]) return;
  const {rows, total} = views[data][id];
  const shown = unfolded.has(id) ? rows : rows.slice(0, foldedRows);
  const cell = (tag, classes, content) => el(classes ? `${tag}.${classes}` : tag, content);
  patch($(id), [
    el("div.heading",
      el("h2", heading),
      el("span.note", shown.length < total ? `${shown.length} of ${exact(total)}, ${order}` : exact(total)),
      el("span.note", views[data].age >= 3000 && `read ${ago(views[data].age)}`),
      rows.length > foldedRows && toggle("button", id, unfolded.has(id) ? "Show fewer" : `Show ${rows.length}`)),
    !total ? el("p.empty", $("search").value.trim() ? "None matches the search." : "None yet.") :
      el("div.scroll", el("table",
        el("thead", el("tr", columns.map(([text, classes]) => cell("th", classes, text)))),
        shown.map(row => el("tbody",
          el("tr", columns.map(([, classes, content]) => cell("td", classes, content(row)))),
          unfolded.has(row.key) && el("tr.detail", el("td", {colspan: columns.length}, detail(row))))))),
  ]);
}

function render() {
  renderVerdict();
  renderCharts();
  for (const [id, table] of Object.entries(tables)) renderTable(id, table);
}

$("host").textContent = location.host;
const refreshers = ["bus", "streams"].map(follow);

let typing;
$("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => refreshers.forEach(refresh => refresh()), 250);
});
$("pause").addEventListener("click", () => {
  $("pause").setAttribute("aria-pressed", paused = !paused);
  render();
});
document.addEventListener("click", ({target}) => {
  const key = target.closest("[data-unfold]")?.dataset.unfold;
  if (key === undefined) return;
  if (!unfolded.delete(key)) unfolded.add(key);
  render();
});
for (const type of ["pointermove", "pointerleave"]) {
  $("charts").addEventListener(type, ({target, clientX}) => {
    const box = target.closest(".plot")?.getBoundingClientRect();
    pointer = box ? (clientX - box.left) / box.width : null;
    renderCharts();
  });
}
