// Finds and exports retained records. A report embeds them; the dashboard requests those of the view.

const decodedLists = new WeakMap();
const splitWords = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
const hasAllWords = (lowerCaseText, words) => words.every((word) => lowerCaseText.includes(word));

function decodeRecords(list) {
  if (!decodedLists.has(list)) {
    const records = list.rows.map((row) => Object.fromEntries(list.fields.map((name, i) => [name, row[i]])));
    for (const record of records) record.lowerCaseText = record.text.toLowerCase();
    records.sort((a, b) => (b.time ?? -Infinity) - (a.time ?? -Infinity) || b.row - a.row);
    decodedLists.set(list, records);
  }
  return decodedLists.get(list);
}

/** Return the records that pass `filter` and contain `words`, latest first. `clusterId` may be undefined. */
async function findRecords(filter, words, clusterId) {
  const list = isLive ? await fetchRecordList(filter, words, clusterId) : content.record_list;
  const { range, service, minLevel } = filter;
  const records = decodeRecords(list).filter(
    (record) =>
      (clusterId === undefined || record.cluster === clusterId) &&
      (!range || (record.time !== null && record.time >= range.since && record.time < range.until)) &&
      (!service || record.service === service) &&
      record.level >= minLevel &&
      hasAllWords(record.lowerCaseText, words),
  );
  return { records, isComplete: list.is_complete };
}

/** Spreadsheets evaluate a cell that starts with one of these characters, unless an apostrophe precedes it. */
const formatCsvCell = (value) =>
  typeof value === "string"
    ? `"${value.replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'").replaceAll('"', '""')}"`
    : (value ?? "");

function exportRecords(records, format) {
  const objects = records.toReversed().map(({ time, cluster, service, level, facets, row, line, text }) => ({
    time: time === null ? null : formatIsoTime(time),
    cluster,
    service: service || null,
    level: content.levels[level],
    facets: facets || null,
    row,
    line: line || null,
    text,
  }));
  const csvRows = [Object.keys(objects[0]), ...objects.map(Object.values)];
  const parts =
    format === "csv"
      ? ["\uFEFF", ...csvRows.map((row) => `${row.map(formatCsvCell).join(",")}\r\n`)]
      : objects.map((object) => `${JSON.stringify(object)}\n`);
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  createElement("a", { href, download: `cluster-${records[0].cluster}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
