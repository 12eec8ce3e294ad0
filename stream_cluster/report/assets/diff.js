// Compares a range with the time before it, by the rules and thresholds of `stream-cluster diff`.

const CHANGE_KINDS = ["new", "grown", "shrunk", "gone"];

function chooseBaseline({ since, until }, minRecordCount, mask) {
  const { maxBaselineRatio, baselineGrowthFactor } = content.diff_thresholds;
  const streamStart = counts.extent.since;
  for (let duration = maxBaselineRatio * (until - since); ; duration *= baselineGrowthFactor) {
    const baseline = { since: counts.roundTime(since - duration), until: since };
    if (baseline.since <= streamStart) return { since: Math.min(streamStart, since), until: since };
    if (sumValues(counts.sumSeries(baseline, mask)) >= minRecordCount) return baseline;
  }
}

/** Return the baseline, both totals, and the changed clusters, with the worst level first. */
function computeDiff(range, mask) {
  const thresholds = content.diff_thresholds;
  const afterTotals = counts.sumSeries(range, mask);
  const currentTotal = sumValues(afterTotals);
  const baseline = chooseBaseline(range, currentTotal, mask);
  const beforeTotals = counts.sumSeries(baseline, mask);
  const baselineTotal = sumValues(beforeTotals);
  const earlierTotals = counts.sumSeries({ since: -Infinity, until: range.since }, mask);
  const [before, after, earlier, lifetimes] = [
    beforeTotals,
    afterTotals,
    earlierTotals,
    counts.sumSeries(ALL_TIME, mask),
  ].map((totals) => counts.summarizeClusters(totals));
  const duration = range.until - range.since;
  const hasHistory = range.since - thresholds.earlyStartTolerance * duration > counts.extent.since;
  const ratio = currentTotal / baselineTotal;
  const rows = [...lifetimes]
    .filter(([id]) => id >= 0)
    .map(([id, { first, last }]) => ({
      id,
      before: before.get(id)?.count ?? 0,
      after: after.get(id)?.count ?? 0,
      factor: (after.get(id)?.count ?? 0) / ratio / (before.get(id)?.count ?? 0),
      level: (after.get(id) ?? before.get(id))?.level ?? 0,
      isMuted: Boolean(findCluster(id)?.muted),
      hasExisted: earlier.has(id),
      start: hasHistory ? (first - range.since) / duration : -Infinity,
      end: (last + counts.getBucketWidth(last) - range.since) / duration,
    }));
  const createdIds = content.events
    .filter((event) => ["born", "split"].includes(event.type) && event.time >= range.since)
    .flatMap((event) => event.clusters.slice(event.type === "split" ? 1 : 0));
  const context = {
    ratio,
    createdIds: new Set(createdIds),
    medianFactor: computeMedianFactor(rows),
    sampledFraction: counts.isExactFrom(baseline.since) ? 1 : counts.sampled_fraction,
  };
  const facetRows =
    counts.estimated_until === null ? findNewFacets(earlierTotals, afterTotals, earlier) : new Map();
  const changes = rows.flatMap((row) => {
    const kind = currentTotal ? classifyChange(row, context) : null;
    const facetRow = kind !== "new" && facetRows.get(row.id);
    return [kind && { ...row, kind }, facetRow && { ...row, ...facetRow, kind: "new" }].filter(Boolean);
  });
  changes.sort(
    (a, b) =>
      CHANGE_KINDS.indexOf(a.kind) - CHANGE_KINDS.indexOf(b.kind) ||
      b.level - a.level ||
      Math.max(b.before, b.after) - Math.max(a.before, a.after) ||
      a.id - b.id,
  );
  return { baseline, baselineTotal, currentTotal, changes };
}

/** When one cluster floods the stream, the fractions of all others fall, but they have not shrunk. */
function computeMedianFactor(rows) {
  const { minSteadyRecords, minSteadyClusters } = content.diff_thresholds;
  const factors = rows
    .filter((row) => !row.isMuted && Math.min(row.before, row.after) >= minSteadyRecords)
    .map((row) => row.factor)
    .sort((a, b) => a - b);
  const middle = (factors.length - 1) / 2;
  return factors.length < minSteadyClusters
    ? 1
    : (factors[Math.floor(middle)] + factors[Math.ceil(middle)]) / 2;
}

/** A z-test for two Poisson counts. `ratio` is the range's total over the baseline's. */
function classifyChange(row, { ratio, createdIds, medianFactor, sampledFraction }) {
  const { minExpectedRecords, minZScore, minChangeFactor, earlyStartTolerance, minNewClusterFactor } =
    content.diff_thresholds;
  if (ratio === Infinity) return row.after && !row.hasExisted ? "new" : null;
  const observedFraction = counts.has_templates ? 1 : sampledFraction;
  const expected = row.before * ratio;
  if (!row.after) return expected * observedFraction >= minExpectedRecords ? "gone" : null;
  if (!row.hasExisted)
    return observedFraction === 1 || (row.after / ratio) * observedFraction >= minExpectedRecords
      ? "new"
      : null;
  const margin = minZScore * Math.sqrt(((row.before + row.after) * ratio) / sampledFraction);
  if (row.after - expected > margin && row.factor >= minChangeFactor * Math.max(medianFactor, 1)) {
    const isCreated = createdIds.has(row.id) && !counts.has_templates && row.factor >= minNewClusterFactor;
    return row.start >= -earlyStartTolerance || isCreated ? "new" : "grown";
  }
  if (expected - row.after > margin && row.factor * minChangeFactor <= Math.min(medianFactor, 1)) {
    const inactiveFraction = counts.has_templates ? 1 - row.end : 0;
    return inactiveFraction > 0.5 && expected * inactiveFraction >= minExpectedRecords ? "gone" : "shrunk";
  }
  return null;
}

/** Return by cluster id the facets and levels that a known cluster has only in `afterTotals`. */
function findNewFacets(earlierTotals, afterTotals, earlierSummaries) {
  const { clusters, levels, facets } = counts.series;
  const getFacets = (series) => counts.facets[facets[series]];
  const knownFacets = counts.groupTotals(earlierTotals, (series) =>
    getFacets(series).map((facet) => `${clusters[series]} ${facet}`),
  );
  const rows = new Map();
  afterTotals.forEach((count, series) => {
    const id = clusters[series];
    if (!count || earlierTotals[series] || !earlierSummaries.has(id)) return;
    const newFacets = getFacets(series).filter((facet) => !knownFacets.has(`${id} ${facet}`));
    if (
      levels[series] >= Math.max(earlierSummaries.get(id).level + 1, content.diff_thresholds.minChangedLevel)
    )
      newFacets.push(`level=${content.levels[levels[series]]}`);
    if (!newFacets.length) return;
    const row = rows.get(id) ?? { after: 0, level: 0, facets: [] };
    rows.set(id, {
      before: 0,
      after: row.after + count,
      level: Math.max(row.level, levels[series]),
      facets: [...new Set([...row.facets, ...newFacets])].sort(),
    });
  });
  return rows;
}
