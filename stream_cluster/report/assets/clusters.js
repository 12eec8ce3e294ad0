// The sortable table of the selected clusters.

const ROWS_PER_PAGE = 100;
const SPARKLINE_BIN_COUNT = 30;
const DEFAULT_SORT = "-size";
let rowLimit = ROWS_PER_PAGE;

const computeRecentFraction = (values = []) =>
  sumValues(values.slice(-Math.ceil(values.length / 4))) / (sumValues(values) || 1);
const COLUMNS = {
  id: { className: "", getKey: (row) => row.id },
  size: { className: "number", getKey: (row) => row.count },
  share: { className: "number wide-only", getKey: (row) => row.count },
  trend: { className: "", getKey: (row, timelines) => computeRecentFraction(timelines.get(row.id)) },
  description: { className: "text", getKey: (row) => getClusterTitle(row.id).toLowerCase() },
};

const getBadges = (cluster) => [...cluster.badges, cluster.muted && "muted", cluster.level].filter(Boolean);
const isEstimated = ({ cluster }) =>
  selection.isFiltered ? !selection.isExact : Boolean(cluster.estimated?.includes("size"));

/** Within a range, the badges are those of its diff, since the others describe the end of the stream. */
function getRowBadges({ cluster, level }) {
  const { diff } = selection;
  const changes = diff?.baselineTotal ? diff.changes.filter((change) => change.id === cluster.id) : [];
  const badges = diff ? changes.map((change) => (change.facets ? "changed" : change.kind)) : cluster.badges;
  return getBadges({ badges, muted: cluster.muted, level: content.levels[level] });
}

/** Return each cluster's counts over the range or, without a time axis, over the rows of the stream. */
function computeTimelines(binCount) {
  if (!hasTimeAxis()) return new Map(content.clusters.map(({ id, timeline }) => [id, timeline ?? []]));
  const bins = counts.chooseBins(selection.filter.range ?? counts.extent, binCount);
  return counts.sumBins(bins, selection.mask, (series) => counts.series.clusters[series]);
}

function parseSort() {
  const sort = Object.hasOwn(COLUMNS, route.sort.replace(/^-/, "")) ? route.sort : DEFAULT_SORT;
  return { column: sort.replace(/^-/, ""), isDescending: sort.startsWith("-") };
}

function describeClusterTable() {
  const { rows, isFiltered } = selection;
  const scope = isFiltered ? " within these filters" : "";
  if (!rows.length)
    return route.q.trim()
      ? `No cluster, value or retained record matches "${route.q}"${scope}.`
      : `No cluster has records${scope}.`;
  return [
    route.q.trim() &&
      `${formatCount(rows.length, "cluster")} with "${route.q}" in a description, value or retained record. Sizes count all their records${scope}.`,
    rows.some(isEstimated) && "≈ marks an estimate.",
  ]
    .filter(Boolean)
    .join(" ");
}

function renderClusters() {
  const timelines = computeTimelines(SPARKLINE_BIN_COUNT);
  const { column, isDescending } = parseSort();
  const rows = selection.rows
    .map((row) => [COLUMNS[column].getKey(row, timelines), row])
    .sort(([a], [b]) => (isDescending ? -1 : 1) * ((a > b) - (a < b)))
    .map(([, row]) => row);
  findElement("#clusters .note").textContent = describeClusterTable();
  replaceContent("#clusters thead", createElement("tr", {}, Object.keys(COLUMNS).map(createHeaderCell)));
  replaceContent(
    "#clusters tbody",
    ...rows.slice(0, rowLimit).map((row) => createClusterRow(row, timelines.get(row.id))),
  );
  Object.assign(findElement("#more"), {
    hidden: rows.length <= rowLimit,
    textContent: `Show more of the other ${formatValue(rows.length - rowLimit)}`,
  });
}

function createHeaderCell(name) {
  const { column, isDescending } = parseSort();
  const willDescend = column === name ? !isDescending : !["id", "description"].includes(name);
  const onclick = () => navigate({ sort: `${willDescend ? "-" : ""}${name}` });
  const button = createElement("button", { type: "button", onclick }, name);
  const cell = createElement("th", { className: COLUMNS[name].className }, button);
  if (column === name) cell.ariaSort = isDescending ? "descending" : "ascending";
  return cell;
}

function createClusterRow(row, timeline) {
  const { cluster, count, records } = row;
  const find = records.length ? route.q : "";
  const cells = [
    Object.assign(createClusterLink(cluster.id), { href: buildUrl({ cluster: cluster.id, find }) }),
    `${isEstimated(row) ? "≈" : ""}${formatValue(count)}`,
    formatPercent(count / selection.total),
    createSparkline(cluster, timeline),
    [
      ...getRowBadges(row).map(createBadge),
      cluster.name && createElement("b", {}, `${cluster.name} `),
      cluster.description,
      cluster.templates?.length > 1 &&
        createElement("span", { className: "secondary" }, ` (${cluster.templates.length} templates)`),
      find && createElement("div", { className: "secondary match" }, records[0].text.slice(0, 200)),
    ],
  ];
  const onclick = ({ target }) => target.closest("a") || navigate({ cluster: cluster.id, find });
  return createElement(
    "tr",
    { className: cluster.gone || cluster.muted ? "dim" : "", onclick },
    Object.values(COLUMNS).map(({ className }, index) => createElement("td", { className }, cells[index])),
  );
}

findElement("#more").onclick = () => {
  rowLimit += 5 * ROWS_PER_PAGE;
  renderClusters();
};
