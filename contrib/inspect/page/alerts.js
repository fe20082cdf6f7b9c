// The top of the page: what is wrong, why, and what to do about it.

const foldedAlerts = 5;

// Troubles, from the worst.
const tones = {
  dropping: "bad", full: "bad", damaged: "bad", blocked: "bad", "backed up": "warn", paused: "warn", failing: "warn",
  unattended: "warn", lagging: "warn", "filter errors": "warn", "dead letters": "warn", healthy: "quiet",
};
const severity = trouble => Object.keys(tones).indexOf(trouble);
const badge = trouble => el(`span.badge.${tones[trouble] ?? "warn"}`, trouble);
const lostBy = row => row.dropped + row.expired;
const positionOf = p => `${p.partition}:${p.offset}`;
const code = text => el("code", text);

// A shell takes the result as one word, whatever the name holds.
const quoted = name => /^[\w./:@-]+$/.test(name) ? name : `'${name.replaceAll("'", `'\\''`)}'`;

// remedy names an operation as its reader can run it: by eventbusctl behind a gateway, and otherwise in Go.
function remedy(method, command, args, flags = []) {
  if (!views.streams.gateway) return code(method);
  const words = args.map(quoted), likeFlag = args.some(arg => arg.startsWith("-"));
  return code(["eventbusctl", command, ...likeFlag ? [...flags, "--", ...words] : [...words, ...flags]].join(" "));
}

function pace(row, count) {
  const perSecond = rate(row.trail, count);
  return perSecond ? `${brief(perSecond)} events a second` : "events";
}

// An alert is a key, a trouble, what has happened, and what to do next.
function subscriptionAlert(s) {
  const queue = s.depth > s.capacity ? `Its queue holds ${exact(s.depth)}.` : `Its queue holds ${exact(s.depth)} of ${exact(s.capacity)}.`;
  const keepUp =
    views.bus.gateway ? "The client reads too slowly: speed it up, or give it a narrower filter." :
    s.mode === "async" ? ["Speed up its handler, or give it ", code("Workers"), ". A larger queue only helps with bursts."] :
    "Drain or read it more often. A larger queue only helps with bursts.";
  const [what, next] = {
    dropping: [`is losing ${pace(s, lostBy)}. ${queue}`, keepUp],
    "backed up": [`is ${s.waiting ? `holding up ${plural(s.waiting, "publisher")}` : "falling behind"}. ${queue}`, keepUp],
    failing: [`is failing ${pace(s, r => r.failed)}, ${exact(s.failed)} so far.`,
      [`Find the errors of subscription ${s.id} in the log, in `, code("OnFailure"), " or in its publishers' reports."]],
    lagging: [`has kept events waiting for over ten seconds. ${queue}`, keepUp],
  }[s.trouble];
  return {key: s.key, trouble: s.trouble, what: [named(s.name), " on ", named(s.source), " ", what], next};
}

function streamAlert(s) {
  const raise = remedy("Config.MaxEvents", "settings", [s.name], ["--max-events", 2 * s.maxEvents]);
  return {
    key: s.key, trouble: s.trouble,
    what: ["Stream ", named(s.name), ` ${s.blocks ? "holds up" : "refuses"} appends to ${s.full} of ${plural(s.partitions, "partition")}: `,
      s.heldBy ? ["group ", named(s.heldBy), " has yet to handle"] : "no group reads", ` the oldest of ${plural(s.maxEvents, "event")}.`],
    next: [s.heldBy ? "Get that group moving or delete it" : "Add a group", ", or raise the limit: ", raise],
  };
}

// whyBehind returns why a group is behind and what to do, going by its worst partition.
function whyBehind(g) {
  const p = g.worst, place = `offset ${p.offset} of partition ${p.partition}`, names = [g.stream, g.name];
  const error = p.error && el("samp", named(p.error));
  if (p.trouble === "damaged") {
    return [`Its place in partition ${p.partition} is missing from the store.`,
      ["Set its position again: ", remedy("Group.Seek", "move", names, ["--to", positionOf(p)])]];
  }
  if (g.paused) return ["It has been paused.", ["When the repair is done, resume it: ", remedy("Group.Resume", "resume", names)]];
  if (p.trouble === "blocked") {
    return [[`It has no room for more than ${plural(g.deadLetters, "dead letter")}, and waits at ${place}.`, error],
      ["Mend the cause, then requeue or discard some: ", remedy("Group.DeadLetters", "dead-letters list", names)]];
  }
  if (p.trouble === "failing") {
    return [[`It is retrying ${place}`, p.failures ? ` after ${plural(p.failures, "failed attempt")}` : "", p.retryIn ? `, next in ${lasting(p.retryIn)}.` : ".", error],
      ["Mend the cause, or make a dead letter of the event: ", remedy("Group.Skip", "skip", [...names, positionOf(p)])]];
  }
  if (p.trouble === "unattended") {
    return g.members ? [`No member holds partition ${p.partition}.`, "Unless a rebalance ends this in a moment, start a member that takes it."] :
      ["It has no members.", "Start a worker, or delete the group if nobody needs it."];
  }
  return g.lag > 0 && p.owner ? whySlow(g) : null;
}

// whySlow tells a group that catches up from one that is stuck or too slow, once the page has seen it for a few seconds.
function whySlow(g) {
  const p = g.worst, last = g.trail.at(-1), first = g.trail.at(-10) ?? g.trail[0];
  const known = last.time - first.time >= 3e3;
  const waited = [`An event has waited ${lasting(p.waited ?? 0)} for member `, named(p.owner), ` in partition ${p.partition}`];
  const unstick = ["check that process and its handler, or make a dead letter of the event: ",
    remedy("Group.Skip", "skip", [g.stream, g.name, positionOf(p)])];
  if (!known) return [[waited, "."], ["If the lag does not fall, ", unstick]];
  if (first.worst.partition === p.partition && first.worst.offset === p.offset) {
    return [[waited, ", which has stopped committing."], ["To get it moving, ", unstick]];
  }
  if (g.lag < first.lag) {
    return [`It is catching up, and needs about ${lasting(g.lag * (last.time - first.time) / (first.lag - g.lag))}.`, "Let it run."];
  }
  return [`It is working, but too slowly to catch up: an event has waited ${lasting(p.waited ?? 0)}.`,
    g.members < g.partitions.total ? `Speed up the handler, or add members, up to ${g.partitions.total}.` : "Speed up the handler. More members would have no partition to take."];
}

// A group can have up to three alerts, as its lag, its dead letters and its filter each need something else done.
function groupAlerts(g) {
  const alerts = [], group = () => ["Group ", named(g.name), " of ", named(g.stream)];
  const add = (subject, trouble, what, next) => alerts.push({key: `${g.key} ${subject}`, trouble, what: [group(), what], next});
  const behind = `is ${plural(g.lag, "event")} behind`, why = whyBehind(g);
  const newLetters = g.trouble === "failing" && g.worst.trouble !== "failing";

  if (g.trouble === "dropping") {
    add("lag", g.trouble, [` is losing events to retention, ${exact(g.lost)} so far, and ${behind}. `, why?.[0]],
      ["Keep events for longer (", remedy("MaxEvents, MaxAge", "settings", [g.stream]), "). ", why?.[1]]);
  } else if (why && (g.trouble === "backed up" || g.paused || g.worst.trouble)) {
    add("lag", newLetters ? g.worst.trouble : g.trouble,
      [` ${behind}${g.trouble === "backed up" ? ", nearly all that a partition holds" : ""}. `, why[0]], why[1]);
  }
  if (g.deadLetters > 0 && g.worst.trouble !== "blocked") {
    add("letters", newLetters ? "failing" : "dead letters", ` has ${plural(g.deadLetters, "dead letter")}${newLetters ? ", and lately gained more" : ""}.`,
      ["Read the causes, then requeue or discard them: ", remedy("Group.DeadLetters", "dead-letters list", [g.stream, g.name])]);
  }
  if (g.filterErrors) {
    add("filter", "filter errors", ` has a filter that failed on ${plural(g.filterErrors, "event")}.`,
      ["Correct the filter, testing optional fields with ", code("has()"), ", then move the group back. For the cause: ", remedy("", "describe", [g.stream, g.name])]);
  }
  if (!alerts.length) add("lag", g.trouble, " lately made dead letters, which are gone now.", "Their causes are in the log.");
  return alerts;
}

// serverAlerts are those that belong to no row.
function serverAlerts() {
  const history = views.bus?.history ?? [], problem = views.streams?.problem;
  const cutOff = (history.at(-1)?.cutOff ?? 0) - (history[0]?.cutOff ?? 0);
  return [
    problem && {
      key: "engine", trouble: "stale", what: ["Streams could not be read, so their rows are the last that were known.", el("samp", named(problem))],
      next: "Check that the store is running and that this process can reach it. The page keeps trying.",
    },
    cutOff > 0 && {
      key: "cut off", trouble: "dropping", what: `${plural(cutOff, "subscriber")} read too slowly in the last five minutes, and ${cutOff === 1 ? "was" : "were"} cut off.`,
      next: "A topic keeps nothing for them. Speed them up, narrow their filters, or have them follow a stream.",
    },
  ].filter(Boolean);
}

function currentAlerts() {
  const troubled = (view, id) => tableOf(view, id).rows.filter(row => row.trouble !== "healthy");
  return [
    ...serverAlerts(),
    ...troubled(views.bus, "subscriptions").map(subscriptionAlert),
    ...troubled(views.streams, "streams").map(streamAlert),
    ...troubled(views.streams, "groups").flatMap(groupAlerts),
  ].sort((a, b) => severity(a.trouble) - severity(b.trouble));
}

const andList = new Intl.ListFormat("en-GB");

// renderVerdict is given why the server cannot be reached, if so, and whether there is nothing on it yet.
function renderVerdict(failure, empty) {
  const {bus, streams} = views, alerts = currentAlerts();
  const counts = [[bus?.troubled, "subscription"], [streams?.troubledStreams, "stream"], [streams?.troubled, "group"]].filter(([n]) => n);
  const troubled = counts.reduce((sum, [n]) => sum + n, 0);
  const [tone, headline] =
    failure ? ["bad", `${failure.reason}. ${pausedAt ? "Resume to try again." : failure.final ? "Reload the page to sign in." : failure.late ? "Still waiting…" : "Trying again…"}`] :
    streams?.problem ? ["bad", "Streams could not be read"] :
    troubled ? [tones[alerts[0]?.trouble] ?? "warn",
      `${andList.format(counts.map(([n, noun]) => plural(n, noun)))} ${troubled === 1 ? "needs" : "need"} attention`] :
    serverAlerts().length ? ["bad", "Slow subscribers were cut off"] :
    bus === undefined || streams === undefined ? ["quiet", "Loading…"] :
    !bus && !streams ? ["quiet", "This inspector was given neither a bus nor an engine"] :
    empty ? ["good", "Running, with nothing to show yet"] :
    ["good", "Nothing needs attention"];
  $("headline").className = tone;
  patch($("headline"), [new Text(headline)]);
  document.title = troubled ? `(${compact(troubled)}) eventbus` : "eventbus";

  const folded = search() ? 0 : foldedAlerts; // the results of a search come first
  const shown = unfolded.has("alerts") ? alerts : alerts.slice(0, folded);
  patch($("troubles"), shown.map(({key, trouble, what, next}) =>
    el("li", {"data-key": key}, badge(trouble), el("div", el("p", what), el("p.next", next)))));
  patch($("more"), alerts.length <= folded ? [] :
    [toggle("button.link", "alerts", unfolded.has("alerts") ? "Show fewer" : `Show ${plural(alerts.length, "alert")}`)]);
}
