// The totals of the bus and of the engine, over time.

let pointer = null; // how far along the charts it is, from 0 to 1

// A chart is its title, its unit, its tone, its points and, for a rate, the total so far.
const levelChart = (history, title, unit, tone, value) => ({title, unit, tone, points: levels(history, value)});
const rateChart = (history, title, tone, count) =>
  ({title, unit: "a second", tone, points: rates(history, count), total: history.length ? count(history.at(-1)) : 0});

function busCharts({history, gateway}) {
  const queued = levelChart(history, "Queued", "events", "calm", p => p.depth);
  // A gateway publishes only while a client listens, and cuts a client off rather than drop its events.
  return gateway ? [
    rateChart(history, "Published to clients", "calm", p => p.published),
    queued,
    levelChart(history, "Cut off as too slow", "so far", "bad", p => p.cutOff ?? 0),
  ] : [
    rateChart(history, "Published", "calm", p => p.published),
    queued,
    rateChart(history, "Dropped or expired", "bad", p => p.dropped),
    rateChart(history, "Failed", "warn", p => p.failed),
  ];
}

const streamCharts = ({history}) => [
  rateChart(history, "Appended", "calm", p => p.appended),
  levelChart(history, "Group lag", "events", "calm", p => p.lag),
  levelChart(history, "Dead letters", "events", "warn", p => p.deadLetters),
  levelChart(history, "Lost to retention", "so far", "bad", p => p.lost),
];

function renderCharts() {
  const rows = [["bus", busCharts], ["streams", streamCharts]]
    .filter(([data]) => views[data]).map(([data, chartsOf]) => [data, chartsOf(views[data])]);
  const times = rows.flatMap(([, charts]) => charts.flatMap(({points}) => points.map(([time]) => time)));
  const end = Math.max(0, ...times), span = Math.min(300e3, Math.max(60e3, end - Math.min(...times)));
  const cursor = pointer === null ? null : end - (1 - pointer) * span;

  function figure({title, unit, tone, points: all, total}) {
    const points = all.filter(([time]) => time >= end - span);
    const peak = Math.max(0, ...points.map(([, value]) => value));
    const reading = points.findLast(([time]) => time <= (cursor ?? end));
    if (reading?.[1] === 1 && unit === "events") unit = "event";
    return el("figure.card",
      el("figcaption", title, total > 0 && el("small", `${brief(total)} so far`)),
      el("p.reading", reading ? brief(reading[1]) : "–", el("small", cursor === null ? unit : ago(end - cursor))),
      plot(points, {tone: peak ? tone : "quiet", end, span, cursor}),
      el("p.axis.note", el("span", ago(Math.round(span / 10e3) * 10e3)), el("span", `peak ${brief(peak)}`)));
  }
  patch($("charts"), rows.map(([data, charts]) => el(failures[data] || views[data].problem ? "div.stale" : "div", charts.map(figure))));
}
