// The state of the view is the fragment of the URL, so every view can be shared and revisited.

const ROUTE_KEYS = "since until last service level stack q sort cluster find snapshot section".split(" ");
const NO_RANGE = { since: "", until: "", last: "" };
let route = readRoute();

function readRoute() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(ROUTE_KEYS.map((key) => [key, parameters.get(key) ?? ""]));
}

function buildUrl(changes) {
  const entries = Object.entries({ ...route, ...changes }).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(entries).toString().replaceAll("%3A", ":")}`;
}

/** Apply `changes` to the route. `replace` adds no history entry, as for each keystroke of a search. */
function navigate(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", buildUrl(changes));
  return applyRoute();
}

function applyRoute() {
  const previousRoute = route;
  route = readRoute();
  if (isLive && route.snapshot !== previousRoute.snapshot) return refreshOverview().catch(showRequestError);
  return content && renderView();
}

const selectRange = (since, until) =>
  navigate({ since: formatIsoTime(since), until: formatIsoTime(until), last: "" });
const openCluster = (id) => id >= 0 && navigate({ cluster: id, find: "" });

addEventListener("hashchange", applyRoute);
