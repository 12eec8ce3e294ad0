// Queries of the counts by series and time bucket. A series is a cluster, service, level and facet list.

const ALL_TIME = { since: -Infinity, until: Infinity };

class Counts {
  constructor(activity) {
    Object.assign(this, activity);
    this.seriesCount = this.series.clusters.length;
    this.cellSeries = new Int32Array(this.counts.length);
    this.cellTimes = new Float64Array(this.counts.length);
    this.firstTimes = new Float64Array(this.seriesCount).fill(Infinity);
    this.lastTimes = new Float64Array(this.seriesCount).fill(-Infinity);
    let key = 0;
    this.key_deltas.forEach((delta, cell) => {
      key += delta;
      const series = Math.floor(key / this.buckets.length);
      const time = this.buckets[key % this.buckets.length];
      this.cellSeries[cell] = series;
      this.cellTimes[cell] = time ?? -Infinity; // Only a window without a start includes these.
      if (time === null) return;
      this.firstTimes[series] = Math.min(this.firstTimes[series], time);
      this.lastTimes[series] = time;
    });
  }

  getBucketWidth(time) {
    return this.widths[this.cutoffs.filter((cutoff) => time < cutoff).length];
  }

  roundTime(time, round = Math.round) {
    const width = this.getBucketWidth(time);
    return round(time / width) * width;
  }

  /** The bounds of all buckets, without stray times. */
  get extent() {
    const [start, end] = this.range;
    return { since: this.roundTime(start, Math.floor), until: this.roundTime(end, Math.ceil) };
  }

  isExactFrom(since) {
    const isCounted = this.estimated_until === null || since > this.estimated_until;
    return isCounted && (this.has_exact_times || since === -Infinity);
  }

  /** Return for each series whether it has `service`, and `minLevel` or a worse one. */
  selectSeries(service, minLevel) {
    const { services, levels } = this.series;
    return levels.map(
      (level, index) => level >= minLevel && (!service || this.services[services[index]] === service),
    );
  }

  sumSeries({ since, until }, mask) {
    const totals = new Float64Array(this.seriesCount);
    const { cellTimes, cellSeries, counts } = this;
    for (let cell = 0; cell < counts.length; cell++) {
      const isSelected = cellTimes[cell] >= since && cellTimes[cell] < until && mask[cellSeries[cell]];
      if (isSelected) totals[cellSeries[cell]] += counts[cell];
    }
    return totals;
  }

  /** Return a map from each key in `getKeys(series)` to the sum of its series' `totals`. */
  groupTotals(totals, getKeys) {
    const groups = new Map();
    totals.forEach((count, series) => {
      if (count) for (const key of getKeys(series)) groups.set(key, (groups.get(key) ?? 0) + count);
    });
    return groups;
  }

  /** Return a map from cluster id to its count, worst level, and first and last bucket. */
  summarizeClusters(totals) {
    const summaries = new Map();
    totals.forEach((count, series) => {
      if (!count) return;
      const id = this.series.clusters[series];
      const summary = summaries.get(id) ?? { count: 0, level: 0, first: Infinity, last: -Infinity };
      summary.count += count;
      summary.level = Math.max(summary.level, this.series.levels[series]);
      summary.first = Math.min(summary.first, this.firstTimes[series]);
      summary.last = Math.max(summary.last, this.lastTimes[series]);
      summaries.set(id, summary);
    });
    return summaries;
  }

  /** Return about `maxCount` equal bins or fewer over a window, each a whole number of buckets. */
  chooseBins({ since, until }, maxCount) {
    const bucketWidth = this.getBucketWidth(since);
    const minWidth = (until - since) / maxCount;
    const width =
      [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400].find(
        (width) => width >= minWidth && width % bucketWidth === 0,
      ) ?? Math.ceil(minWidth / Math.max(bucketWidth, 86400)) * Math.max(bucketWidth, 86400);
    const start = Math.floor(since / width) * width;
    return { since, until, start, width, count: Math.max(Math.ceil((until - start) / width), 1) };
  }

  /** Return a map from `getKey(series)` to its count in each bin. An undefined key omits the series. */
  sumBins(bins, mask, getKey) {
    const groups = new Map();
    const rows = mask.map((isSelected, series) => {
      const key = isSelected ? getKey(series) : undefined;
      if (key !== undefined && !groups.has(key)) groups.set(key, new Array(bins.count).fill(0));
      return groups.get(key);
    });
    const { cellTimes, cellSeries, counts } = this;
    for (let cell = 0; cell < counts.length; cell++) {
      const row = rows[cellSeries[cell]];
      if (row && cellTimes[cell] >= bins.since && cellTimes[cell] < bins.until)
        row[Math.floor((cellTimes[cell] - bins.start) / bins.width)] += counts[cell];
    }
    return groups;
  }
}
