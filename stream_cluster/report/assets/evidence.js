// The cards of the evidence section: why this partition, its indices, and its anomalous records.

const NEARBY_K_DISTANCE = 2;

function describeRival(chosen, rivals, direction) {
  if (!rivals.length) return `No candidate with ${direction} clusters reached the final ranking.`;
  const [{ k, method, score }] = rivals;
  const margin = chosen.score - score;
  const comparison = margin ? `${formatValue(Math.abs(margin))} ${margin > 0 ? "less" : "more"}` : "the same";
  return `The best with ${direction} clusters is ${method} with ${k}, which scores ${comparison}.`;
}

/** Return an account of the choice of k, and a table of the best candidate at each nearby k. */
function createRivalAccount(leaderboard) {
  const chosen = leaderboard.find(({ k }) => k === content.k);
  if (!chosen) return [];
  const account = [
    `The best candidate with ${formatCount(chosen.k, "cluster")} is ${chosen.method}, which scores ${formatValue(chosen.score)}.`,
    chosen.k > 1
      ? describeRival(
          chosen,
          leaderboard.filter(({ k }) => k < chosen.k),
          "fewer",
        )
      : "",
    describeRival(
      chosen,
      leaderboard.filter(({ k }) => k > chosen.k),
      "more",
    ),
  ];
  const curveKs = content.curves?.k ?? [];
  const kMeans = charts.get("indices_by_k")?.figure.data.find((trace) => trace.name === "silhouette");
  const nearbyKs = [...curveKs, ...(kMeans?.x ?? [])].filter(
    (k) => Math.abs(k - chosen.k) <= NEARBY_K_DISTANCE,
  );
  const rows = [...new Set([...nearbyKs, ...leaderboard.map(({ k }) => k)])]
    .sort((a, b) => a - b)
    .map((k) => {
      const best = leaderboard.find((entry) => entry.k === k);
      const varianceLeft = content.curves?.variance_left?.[curveKs.indexOf(k)];
      const label = k === chosen.k ? createElement("b", {}, `${k} (chosen)`) : k;
      return [
        label,
        best?.method,
        best?.score,
        best?.silhouette,
        kMeans?.customdata[kMeans.x.indexOf(k)],
        varianceLeft && formatPercent(varianceLeft),
      ];
    });
  return [
    createElement("p", { className: "text" }, account.join(" ")),
    createTable(
      ["k", "best candidate", "score", "silhouette", "silhouette of k-means", "variance that k-means leaves"],
      rows,
    ),
  ];
}

function createSelectionCard() {
  if (!content.reason) return "";
  const leaderboard = content.leaderboard ?? [];
  const columns = Object.keys(leaderboard[0] ?? {});
  const rows = leaderboard.map((entry) => columns.map((name) => entry[name]));
  return createCard(
    `Why ${formatCount(content.k, "cluster")}`,
    `Clustered as ${content.kind}, with ${content.algorithm}.`,
    createElement("p", { className: "text" }, content.reason),
    createRivalAccount(leaderboard),
    rows.length > 0 && [
      createElement("h4", {}, "All candidates, by descending score"),
      createTable(columns, rows),
    ],
    (content.notes ?? []).map(createNote),
  );
}

function createIndexCard() {
  const definedIndices = Object.entries(content.indices).filter(([, value]) => value !== null);
  if (!definedIndices.length) return "";
  const basis = content.exact ? "Measured on every record." : "Measured on a sample.";
  const caption = `${basis} Higher is better for silhouette, calinski_harabasz, dunn and ari; lower for davies_bouldin and the ratios.`;
  return createCard(
    "Indices",
    caption,
    createTable(
      definedIndices.map(([name]) => name),
      [definedIndices.map(([, value]) => value)],
    ),
  );
}

function createAnomalyCard() {
  const selectedIds = new Set([-1, ...selection.rows.map((row) => row.id)]);
  const records = (content.unusual ?? []).filter(({ cluster }) =>
    selectedIds.has(findCluster(cluster)?.id ?? cluster),
  );
  if (!records.length) return "";
  const rows = records.map(({ row, cluster, score, record }) => [
    row,
    createClusterLink(cluster),
    score,
    record?.title ?? record,
  ]);
  return createCard(
    "Most unusual records",
    "The sampled records of the whole stream that fit their cluster least.",
    createTable(["row", "cluster", "score", "record"], rows),
  );
}

function createExpectationCard() {
  if (!content.expectations?.length) return "";
  const rows = content.expectations.map(({ met, expected, found }) => [
    met ? "ok" : createBadge("error"),
    expected,
    found,
  ]);
  return createCard(
    "Expectations",
    "The scenario's expected and actual results.",
    createTable(["", "expected", "found"], rows),
  );
}

function renderEvidence() {
  replaceContent(
    "#evidence .tables",
    createExpectationCard(),
    createSelectionCard(),
    createIndexCard(),
    createAnomalyCard(),
  );
}
