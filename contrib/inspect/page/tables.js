// The tables of subscriptions, groups, topics and streams.

const foldedRows = 8;
const toneOf = row => row.trouble === "healthy" ? "calm" : tones[row.trouble];

// A column is its heading, its class, and a function from a row to the content of its cell.
const amount = n => el(n ? "div" : "div.zero", {title: exact(n)}, brief(n));
const number = (heading, value) => [heading, "number", row => amount(value(row))];
const counter = (heading, count, tone, applies = () => true) => [heading, "number", row => {
  if (!applies(row)) return el("div.zero", {title: "A sync subscription counts only its failures"}, "–");
  const perSecond = rate(row.trail, count);
  return [amount(count(row)), perSecond > 0 && el(`div.note.toned.${tone}`, `+${brief(perSecond)}/s`)];
}];
const title = (heading, name, note) => [heading, "title", row => [el("div.name", named(name(row))), el("div.note", note(row))]];
const trend = (value, ceiling) => ["Last minute", "trend", row => ceiling(row) > 0 &&
  plot(levels(row.trail, value), {tone: toneOf(row), end: row.trail.at(-1).time, span: trailSpan, ceiling: ceiling(row)})];
const state = ["State", "state", row => badge(row.trouble)];
const queued = s => s.mode !== "sync";
const queueFacts = s => [
  s.waiting && `${plural(s.waiting, "publisher")} waiting`, s.superseded && `${brief(s.superseded)} superseded`,
].filter(Boolean).join(" · ");

const partitionTone = p => p.trouble ? tones[p.trouble] : p.owner ? "calm" : "quiet";
const partitionFacts = p => [
  `lag ${exact(p.lag)}`, `offset ${exact(p.offset)}`, p.waited >= 1e3 && `waiting ${lasting(p.waited)}`,
  p.failures && plural(p.failures, "failed attempt"), ["blocked", "damaged"].includes(p.trouble) && p.trouble,
].filter(Boolean).join(" · ");

function partitionCells(g) {
  const longest = Math.max(16, ...g.partitions.rows.map(p => p.lag));
  return el("div.cells", {"data-unfold": g.key}, g.partitions.rows.map(p =>
    column(p.lag, longest, partitionTone(p), `Partition ${p.partition} · ${p.owner || "no owner"} · ${partitionFacts(p)}`)));
}

function partitionList({partitions: {rows, total}}) {
  return [
    el("ul.partitions", rows.map(p => el(`li.${partitionTone(p)}`,
      el("div", el("span.name", `Partition ${p.partition}`), " · ", p.owner ? named(p.owner) : "no owner"),
      el("p.note", partitionFacts(p)),
      p.error && el("samp", named(p.error))))),
    total > rows.length && el("p.note", `The worst ${rows.length} of ${exact(total)} partitions`),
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
    ["Owners", "number.toggle", g => toggle("button.link", g.key, unfolded.has(g.key) ? "Hide" : "Show")],
  ]},
  topics: {data: "bus", heading: "Topics", order: "busiest first", columns: [
    title("Name", t => t.name, t => named(t.type)),
    number("Subscriptions", t => t.subscriptions),
    counter("Published", t => t.published, "quiet"),
  ]},
  streams: {data: "streams", heading: "Streams", order: "full, then busiest first", columns: [
    title("Name", s => s.name, s => [
      s.full > 0 && el("span.toned.bad", "full · "), `${plural(s.partitions, "partition")} · ${plural(s.groups, "group")}`,
    ]),
    number("Retained", s => s.retained),
    counter("Appended", s => s.appended, "quiet"),
  ]},
};

// freshness says how old a table's oldest row is, if that matters.
function freshness(data, rows) {
  const view = views[data], stale = failures[data] || rows.some(row => row.staleSince);
  const age = ageOf(view, Math.min(view.time, ...rows.map(row => row.staleSince ?? view.time)));
  return stale ? el("span.note.toned.bad", `stale: read ${ago(age)}`) : el("span.note", age >= patience && `read ${ago(age)}`);
}

function whyNoRows(view, partial) {
  if (view.problem) return "Unknown, as the streams could not be read.";
  if (partial) return pausedAt ? "None of the rows held matches. Resume to search them all." : "Searching…";
  return search() ? "None matches the search." : "None yet.";
}

function renderTable(id, {data, heading, order, columns, detail}) {
  const {rows, total, partial} = tableOf(views[data], id);
  // A row that is open or has the focus stays, however far down it is sorted.
  const focused = document.activeElement.closest("[data-key]")?.dataset.key;
  const shown = rows.filter((row, i) => i < foldedRows || unfolded.has(id) || unfolded.has(row.key) || row.key === focused);
  const cells = row => columns.map(([label, classes, content]) => el(`td.${classes}`, {"data-label": label}, content(row)));
  patch($(id), [
    el("div.heading",
      el("h2", heading),
      el("span.note", shown.length < total ? `${shown.length} of ${exact(total)}, ${order}` : exact(total), partial && " of the rows held"),
      freshness(data, rows),
      rows.length > foldedRows && toggle("button.link", id, unfolded.has(id) ? "Show fewer" : `Show ${rows.length}`)),
    !total ? el("p.empty", whyNoRows(views[data], partial)) : el("table",
      el("thead", el("tr", columns.map(([label, classes]) => el(`th.${classes}`, label)))),
      shown.map(row => el(failures[data] || row.staleSince ? "tbody.stale" : "tbody", {"data-key": row.key},
        el("tr", cells(row)),
        unfolded.has(row.key) && el("tr.detail", el("td", {colspan: columns.length}, detail(row)))))),
  ]);
}

// renderTables leaves out the tables in which a search finds nothing, unless it finds nothing at all,
// and the empty ones under the welcome.
function renderTables(welcoming) {
  const matches = id => tableOf(views[tables[id].data], id).total > 0;
  const found = search() && Object.keys(tables).some(matches);
  for (const [id, table] of Object.entries(tables)) {
    $(id).hidden = !views[table.data] || (found || welcoming) && !matches(id);
    if (!$(id).hidden) renderTable(id, table);
  }
}
