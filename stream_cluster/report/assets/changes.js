// "What changed": the diff of the selected range, and the events. Muted clusters come last.

const MAX_DISPLAYED_CHANGES = 100;

const isEventMuted = (event) =>
  event.clusters.length > 0 && event.clusters.every((id) => findCluster(id)?.muted);
const isInRange = (time, range) => !range || (time !== null && time >= range.since && time < range.until);

function createEventItem(event) {
  const links = event.clusters.slice(0, 6).flatMap((id) => [createClusterLink(id), " "]);
  const location =
    hasTimeAxis() && event.time !== null ? formatTime(event.time) : `record ${formatValue(event.at)}`;
  return createElement(
    "li",
    { className: isEventMuted(event) ? "dim" : "" },
    createBadge(event.type),
    isEventMuted(event) && createBadge("muted"),
    links,
    createElement(
      "span",
      { className: "secondary" },
      `${event.is_onset ? "at" : "by"} ${location}: ${event.text}`,
    ),
    createElement("div", { className: "text" }, getClusterTitle(event.subject).slice(0, 90)),
  );
}

function createChangeItem({ kind, id, level, before, after, factor, facets, isMuted }) {
  const hasFactor = ["grown", "shrunk"].includes(kind) && before > 0;
  const rate = hasFactor ? `, ${formatValue(Number(factor.toPrecision(2)))}× its share` : "";
  const text = facets
    ? `${facets.join(", ")} in ${formatCount(after, "record")}`
    : `${formatValue(before)} → ${formatValue(after)}${rate}`;
  const item = createElement(
    "li",
    { className: isMuted ? "dim" : "" },
    [kind, level >= getWarningLevel() && content.levels[level], isMuted && "muted"]
      .filter(Boolean)
      .map(createBadge),
    createClusterLink(id),
    createElement("span", { className: "secondary text" }, ` · ${text}`),
    createElement("div", { className: "text" }, getClusterTitle(id).slice(0, 90)),
  );
  item.dataset.change = `${kind} ${id} ${before} ${after}`;
  return item;
}

function describeDiff({ baseline, baselineTotal, currentTotal, changes }) {
  if (!currentTotal) return "No record lies in this range.";
  if (!baselineTotal) return "No record came before this range, so there is nothing to compare it with.";
  return [
    `${formatCount(currentTotal, "record")}, against ${formatValue(baselineTotal)} from ${formatTimeRange(baseline.since, baseline.until)}.`,
    counts.isExactFrom(baseline.since) ? "" : "The counts are estimates.",
    changes.length ? "" : "No cluster changed significantly.",
  ].join(" ");
}

function renderChanges() {
  const { diff, filter } = selection;
  const changes = diff?.baselineTotal ? diff.changes : [];
  const events = selection.events.filter((event) => isInRange(event.time, filter.range)).reverse();
  const items = [false, true].flatMap((isMuted) => [
    ...changes
      .filter((change) => change.isMuted === isMuted)
      .slice(0, MAX_DISPLAYED_CHANGES)
      .map(createChangeItem),
    ...events
      .filter((event) => isEventMuted(event) === isMuted)
      .slice(0, MAX_DISPLAYED_CHANGES)
      .map(createEventItem),
  ]);
  const hint = hasTimeAxis() ? "Select a range to compare it with the time before." : "";
  const isTruncated = items.length < changes.length + events.length;
  findElement("#changes .note").textContent = [
    diff ? describeDiff(diff) : `${events.length ? "" : "No events. "}${hint}`,
    isTruncated ? `Showing ${items.length} of ${formatValue(changes.length + events.length)}.` : "",
  ].join(" ");
  findElement("#changes").hidden = !hasTimeAxis() && !content.events.length;
  replaceContent("#changes ol", ...items);
}
