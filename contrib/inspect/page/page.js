// The page as a whole, and its controls.

const toggle = (spec, key, ...content) =>
  el(spec, {type: "button", "data-unfold": key, "aria-expanded": unfolded.has(key)}, ...content);

// isEmpty reports whether nothing has happened yet. Topics may have been declared.
function isEmpty() {
  const {bus, streams} = views;
  return bus !== undefined && streams !== undefined && !!(bus || streams) && !search() && !bus?.searched && !streams?.searched &&
    (!bus || !bus.subscriptions.total && bus.topics.rows.every(t => !t.published)) &&
    (!streams || !streams.streams.total && !streams.problem);
}

function firstSteps() {
  const {bus, streams} = views, topic = bus?.topics.rows[0]?.name, api = `${location.origin}/v1`;
  const post = path => `curl ${quoted(api + path)} -d '{"text": "hello"}'`;
  if (!(bus ?? streams).gateway) {
    return [el("p", "It fills as your program runs. Start with:"), el("pre", bus ?
      'orders, err := eventbus.NewTopic[Order](bus, "orders")\norders.Subscribe(handle)' :
      'orders, err := stream.Open(ctx, engine, "orders", stream.Config[Order]{})')];
  }
  return [
    streams && [el("p", "Make a stream, and append an event to it:"),
      el("pre", `curl -X PUT ${quoted(`${api}/streams/orders`)}\n${post("/streams/orders/events")}`)],
    topic && [el("p", "Subscribe to the topic ", named(topic), ", and publish on it from another terminal:"),
      el("pre", `curl -N ${quoted(`${api}/topics/${encodeURIComponent(topic)}/events`)}\n${post(`/topics/${encodeURIComponent(topic)}/events`)}`)],
    el("p.note", "If the server has a token, add ", code('-H "Authorization: Bearer $TOKEN"'), ". ",
      code("/v1/openapi.yaml"), " describes every route."),
  ];
}

function renderWelcome() {
  patch($("welcome"), [el("div",
    el("h2", "This is the eventbus inspector"),
    el("p", "It shows topics, subscriptions, streams and groups as they run, with whatever is in trouble on top. " +
      "It changes nothing, and shows no payloads."),
    firstSteps())]);
}

function renderStatus(failure) {
  const [tone, status, action] =
    pausedAt ? ["quiet", `Paused at ${new Date(pausedAt).toLocaleTimeString("en-GB")}`, "Resume"] :
    isOffline() ? ["bad", "Offline", "Retry"] :
    failure || views.streams?.problem ? ["warn", "Stale", "Pause"] :
    ["good", "Live", "Pause"];
  $("status").className = tone;
  patch($("status"), [new Text(status)]);
  patch($("pause"), [new Text(action)]);
}

function render() {
  const failure = currentFailure(), empty = isEmpty(), focused = document.activeElement;
  renderStatus(failure);
  renderVerdict(failure, empty);
  $("welcome").hidden = !empty;
  if (empty) renderWelcome();
  $("charts").hidden = empty || !!search() || !(views.bus || views.streams);
  renderCharts();
  renderTables(empty);
  // A browser takes the focus from an element that moves.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({preventScroll: true});
}

const refreshers = ["bus", "streams"].map(follow);
const refreshAll = () => refreshers.forEach(refresh => refresh());

// The search is kept in the fragment, so that it outlives a reload and can be sent as a link.
const searchInAddress = () => new URLSearchParams(location.hash.slice(1)).get("q") ?? "";
function searchFromAddress() {
  $("search").value = searchInAddress();
  render();
  refreshAll();
}
addEventListener("hashchange", () => searchInAddress() !== search() && searchFromAddress());

let typing;
$("search").addEventListener("input", () => {
  location.replace(`#${new URLSearchParams({q: search()})}`);
  render();
  clearTimeout(typing);
  typing = setTimeout(refreshAll, 250);
});
$("pause").addEventListener("click", () => {
  pausedAt = pausedAt || isOffline() ? null : Date.now();
  render();
  refreshAll();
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
setInterval(() => currentFailure() && render(), 1000); // stale rows grow older while no answer comes

$("host").textContent = location.host;
searchFromAddress();
