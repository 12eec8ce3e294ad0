// The cards of the structure section: keywords, stories, layers, the heat map, centroids and concepts.

const MAX_CARD_CLUSTERS = 100;
const MAX_KEYWORD_CLUSTERS = 12;
const MAX_HEAT_MAP_COLUMNS = 40;
const SATURATED_Z_SCORE = 2.5;
const STORY_BIN_COUNT = 60;

const getSelectedClusters = () =>
  selection.rows.toSorted((a, b) => b.count - a.count).map((row) => row.cluster);
const describeLimit = (limit, total) =>
  total > limit ? ` The largest ${limit} of ${formatValue(total)}; search for others.` : "";

/** `rows` are triples of label, fraction of the width, and displayed value. */
function createBars(rows, color) {
  const cells = rows.flatMap(([label, fraction, value]) => [
    createElement("span", { className: "text" }, label),
    createElement("span", { className: "bar", style: `width: ${100 * fraction}%; background: ${color}` }),
    createElement("span", { className: "number secondary" }, value),
  ]);
  return createElement("div", { className: "bars" }, cells);
}

function createKeywordBars(cluster, maxCount) {
  const maxScore = Math.max(...cluster.keyword_scores) || 1;
  const rows = cluster.keyword_scores.map((score, index) => [
    cluster.keywords[index],
    score / maxScore,
    score.toFixed(3),
  ]);
  return createBars(rows.slice(0, maxCount), cluster.color);
}

function createKeywordCard() {
  const clusters = getSelectedClusters().filter((cluster) => cluster.keyword_scores);
  if (!clusters.length) return "";
  const panels = clusters
    .slice(0, MAX_KEYWORD_CLUSTERS)
    .map((cluster) => createElement("div", {}, createClusterLink(cluster.id), createKeywordBars(cluster, 6)));
  const caption = "A bar shows how much a word sets its topic apart from the other documents.";
  const body = createElement("div", { className: "panels" }, panels);
  return createCard("Keywords", caption + describeLimit(MAX_KEYWORD_CLUSTERS, clusters.length), body);
}

/** Return each story's intensity over time or, without a time axis, the rows between its first and last. */
function computeStoryTracks(clusters) {
  if (hasTimeAxis()) {
    const bins = counts.chooseBins(selection.filter.range ?? counts.extent, STORY_BIN_COUNT);
    const tracks = counts.sumBins(bins, selection.mask, (series) => counts.series.clusters[series]);
    return { tracks, axis: `${formatTimeRange(bins.since, bins.until)} ${formatZone()}` };
  }
  const toBin = (row) => Math.floor((STORY_BIN_COUNT * row) / content.records.read);
  const buildTrack = ({ first_seen, last_seen }) =>
    Array.from({ length: STORY_BIN_COUNT }, (_, bin) =>
      Number(bin >= toBin(first_seen) && bin <= toBin(last_seen)),
    );
  const tracks = new Map(clusters.map((cluster) => [cluster.id, buildTrack(cluster)]));
  return { tracks, axis: `the first record to record ${formatValue(content.records.read)}` };
}

function createStoryCard() {
  const clusters = getSelectedClusters();
  if (content.kind !== "docs" || !(hasTimeAxis() || clusters.some((cluster) => cluster.gone))) return "";
  const { tracks, axis } = computeStoryTracks(clusters);
  const stories = clusters.filter((cluster) => tracks.get(cluster.id)?.some(Boolean));
  const findStart = (cluster) => tracks.get(cluster.id).findIndex(Boolean);
  const cells = stories
    .slice(0, MAX_CARD_CLUSTERS)
    .sort((a, b) => findStart(a) - findStart(b))
    .flatMap((cluster) => {
      const track = tracks.get(cluster.id);
      const peak = Math.max(...track);
      const createBin = (count) =>
        createElement("span", {
          style: `background: ${cluster.color}; opacity: ${count && 0.25 + (0.75 * count) / peak}`,
        });
      const label = [
        createClusterLink(cluster.id),
        " ",
        cluster.gone && createBadge("ended"),
        getClusterTitle(cluster.id),
      ];
      return [
        createElement("div", { className: "one-line" }, label),
        createElement("div", { className: "track" }, track.map(createBin)),
      ];
    });
  const caption = `When each topic had documents, from ${axis}.${describeLimit(MAX_CARD_CLUSTERS, stories.length)}`;
  return createCard("Stories", caption, createElement("div", { className: "stories" }, cells));
}

/** `nodes` have `id`, `parent`, `label` and `isOpen`, and parents come first. */
function createTree(nodes) {
  const parentIds = new Set(nodes.map((node) => node.parent));
  const elementsById = new Map();
  const tree = createElement("div", { className: "tree" });
  for (const { id, parent, label, isOpen } of nodes) {
    const open = document.getElementById(id)?.open ?? Boolean(isOpen);
    const element = parentIds.has(id)
      ? createElement(
          "details",
          { id, open },
          createElement("summary", { className: "text", id: `${id}-summary` }, label),
        )
      : createElement("p", { className: "text" }, label);
    (elementsById.get(parent) ?? tree).append(element);
    elementsById.set(id, element);
  }
  return tree;
}

const createNodeLabel = ({ size, description }) => [
  createElement("b", {}, `${formatValue(size)} `),
  description,
];

function createLayerCard() {
  if (!content.layers.length) return "";
  const reportedDepth = content.layers.findIndex((layer) => layer.every((node) => "cluster" in node));
  const nodes = content.layers.flatMap((layer, depth) =>
    layer.map((node) => ({
      id: `layer-${depth}-${node.id}`,
      parent: `layer-${depth - 1}-${node.parent}`,
      label: [depth === reportedDepth && createClusterLink(node.cluster), " ", ...createNodeLabel(node)],
      isOpen: content.kind === "docs" && depth < reportedDepth,
    })),
  );
  const sizes = content.layers.map((layer) => layer.length).join(", ");
  return createCard(
    "Layers",
    `From coarse to fine, with ${sizes} clusters. The reported ones have an id.`,
    createTree(nodes),
  );
}

function createConceptTreeCard() {
  if (!content.concept_tree.length) return "";
  const nodes = content.concept_tree.map((concept) => ({
    id: `concept-${concept.id}`,
    parent: `concept-${concept.parent}`,
    label: createNodeLabel(concept),
    isOpen: concept.depth === 0,
  }));
  const caption = "Each concept divides into narrower ones. Click one to expand or collapse it.";
  return createCard("COBWEB's concepts", caption, createTree(nodes));
}

function createHeatCell(entry) {
  if (!entry) return "";
  const opacity = 0.7 * Math.min(Math.abs(entry.standing) / SATURATED_Z_SCORE, 1);
  const mean = entry.kind === "time" ? formatTime(entry.mean) : formatValue(entry.mean);
  return createElement(
    "span",
    {
      className: "heat",
      style: `background: rgb(${entry.standing > 0 ? "236 110 43" : "63 134 216"} / ${opacity})`,
      title: `${formatValue(entry.standing)} standard deviations from the overall mean`,
    },
    "mean" in entry ? mean : `${entry.value} (${formatPercent(entry.share)})`,
  );
}

function createHeatMapCard() {
  const clusters = getSelectedClusters().filter((cluster) => cluster.profile?.length);
  if (!clusters.length) return "";
  const displayedClusters = clusters.slice(0, MAX_CARD_CLUSTERS);
  const entriesByColumn = Map.groupBy(
    displayedClusters.flatMap((cluster) => cluster.profile),
    (entry) => entry.column,
  );
  const computeContrast = (column) =>
    sumValues(entriesByColumn.get(column).map((entry) => entry.standing ** 2));
  const columns = [...entriesByColumn.keys()]
    .sort((a, b) => computeContrast(b) - computeContrast(a))
    .slice(0, MAX_HEAT_MAP_COLUMNS);
  const rows = displayedClusters.map(({ id, profile }) => [
    createClusterLink(id),
    ...columns.map((column) => createHeatCell(profile.find((entry) => entry.column === column))),
  ]);
  const caption =
    "Each cluster's mean or typical value: orange is above the overall mean, blue is below. " +
    "The most distinctive columns come first, and a cell is empty if its column is not in the cluster's profile.";
  return createCard(
    "Clusters by column",
    caption + describeLimit(MAX_CARD_CLUSTERS, clusters.length),
    createTable(["id", ...columns], rows),
  );
}

function createCentroidCard() {
  const clusters = getSelectedClusters()
    .filter((cluster) => cluster.centre)
    .slice(0, MAX_CARD_CLUSTERS);
  if (!clusters.length) return "";
  const columns = Object.keys(clusters[0].centre);
  const rows = clusters.map(({ id, size, centre }) => [
    createClusterLink(id),
    size,
    ...columns.map((name) => centre[name]),
  ]);
  const caption = "Each cluster's mean, or its most frequent value, in the data's own units.";
  return createCard("Centroid table", caption, createTable(["id", "size", ...columns], rows));
}

function renderStructure() {
  replaceContent(
    "#structure .lead",
    createHeatMapCard(),
    createStoryCard(),
    createKeywordCard(),
    createLayerCard(),
  );
  replaceContent("#structure .tables", createCentroidCard(), createConceptTreeCard());
}
