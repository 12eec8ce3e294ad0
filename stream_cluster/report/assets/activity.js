// The filters, and the chart of counts per interval on which a range is selected.

const MAX_STACKED_CLUSTERS = 10;
const MAX_PRIORITY_CLUSTERS = 4; // Changed and failing clusters are stacked separately, however small.
const MAX_EVENT_MARKERS = 200;
const PIXELS_PER_BAR = 7;
const MIN_READING_SECONDS = 300; // A report whose input was read faster than this is of static data.
const PRESET_SECONDS = [60, 300, 900, 3600, 21600, 86400, 604800];
const OTHER_COLOR = "#8b929c80";
const LEVEL_COLORS = ["#8b929c", "#b3b9c2", "#7fb6a4", "#3f86d8", "#eca12b", "#dc4048", "#a12fb0"];
const getWarningLevel = () => content.levels.indexOf("warning");

function hasTimeAxis() {
  if (!counts.range) return false;
  const duration = counts.range[1] - counts.range[0];
  return counts.basis === "event" || duration > (isLive ? 1 : MIN_READING_SECONDS);
}

/** Return the route's filter, with its range on bucket bounds, and a message if the range is invalid. */
function parseFilter() {
  const filter = {
    range: null,
    service: route.service,
    minLevel: Math.max(content.levels.indexOf(route.level), 0),
  };
  if (!hasTimeAxis() || !(route.since || route.until || route.last)) return filter;
  const { extent } = counts;
  const until = route.until ? parseTime(route.until) : extent.until;
  const defaultSince = Number(route.last) > 0 ? Math.max(until - route.last, extent.since) : extent.since;
  const since = route.since ? parseTime(route.since) : defaultSince;
  if (since === null || until === null) {
    const text = since === null ? route.since : route.until;
    return { ...filter, error: `"${text}" is not a time such as ${formatTime(extent.since)}.` };
  }
  if (until <= since) return { ...filter, error: "The end of the range must be after its start." };
  const range = { since: counts.roundTime(since), until: counts.roundTime(until) };
  if (range.until <= range.since)
    Object.assign(range, {
      since: counts.roundTime(since, Math.floor),
      until: counts.roundTime(until, Math.ceil),
    });
  return { ...filter, range, isRounded: range.since !== since || range.until !== until };
}

/** `options` are pairs of value and label. Unchanged options are kept, since replacing them closes the list. */
function updateSelect(name, options, value) {
  const select = findElement(`#filters [name=${name}]`);
  if (!options.some(([option]) => option === value)) options.push([value, value]);
  if (select.dataset.options !== JSON.stringify(options)) {
    select.dataset.options = JSON.stringify(options);
    select.replaceChildren(...options.map(([value, label]) => createElement("option", { value }, label)));
  }
  select.value = value;
  select.parentElement.hidden = options.length < 3 && !value;
}

function renderFilters() {
  const { range, error } = selection.filter;
  const occurring = counts.sumSeries(ALL_TIME, counts.selectSeries("", 0));
  const listKeys = (column) => [...counts.groupTotals(occurring, (series) => [column[series]]).keys()];
  const services = listKeys(counts.series.services).map((index) => counts.services[index]);
  const levels = listKeys(counts.series.levels).filter(Boolean).sort();
  updateSelect(
    "service",
    [
      ["", "all"],
      ...services
        .filter(Boolean)
        .sort()
        .map((name) => [name, name]),
    ],
    route.service,
  );
  updateSelect(
    "level",
    [["", "all"], ...levels.map((level) => [content.levels[level], `${content.levels[level]} or worse`])],
    route.level,
  );
  findElement("#stack").parentElement.hidden = !levels.length;
  findElement("#stack").value = route.stack;
  updateInput("#search", route.q);
  findElement("#clear").hidden = !(range || error || route.service || route.level || route.q);
  findElement("#filter-error").textContent = error ?? "";
  findElement("#range").hidden = !hasTimeAxis();
  if (!hasTimeAxis()) return;
  const { extent } = counts;
  const presets = PRESET_SECONDS.filter(
    (seconds) =>
      seconds < extent.until - extent.since && seconds >= counts.getBucketWidth(extent.until - seconds),
  );
  updateSelect(
    "last",
    [["", "all time"], ...presets.map((seconds) => [String(seconds), `last ${formatDuration(seconds)}`])],
    route.since || route.until ? "custom" : route.last,
  );
  for (const name of ["since", "until"]) updateInput(`#${name}`, formatTime((range ?? extent)[name]));
  findElement("#zone").textContent = formatZone();
}

/** Return the range with context: as much time before it, and a quarter of that after it. */
function getChartWindow() {
  const { extent } = counts;
  const { range } = selection.filter;
  if (!range) return extent;
  const duration = range.until - range.since;
  return {
    since: Math.min(Math.max(counts.roundTime(range.since - duration), extent.since), range.since),
    until: Math.max(Math.min(counts.roundTime(range.until + duration / 4), extent.until), range.until),
  };
}

function selectStackedIds() {
  const rows = selection.rows.filter((row) => row.count).sort((a, b) => b.count - a.count);
  const failingRows = rows.filter((row) => row.level >= getWarningLevel()).sort((a, b) => b.level - a.level);
  const changedRows = selection.diff?.baselineTotal ? selection.diff.changes : [];
  const priorityIds = [...changedRows, ...failingRows]
    .map((row) => row.id)
    .filter((id) => !findCluster(id)?.muted);
  const ids = [...[...new Set(priorityIds)].slice(0, MAX_PRIORITY_CLUSTERS), ...rows.map((row) => row.id)];
  return [...new Set(ids)].slice(0, MAX_STACKED_CLUSTERS);
}

function buildBarTraces(bins, mask, getKey, layers) {
  const groups = counts.sumBins(bins, mask, getKey);
  const x = Array.from({ length: bins.count }, (_, index) => formatTime(bins.start + index * bins.width));
  return layers
    .filter(({ key }) => groups.get(key)?.some(Boolean))
    .map(({ key, name, color }) => ({
      type: "bar",
      x,
      y: groups.get(key),
      offset: 0,
      width: 900 * bins.width,
      meta: { key, name, color },
      hovertext: escapePlotText(name, 70),
      hoverinfo: "x+y+text",
      marker: { color },
      unselected: { marker: { opacity: 1 } },
    }));
}

function buildStackTraces(bins) {
  const { clusters, levels } = counts.series;
  if (route.stack === "level") {
    const layers = content.levels.map((name, key) => ({
      key,
      name: name ?? "no level",
      color: LEVEL_COLORS[key],
    }));
    return buildBarTraces(bins, selection.searchMask, (series) => levels[series], layers.reverse());
  }
  const ids = selectStackedIds();
  const layers = ids.map((id) => ({
    key: id,
    name: `${id} ${getClusterTitle(id)}`,
    color: getClusterColor(id),
  }));
  const getKey = (series) => (ids.includes(clusters[series]) ? clusters[series] : "other");
  const otherLayer = { key: "other", name: "all others", color: OTHER_COLOR };
  return buildBarTraces(bins, selection.searchMask, getKey, [...layers, otherLayer]);
}

function buildEventTrace({ since, until }) {
  const events = selection.events
    .filter((event) => event.time >= since && event.time < until && !isEventMuted(event))
    .slice(-MAX_EVENT_MARKERS);
  return {
    type: "scatter",
    mode: "markers",
    name: "events",
    yaxis: "y2",
    showlegend: false,
    cliponaxis: false,
    x: events.map((event) => formatTime(event.time)),
    y: events.map(() => 0.5),
    customdata: events.map((event) => event.subject ?? -1),
    hovertext: events.map((event) => escapePlotText(`${event.text}: ${getClusterTitle(event.subject)}`, 90)),
    hoverinfo: "x+text",
    marker: {
      symbol: "triangle-down",
      size: 11,
      color: events.map((event) => getClusterColor(event.subject)),
    },
  };
}

function describeChart(bins) {
  const { range, isRounded } = selection.filter;
  const sumWindow = (window) => sumValues(counts.sumSeries(window, selection.searchMask));
  const unplottedCount = range ? 0 : sumWindow(ALL_TIME) - sumWindow(counts.extent);
  return [
    `${counts.basis === "event" ? "Record times" : "The records have no times, so these are the times of reading"}, in ${formatZone()}.`,
    "Drag or click a bar to select a range. A triangle is an event.",
    !counts.isExactFrom(bins.since) && "The counts are estimates.",
    isRounded && "The range is rounded to the stored intervals.",
    unplottedCount && `Not plotted: ${formatCount(unplottedCount, "record")} with a missing or stray time.`,
  ]
    .filter(Boolean)
    .join(" ");
}

async function renderActivityChart() {
  const plot = findElement("#activity .plot");
  findElement("#activity").hidden = !hasTimeAxis();
  if (!hasTimeAxis()) return;
  const { range } = selection.filter;
  const bins = counts.chooseBins(getChartWindow(), Math.max(plot.clientWidth / PIXELS_PER_BAR, 24));
  const axisRange = [bins.start, bins.start + bins.count * bins.width].map(formatTime);
  findElement("#activity h3").textContent = `Records per ${formatDuration(bins.width)}`;
  findElement("#activity .note").textContent = describeChart(bins);
  const traces = buildStackTraces(bins);
  const shading = {
    type: "rect",
    layer: "below",
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: "#3f86d81c",
    line: { color: "#3f86d8", width: 1 },
  };
  const layout = {
    template: buildTheme(),
    barmode: "stack",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "select",
    selectdirection: "h",
    selections: [],
    showlegend: false,
    xaxis: { type: "date", range: axisRange, hoverformat: "%Y-%m-%d %H:%M:%S" },
    yaxis: { domain: [0, 0.92], rangemode: "nonnegative" },
    yaxis2: { domain: [0.93, 1], range: [0, 1], visible: false, fixedrange: true },
    shapes: range ? [{ ...shading, x0: formatTime(range.since), x1: formatTime(range.until) }] : [],
  };
  renderLegend(traces);
  await Plotly.react(plot, [...traces, buildEventTrace(bins)], layout, PLOT_CONFIG);
  const selectBins = (first, last) =>
    selectRange(bins.start + first * bins.width, bins.start + last * bins.width);
  for (const name of ["plotly_selected", "plotly_click"]) plot.removeAllListeners(name);
  plot.on("plotly_selected", (event) => {
    if (!event?.range?.x) return;
    const [first, last] = event.range.x.map((text) => (parseTime(text) - bins.start) / bins.width);
    selectBins(Math.floor(Math.min(first, last)), Math.ceil(Math.max(first, last)));
  });
  plot.on("plotly_click", ({ points: [point] }) =>
    point.data.type === "bar"
      ? selectBins(point.pointIndex, point.pointIndex + 1)
      : openCluster(point.customdata),
  );
}

function renderLegend(traces) {
  const items = traces.map(({ meta: { key, name, color } }) =>
    route.stack === "level" || key === "other"
      ? createElement("li", {}, createDot(color), name)
      : createElement("li", {}, createClusterLink(key), " ", getClusterTitle(key)),
  );
  replaceContent("#legend", ...items);
}

for (const name of ["service", "level"])
  findElement(`#filters [name=${name}]`).onchange = ({ target }) => navigate({ [name]: target.value });
findElement("#filters [name=last]").onchange = ({ target }) => navigate({ ...NO_RANGE, last: target.value });
for (const name of ["since", "until"])
  findElement(`#${name}`).onchange = () => {
    const [since, until] = ["#since", "#until"].map((selector) => {
      const text = findElement(selector).value;
      return parseTime(text) === null ? text : formatIsoTime(parseTime(text));
    });
    navigate({ since, until, last: "" });
  };
findElement("#stack").onchange = ({ target }) => navigate({ stack: target.value });
findElement("#search").oninput = ({ target }) => navigate({ q: target.value }, { replace: true });
findElement("#clear").onclick = () => navigate({ ...NO_RANGE, service: "", level: "", q: "" });
