// Times are epoch seconds. All are displayed in the records' zone, never in the browser's.

const DURATION_UNITS = { d: 86400, h: 3600, min: 60, s: 1 };

const formatTime = (time) =>
  new Date(1000 * (time + content.utc_offset)).toISOString().slice(0, 19).replace("T", " ");
const formatIsoTime = (time) => new Date(1000 * time).toISOString().replace(".000", "");

/** Parse an ISO 8601 time, which is in the page's zone unless it names one. Return null if it is invalid. */
function parseTime(text) {
  const [, date, clock = "00:00", zone] =
    text.trim().match(/^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+))?(Z|[+-]\d\d:\d\d)?$/) ?? [];
  const time = Date.parse(`${date}T${clock}${zone ?? "Z"}`) / 1000 - (zone ? 0 : content.utc_offset);
  return date && Number.isFinite(time) ? time : null;
}

function formatZone() {
  const offset = content.utc_offset;
  const clock = new Date(1000 * Math.abs(offset)).toISOString().slice(11, 16);
  return offset ? `UTC${offset > 0 ? "+" : "-"}${clock}` : "UTC";
}

function formatDuration(seconds) {
  const [unit, size] = Object.entries(DURATION_UNITS).find(([, size]) => seconds % size === 0);
  return `${seconds / size} ${unit}`;
}

function formatTimeRange(since, until) {
  const [start, end] = [since, until].map(formatTime);
  return `${start} to ${start.slice(0, 10) === end.slice(0, 10) ? end.slice(11) : end}`;
}
