// Dashboard only: API polling, the status line, the snapshot slider and the edit forms.

const POLL_INTERVAL_MS = 2000;
const STATUS_TIMEOUT_SECONDS = 5;
const REQUEST_TIMEOUT_SECONDS = 120;
const MIN_STALLED_SECONDS = 60;
const FIGURE_REFRESH_INTERVAL_MS = 20000;
const SEARCH_DEBOUNCE_MS = 150;
const live = {
  overviewVersion: "",
  figuresVersion: "",
  figuresUpdatedAt: -Infinity,
  figureError: "",
  isDrawing: false,
  lastRequestId: 0,
  recordLists: new Map(), // By URL, for the current content.
};

/** Return the response's JSON. An error's message names its cause. */
async function callApi(path, { body, timeoutSeconds = REQUEST_TIMEOUT_SECONDS } = {}) {
  // With X-Requested-With, a refusal reaches this script instead of opening a password prompt.
  const headers = { "X-Requested-With": "fetch", ...(body && { "Content-Type": "application/json" }) };
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  let response, text;
  try {
    // The URL is relative, to work behind a proxy, and omits credentials, which fetch rejects.
    const url = new URL(path, location.origin + location.pathname);
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(1000 * timeoutSeconds) });
    text = await response.text();
  } catch (error) {
    throw new Error(
      error.name === "TimeoutError"
        ? `The daemon did not answer within ${timeoutSeconds} s: it is frozen or overloaded.`
        : "The daemon cannot be reached: it has stopped, or the network is down.",
    );
  }
  if (response.ok) return JSON.parse(text);
  const { status } = response;
  const detail = response.headers.get("Content-Type")?.includes("json")
    ? JSON.parse(text).detail
    : response.statusText;
  const cause = Array.isArray(detail)
    ? detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}`).join("; ")
    : detail;
  const message =
    status === 401
      ? "The daemon refused the token. Reload the page to enter it again."
      : `The request failed with status ${status}: ${cause}`;
  throw new Error(message);
}

const createErrorMessage = (text, title = "") =>
  createElement("span", { className: "error-message text", title }, text);
const showRequestError = (error) => replaceContent("#status", createErrorMessage(error.message));

async function fetchRecordList({ range, service, minLevel }, words, clusterId) {
  const parameters = {
    cluster: clusterId,
    start: range?.since,
    end: range?.until,
    end_row: content.past ? content.records.read : undefined,
    service: service || undefined,
    level: content.levels[minLevel] ?? undefined,
    words: words.join(" "),
  };
  const path = `api/page/records?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== undefined))}`;
  const slot = clusterId === undefined ? "search" : "cluster";
  if (live.recordLists.get(slot)?.path !== path) {
    const entry = { path };
    // A request that a later keystroke supersedes is never sent, and resolves to the later one's result.
    entry.list = new Promise((resolve) => setTimeout(resolve, words.length ? SEARCH_DEBOUNCE_MS : 0)).then(
      () => {
        const latest = live.recordLists.get(slot) ?? entry;
        return latest === entry ? callApi(path) : latest.list;
      },
    );
    entry.list.catch(() => live.recordLists.get(slot) === entry && live.recordLists.delete(slot));
    live.recordLists.set(slot, entry);
  }
  return live.recordLists.get(slot).list;
}

async function refreshOverview() {
  const requestId = ++live.lastRequestId;
  const fetched = await callApi(
    /^[1-9]\d*$/.test(route.snapshot) ? `api/page?snapshot=${route.snapshot}` : "api/page",
  );
  if (requestId !== live.lastRequestId || !fetched.clusters) return;
  live.recordLists.clear();
  await renderPage(fetched);
}

async function refreshFigures(version) {
  const isDue =
    version !== live.figuresVersion &&
    performance.now() >= live.figuresUpdatedAt + FIGURE_REFRESH_INTERVAL_MS;
  if (live.isDrawing || !selection || content.past || !isDue) return;
  live.isDrawing = true;
  try {
    await renderFigures(await callApi("api/page/figures"));
    Object.assign(live, { figuresVersion: version, figureError: "" });
  } catch (error) {
    live.figureError = `The figures were not updated. ${error.message}`;
  } finally {
    Object.assign(live, { isDrawing: false, figuresUpdatedAt: performance.now() });
  }
}

function renderStatus(status) {
  const formatNames = (paths, count) =>
    paths[0].split("/").pop() + (count > 1 ? ` and ${count - 1} more` : "");
  const setAside = Object.entries(status.set_aside);
  const missing = status.missing_files;
  const isStalled = status.stalled_seconds >= MIN_STALLED_SECONDS;
  const parts = [
    isStalled
      ? createErrorMessage(
          `frozen: learning has made no progress for ${formatValue(Math.round(status.stalled_seconds))} s`,
        )
      : "live",
    `${formatValue(status.read)} read`,
    !isStalled && `${formatValue(Math.round(status.rate))} a second`,
    createElement(
      "span",
      { title: "In bytes for files, and in messages for Kafka." },
      `lag ${formatValue(sumValues(Object.values(status.lag)))}`,
    ),
    !status.records.read && "waiting for the first snapshot",
    missing.length &&
      createErrorMessage(`missing file: ${formatNames(missing, missing.length)}`, missing.join("\n")),
    setAside.length &&
      createErrorMessage(
        `set aside: ${formatNames(setAside[0], status.set_aside_count)} (${setAside[0][1]})`,
        setAside.map(([name, cause]) => `${name}: ${cause}`).join("\n"),
      ),
    live.figureError && createErrorMessage(live.figureError),
  ];
  replaceContent(
    "#status",
    ...parts
      .filter(Boolean)
      .flatMap((part) => [" · ", part])
      .slice(1),
  );
}

async function pollStatus() {
  try {
    if (!document.hidden) {
      const status = await callApi("api/page/status", { timeoutSeconds: STATUS_TIMEOUT_SECONDS });
      renderStatus(status);
      const version = `${status.snapshots} ${status.records.read} ${status.edits}`;
      if (version !== live.overviewVersion) await refreshOverview();
      live.overviewVersion = version;
      refreshFigures(version);
    }
  } catch (error) {
    showRequestError(error);
  }
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}

function renderSnapshotSlider() {
  const { moments, past } = content;
  const index = past ? moments.findIndex(([number]) => number === past) : moments.length - 1;
  findElement("#snapshot-slider").hidden = moments.length < 2;
  Object.assign(findElement("#snapshot-slider input"), { max: moments.length - 1, value: index });
  const time = past && moments[index][1];
  findElement("#snapshot-slider output").textContent = past
    ? `snapshot ${past}, up to ${formatTime(time)} ${formatZone()}`
    : "the latest snapshot; drag to see earlier ones";
  Object.assign(findElement("#snapshot-slider a"), {
    hidden: !past,
    href: past ? buildUrl({ ...NO_RANGE, snapshot: "", since: formatIsoTime(time + 1) }) : "#",
  });
}

findElement("#snapshot-slider input").oninput = ({ target }) =>
  navigate(
    { snapshot: target.value === target.max ? "" : content.moments[target.value][0] },
    { replace: true },
  );

/** The forms are never replaced, so a refresh keeps what is being typed. */
function renderEditForms(cluster, isAnotherCluster) {
  findElement("#edits").hidden = !isLive || Boolean(cluster.gone || content.past);
  findElement("[data-action=unmerge]").hidden = !cluster.merged?.length;
  findElement("[data-action=mute] button").textContent = cluster.muted ? "Unmute" : "Mute";
  if (!isAnotherCluster) return;
  findElement("#new-name").value = cluster.name ?? "";
  findElement("#merge-ids").value = "";
  findElement("#edits .error-message").textContent = "";
}

findElement("#edits").onsubmit = async (event) => {
  event.preventDefault();
  const { action } = event.target.dataset;
  const bodies = {
    rename: { name: findElement("#new-name").value },
    merge: { clusters: (findElement("#merge-ids").value.match(/\d+/g) ?? []).map(Number) },
    unmerge: {},
    mute: { muted: !findCluster(dialogState.id).muted },
  };
  const errorMessage = findElement("#edits .error-message");
  try {
    await callApi(`api/clusters/${dialogState.id}/${action}`, { body: bodies[action] });
    errorMessage.textContent = "";
    await refreshOverview();
  } catch (error) {
    errorMessage.textContent = error.message;
  }
};
