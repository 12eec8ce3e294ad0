// The page's entry point: computes the selection from the route, and renders every part from it.

let latestRenderId = 0;
let scrolledSection = "";

/** Return the text of a cluster that a search covers, besides its records. */
function getSearchText(cluster) {
  cluster.searchText ??= [
    cluster.id,
    cluster.name,
    cluster.description,
    getBadges(cluster),
    cluster.keywords,
    cluster.templates,
    Object.keys({ ...cluster.services, ...cluster.facets }),
    cluster.wildcards?.flat().map(({ value }) => value),
    [cluster.centre, ...(cluster.examples ?? [])].flatMap((item) =>
      typeof item === "string" ? item : Object.values(item ?? {}),
    ),
  ]
    .flat()
    .join(" ")
    .toLowerCase();
  return cluster.searchText;
}

/** Apply the range, the filters and the search. `matchingRecords` are the records that contain `words`. */
function computeSelection(filter, words, matchingRecords) {
  const isFiltered = Boolean(filter.range || filter.service || filter.minLevel);
  const mask = counts.selectSeries(filter.service, filter.minLevel);
  const totals = counts.sumSeries(filter.range ?? ALL_TIME, mask);
  const summaries = counts.summarizeClusters(totals);
  const recordsByCluster = Map.groupBy(matchingRecords, (record) => record.cluster);
  const matches = content.clusters.filter(
    (cluster) =>
      !words.length || recordsByCluster.has(cluster.id) || hasAllWords(getSearchText(cluster), words),
  );
  const matchingIds = new Set(matches.map((cluster) => cluster.id));
  const isMatch = (id) => !words.length || matchingIds.has(findCluster(id)?.id);
  const rows = matches
    .filter((cluster) => !isFiltered || summaries.has(cluster.id))
    .map((cluster) => ({
      id: cluster.id,
      cluster,
      count: isFiltered ? summaries.get(cluster.id).count : cluster.size,
      level: Math.max(
        summaries.get(cluster.id)?.level ?? 0,
        isFiltered ? 0 : content.levels.indexOf(cluster.level),
      ),
      records: recordsByCluster.get(cluster.id) ?? [],
    }));
  const diff = filter.range && computeDiff(filter.range, mask);
  if (diff) diff.changes = diff.changes.filter((change) => isMatch(change.id));
  const maskedIds = new Set(counts.series.clusters.filter((_, series) => mask[series]));
  const isSelected = (id) =>
    isMatch(id) && (!(filter.service || filter.minLevel) || maskedIds.has(findCluster(id)?.id));
  const events = content.events.filter((event) =>
    event.clusters.length
      ? event.clusters.some(isSelected)
      : !filter.service || (event.service ?? filter.service) === filter.service,
  );
  const searchMask = mask.map((isMasked, series) => isMasked && isMatch(counts.series.clusters[series]));
  const total = isFiltered ? sumValues(totals) : content.records.read;
  const isExact = counts.isExactFrom(filter.range?.since ?? -Infinity) && !content.past;
  return { filter, isFiltered, isExact, mask, searchMask, totals, total, rows, diff, events };
}

function renderTotals() {
  const { read, ...outcomes } = content.records;
  const totals = selection.isFiltered
    ? {
        clusters: selection.rows.length,
        [`records selected${selection.isExact ? "" : " (estimate)"}`]: selection.total,
        "records read": read,
      }
    : { clusters: content.k, "records read": read, ...outcomes };
  const createTotal = ([name, count]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, formatValue(count)));
  replaceContent("#counts", ...Object.entries(totals).map(createTotal));
}

async function renderView() {
  const renderId = ++latestRenderId;
  const filter = parseFilter();
  const words = splitWords(route.q);
  let matchingRecords = [];
  try {
    if (words.length) matchingRecords = (await findRecords(filter, words)).records;
  } catch (error) {
    filter.error = `The records were not searched. ${error.message}`;
  }
  if (renderId !== latestRenderId) return;
  selection = computeSelection(filter, words, matchingRecords);
  findElement("main").hidden = false;
  findElement("main").classList.toggle("static", !hasTimeAxis());
  for (const render of [
    renderTotals,
    renderFilters,
    renderChanges,
    renderClusters,
    renderStructure,
    renderEvidence,
  ])
    render();
  if (isLive) renderSnapshotSlider();
  hideEmptySections();
  await Promise.all([renderActivityChart(), renderClusterDialog(), highlightMap()]);
  if (route.section !== scrolledSection) document.getElementById(route.section)?.scrollIntoView();
  scrolledSection = route.section;
  document.body.dataset.route = location.hash;
}

async function renderPage(latest) {
  content = latest;
  counts = new Counts(content.activity);
  clustersById = new Map(content.clusters.map((cluster) => [cluster.id, cluster]));
  for (const cluster of content.clusters)
    for (const id of cluster.merged ?? []) clustersById.set(id, cluster);
  await renderView();
  if (!isLive) await renderFigures(content.figures);
  document.body.dataset.drawn = "true";
}

for (const link of document.querySelectorAll("nav a"))
  link.onclick = (event) => {
    event.preventDefault();
    scrolledSection = "";
    navigate({ section: link.dataset.section });
  };
darkMode.addEventListener("change", () => selection && renderActivityChart());

if (isLive) pollStatus();
else renderPage(content);
