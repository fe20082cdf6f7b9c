// What the page knows, and how it keeps that up to date.

const $ = id => document.getElementById(id);
const trailSpan = 60e3;
const patience = 3e3; // how long an answer may take before what is shown counts as stale

const views = {};           // the latest of "bus" and "streams"; null if the server has no such thing
const failures = {};        // why the latest fetch of each failed, or is late
const trails = new Map();   // the last minute of each row, by its key
const unfolded = new Set(); // the keys of lists and groups that show all they have
let pausedAt = null;

const search = () => $("search").value.trim();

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
      const time = row.staleSince ?? view.time;
      row.key = keyOf(row);
      row.trail = (trails.get(row.key) ?? []).filter(s => s.time > time - trailSpan && s.time < time - 500);
      row.trail.push({...row, time, trail: null, partitions: null});
      trails.set(row.key, row.trail);
    }
  }
  for (const [key, trail] of trails) if (trail.at(-1).time < view.time - trailSpan) trails.delete(key);
}

// ageOf is how long ago the server's clock read time. It does not compare that clock with the browser's.
const ageOf = (view, time) => Math.max(0, view.sent - time) + (pausedAt ?? Date.now()) - view.received;

async function fetchView(data, signal) {
  // Whatever let the page in, such as a token in its query, lets the data in too.
  const url = new URL(location.origin + location.pathname + location.search), searched = search();
  url.searchParams.set("data", data);
  url.searchParams.set("q", searched);
  const response = await fetch(url, {signal: AbortSignal.any([signal, AbortSignal.timeout(20e3)])});
  if (!response.ok) throw Object.assign(new Error(), {status: response.status});
  if (response.status === 204) return null;
  const view = await response.json();
  return {...view, searched, sent: Date.parse(response.headers.get("Date")) || view.time, received: Date.now()};
}

// currentFailure passes over a wait for streams that are known to be out of reach.
const currentFailure = () => failures.bus ?? (failures.streams?.late && views.streams?.problem ? null : failures.streams);
const isOffline = () => Object.values(failures).some(failure => failure && !failure.late);

function failureOf({status}) {
  // A browser may ask for the password again at each try.
  if (status === 401 || status === 403) return {reason: `The server no longer lets you in (${status})`, final: true};
  return {reason: status ? `The server answered ${status}` : "The server cannot be reached"};
}

// follow keeps one view up to date. It returns a function that starts over at once, or stops if the page is paused.
function follow(data) {
  let timer, request;
  async function refresh() {
    clearTimeout(timer);
    request?.abort();
    if (pausedAt) return;
    const {signal} = request = new AbortController();
    const late = setTimeout(() => {
      failures[data] ??= {reason: data === "bus" ? "The server is not answering" : "The streams are taking long to read", late: true};
      render();
    }, patience);
    try {
      views[data] = await fetchView(data, signal);
      if (views[data]) remember(views[data]);
      failures[data] = null;
    } catch (error) {
      if (signal.aborted) return;
      failures[data] = failureOf(error);
    } finally {
      clearTimeout(late);
    }
    render();
    if (views[data] !== null && !failures[data]?.final) timer = setTimeout(tick, 1000);
  }
  function tick() {
    if (document.hidden) timer = setTimeout(tick, 250);
    else refresh();
  }
  return refresh;
}

const fold = text => text.normalize("NFKD").toUpperCase().toLowerCase()
  .replace(/\p{Mn}/gu, "").replace(/[øłđ]/g, letter => ({ø: "o", ł: "l", đ: "d"})[letter]);

// tableOf returns the rows that match the search. Until the server has answered that search, as
// while the page is paused or offline, it looks among the rows that it has.
function tableOf(view, id) {
  if (!view) return {rows: [], total: 0};
  if (view.searched === search()) return view[id];
  const wanted = fold(search());
  const rows = view[id].rows.filter(row => id === "subscriptions" && wanted === `#${row.id}` ||
    [row.name, row.source, row.type, row.stream, ...row.partitions?.rows?.map(p => p.owner) ?? []]
      .some(name => name && fold(name).includes(wanted)));
  return {rows, total: rows.length, partial: view.searched !== "" || view[id].rows.length < view[id].total};
}
