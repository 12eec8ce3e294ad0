// The dialog with the details of one cluster.

const RECORDS_PER_PAGE = 100;
const MAX_BREAKDOWN_ROWS = 12;
const MAX_LINEAGE_EVENTS = 50;
const dialogState = { id: null, records: [], recordLimit: RECORDS_PER_PAGE, requestId: 0 };

async function renderClusterDialog() {
  const dialog = findElement("dialog");
  const cluster = /^\d+$/.test(route.cluster) && findCluster(Number(route.cluster));
  if (!cluster) {
    if (route.cluster)
      findElement("#filter-error").textContent = `There is no cluster ${route.cluster} in this view.`;
    if (dialogState.id !== null) {
      dialog.close();
      findElement(`#clusters a[aria-label="Cluster ${dialogState.id}"]`)?.focus({ preventScroll: true });
    }
    dialogState.id = null;
    return;
  }
  const isAnotherCluster = dialogState.id !== cluster.id;
  if (isAnotherCluster) {
    Object.assign(dialogState, { id: cluster.id, records: [], recordLimit: RECORDS_PER_PAGE });
    renderRecordList();
  }
  const totals = selection.totals.map((count, series) =>
    counts.series.clusters[series] === cluster.id ? count : 0,
  );
  const row = selection.rows.find(({ id }) => id === cluster.id) ?? {
    cluster,
    count: selection.isFiltered ? sumValues(totals) : cluster.size,
    level: counts.summarizeClusters(totals).get(cluster.id)?.level ?? 0,
  };
  findElement("dialog h2").textContent = `Cluster ${cluster.id}${cluster.name ? `: ${cluster.name}` : ""}`;
  replaceContent(
    "#cluster-summary",
    createElement("p", { className: "text" }, getRowBadges(row).map(createBadge), cluster.description),
    createNote(formatClusterSummary(row)),
    createSparkline(cluster, computeTimelines(60).get(cluster.id)),
    createBreakdowns(cluster, totals),
  );
  replaceContent("#cluster-fields", ...createClusterFields(cluster));
  updateInput("#find", route.find);
  renderEditForms(cluster, isAnotherCluster);
  if (!dialog.open) dialog.showModal();
  await renderRecords(row);
}

function formatClusterSummary(row) {
  const { cluster, count } = row;
  const { range, service, minLevel } = selection.filter;
  const formatLocation = (time, index) =>
    time ? formatTime(parseTime(time)) : `record ${formatValue(index)}`;
  const hasSeenRange = !selection.isFiltered && Number.isInteger(cluster.first_seen);
  return [
    `${isEstimated(row) ? "about " : ""}${formatCount(count, "record")} (${formatPercent(count / (selection.total || 1))})`,
    range && formatTimeRange(range.since, range.until),
    service && `service ${service}`,
    minLevel && `${content.levels[minLevel]} or worse`,
    !selection.isFiltered && cluster.trend,
    hasSeenRange &&
      `first seen at ${formatLocation(cluster.first_time, cluster.first_seen)}, last at ${formatLocation(cluster.last_time, cluster.last_seen)}`,
    (hasTimeAxis() || cluster.first_time) && `times in ${formatZone()}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** Return bars of the cluster's selected records by service, level and facet. */
function createBreakdowns(cluster, totals) {
  const { services, levels, facets } = counts.series;
  const keyGetters = {
    Services: (series) => [counts.services[services[series]]],
    Levels: (series) => [content.levels[levels[series]]],
    Facets: (series) => counts.facets[facets[series]],
  };
  const total = sumValues(totals);
  const panels = Object.entries(keyGetters).map(([title, getKeys]) => {
    const groups = [...counts.groupTotals(totals, getKeys)]
      .filter(([name]) => name)
      .sort((a, b) => b[1] - a[1]);
    const rows = groups
      .slice(0, MAX_BREAKDOWN_ROWS)
      .map(([name, count]) => [name, count / total, `${selection.isExact ? "" : "≈"}${formatValue(count)}`]);
    const heading = groups.length > rows.length ? `${title}: ${rows.length} of ${groups.length}` : title;
    return (
      rows.length > 0 &&
      createElement("div", {}, createElement("h4", {}, heading), createBars(rows, cluster.color))
    );
  });
  return createElement("div", { className: "panels" }, panels);
}

function createClusterFields(cluster) {
  const isWholeStream = !selection.isFiltered;
  const valueBasis = cluster.estimated?.includes("wildcards") ? "estimated" : "counted";
  const sections = {
    "Value counts": cluster.wildcards?.length && [
      createNote(
        `The most frequent values of each wildcard, ${valueBasis} over the whole stream. Click one to find its records.`,
      ),
      createValueCounts(cluster),
    ],
    Keywords: cluster.keywords?.length && [
      cluster.keyword_scores
        ? createKeywordBars(cluster)
        : createElement("p", { className: "text" }, cluster.keywords.join(", ")),
    ],
    Profile: cluster.profile?.length && [createProfileTable(cluster.profile)],
    Examples: isWholeStream && cluster.examples?.map(createExample),
    Templates: cluster.templates?.map(createExample),
    "Regular expression": cluster.regex && [createExample(cluster.regex)],
    Lineage: createLineage(cluster),
  };
  return Object.entries(sections).flatMap(([name, body]) =>
    body?.length ? [createElement("h3", {}, name), ...body] : [],
  );
}

async function renderRecords(row) {
  const requestId = ++dialogState.requestId;
  const note = findElement("#records .note");
  const words = splitWords(route.find);
  try {
    const { records, isComplete } = await findRecords(selection.filter, words, row.cluster.id);
    if (requestId !== dialogState.requestId) return;
    dialogState.records = records;
    const total = `${isEstimated(row) ? "about " : ""}${formatValue(Math.max(row.count, records.length))}`;
    const summary = words.length
      ? `${records.length ? formatCount(records.length, "retained record") : "No retained record"} ${records.length > 1 ? "match" : "matches"} "${route.find}".`
      : `${formatValue(records.length)} retained of ${total}, latest first.`;
    const limit = isLive
      ? " More are retained: narrow the range to see them."
      : " A report holds only part of the retained records.";
    note.textContent = summary + (isComplete ? "" : limit);
    renderRecordList();
  } catch (error) {
    if (requestId === dialogState.requestId)
      note.textContent = `The records were not loaded. ${error.message}`;
  }
}

function renderRecordList() {
  const { records, recordLimit } = dialogState;
  const createItem = ({ time, row, line, service, level, text }) => {
    const fields = [
      hasTimeAxis() && time !== null && formatTime(time),
      service,
      line ? `line ${line}` : `row ${row}`,
    ];
    return createElement(
      "li",
      {},
      level >= getWarningLevel() && createBadge(content.levels[level]),
      createElement("span", { className: "secondary text" }, fields.filter(Boolean).join(" · ")),
      createElement("pre", { className: "text" }, text),
    );
  };
  const list = findElement("#record-list");
  const displayedRecords = records.slice(0, recordLimit);
  const key = `${dialogState.id} ${displayedRecords.map((record) => record.row)}`;
  // An unchanged list is kept, since replacing it would clear the user's text selection.
  if (list.dataset.key !== key) replaceContent("#record-list", ...displayedRecords.map(createItem));
  list.dataset.key = key;
  findElement("#more-records").hidden = records.length <= recordLimit;
  for (const button of document.querySelectorAll("[data-format]")) button.disabled = !records.length;
}

function createExample(record) {
  if (content.kind === "docs" && record.title !== undefined) {
    const link = { href: record.url, rel: "noopener noreferrer", target: "_blank" };
    return createElement(
      "p",
      { className: "text" },
      /^https?:\/\//i.test(record.url) ? createElement("a", link, record.title) : record.title,
    );
  }
  const formatFields = () =>
    Object.entries(record)
      .map(([name, value]) => `${name}: ${formatValue(value)}`)
      .join(", ");
  return createElement("pre", { className: "text" }, typeof record === "object" ? formatFields() : record);
}

function createValueCounts(cluster) {
  const createRow = ({ value, share }) => [
    createElement(
      "button",
      { type: "button", className: "link", onclick: () => navigate({ find: value }) },
      value,
    ),
    share,
    formatPercent(share),
  ];
  const panels = cluster.wildcards.map((values, index) =>
    createElement(
      "div",
      {},
      createElement("h4", {}, `Wildcard ${index + 1}`),
      createBars(values.map(createRow), cluster.color),
    ),
  );
  return createElement("div", { className: "panels" }, panels);
}

function createProfileTable(entries) {
  // A snapshot saved by release 0.1.0 has no medians.
  const formatAverages = (median, mean) =>
    `${median === undefined ? "" : `median ${formatValue(median)}, `}mean ${formatValue(mean)}`;
  const toCells = (entry) =>
    "mean" in entry
      ? [
          entry.column,
          `${formatAverages(entry.median, entry.mean)} ± ${formatValue(entry.deviation)}`,
          formatAverages(entry.overall_median, entry.overall),
        ]
      : [
          entry.column,
          `${entry.value === null ? "left blank" : formatValue(entry.value)} in ${formatPercent(entry.share)}`,
          formatPercent(entry.overall),
        ];
  return createTable(["column", "here", "overall"], entries.map(toCells));
}

function createLineage(cluster) {
  const ids = [cluster.id, ...(cluster.merged || [])];
  const events = content.events.filter(
    (event) => isInRange(event.time, selection.filter.range) && event.clusters.some((id) => ids.includes(id)),
  );
  return [
    events.length
      ? createElement("ul", {}, events.slice(-MAX_LINEAGE_EVENTS).map(createEventItem))
      : createNote("No events involve this cluster in this range."),
    cluster.merged?.length ? createNote(`Merged cluster ids: ${cluster.merged.join(", ")}.`) : "",
  ];
}

const closeCluster = () => navigate({ cluster: "", find: "" });
findElement("#close").onclick = closeCluster;
findElement("#find").oninput = ({ target }) => navigate({ find: target.value }, { replace: true });
findElement("#more-records").onclick = () => {
  dialogState.recordLimit += 5 * RECORDS_PER_PAGE;
  renderRecordList();
};
for (const button of document.querySelectorAll("[data-format]"))
  button.onclick = () => exportRecords(dialogState.records, button.dataset.format);
findElement("dialog").onclose = ({ target }) => !target.open && dialogState.id !== null && closeCluster();
findElement("dialog").onclick = ({ target, clientX, clientY }) => {
  const box = target.getBoundingClientRect();
  const isOutside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  if (target === findElement("dialog") && isOutside) closeCluster();
};
