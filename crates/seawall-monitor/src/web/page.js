// What the page shows, and its polling. It follows draw.js in one script.

/** @typedef {(figures: Figures) => Content | undefined} Cell */
/**
 * @typedef {object} View
 * @property {Point[]} history
 * @property {Record<string, Record<string, Figures> | undefined>} tables
 * @property {{owner: string, key: string, rate: number}[]} hot_keys
 * @property {Ring[]} rings
 * @property {string[]} troubles
 */

const KEPT_POINTS = 600;
const MOST_ROWS = 50;

/** @type {(base: number, units: string[]) => Format} */
const scaled = (base, units) => (value) => {
  const step = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value * 1.0005) / Math.log(base))));
  const figure = value / base ** step;
  return `${Number(figure < 1 ? figure.toFixed(2) : figure.toPrecision(3))}${units[step]}`;
};
const count = scaled(1000, ["", "k", "M", "G"]);
const bytes = scaled(1000, [" B", " kB", " MB", " GB"]);
/** @type {Format} */
const time = (seconds) => (seconds === 0 ? "0" : scaled(1000, [" µs", " ms", " s"])(seconds * 1e6));
/** @type {Format} */
const percent = (part) => `${(Math.min(part, 1) * 100).toFixed(1)}%`;

/** @type {(figure: string, format?: Format) => Cell} */
const plain = (figure, format = count) => (figures) => (figure in figures ? format(figures[figure] ?? 0) : undefined);
/** @type {(figure: string, format?: Format, limit?: number) => Cell} */
const harm = (figure, format = count, limit = 0) => (figures) => {
  const value = figures[figure];
  return value === undefined ? undefined : element("span", value > limit ? "bad" : "", format(value));
};
/** @type {(figure: string, whole: string) => Cell} */
const ratio = (figure, whole) => (figures) => (figures[whole] ? percent((figures[figure] ?? 0) / figures[whole]) : undefined);
/** @type {(figure: string, bound: string, format: Format) => Cell} */
const within = (figure, bound, format) => (figures) =>
  bound in figures ? `${format(figures[figure] ?? 0)} of ${format(figures[bound] ?? 0)}` : undefined;
/** @type {(figure: string, words: string[], good: number) => Cell} */
const state = (figure, words, good) => (figures) =>
  element("span", figures[figure] === good ? "" : "bad", words[figures[figure] ?? 0]);

/** @type {[needs: string, title: string, cell: Cell, remark: string][]} */
const TILES = [
  ["Reads", "Reads", plain("Reads"), "keys a second"],
  ["Reads", "Kept off the origin", ratio("LoadsSaved", "Reads"), "of reads needed no load"],
  ["LoadTime", "Loads on the origin", plain("LoadTime"), "queries a second"],
  ["LoadTime", "Load time", plain("LoadTime.p99", time), "99th percentile"],
  ["LoadTime", "Failed or refused", harm("LoadsLost"), "loads a second"],
  ["ServerRequests", "Requests", plain("Requests"), "keys a second"],
  ["ServerRequests", "Hit ratio", ratio("ProxyHits", "ProxyReads"), "of reads found a value"],
  ["ServerRequests", "Misses", plain("ServerMisses"), "a second, likely to reach the origin"],
  ["ServerRequests", "Errors", harm("ForwardErrors"), "requests a second with no reply"],
  ["Clients", "Clients", plain("Clients"), "connected"],
  ["FollowerLag", "Follower lag", harm("FollowerLag", time, 2), "from commit to invalidation"],
  ["FollowedRows", "Changes", plain("FollowedRows"), "rows a second"],
  ["QueuedInvalidations", "Queued invalidations", harm("QueuedInvalidations"), "yet to reach a node"],
];

/** @type {Chart[]} */
const CHARTS = [
  { title: "Who answers reads", unit: "keys a second", format: count, stacked: true, lines: [
    ["origin", "Loads", "amber"], ["shared", "Shared", "violet"], ["filter", "Filtered", "slate"],
    ["remote", "Hits.remote", "teal"], ["local", "Hits.local", "blue"]] },
  { title: "Loads on the origin", unit: "a second", format: count, lines: [
    ["loads", "LoadTime", "amber"], ["failed", "LoadErrors", "red"], ["refused", "Refusals", "violet"]] },
  { title: "Load time", format: time, lines: [["p99", "LoadTime.p99", "amber"], ["median", "LoadTime.p50", "blue"]] },
  { title: "Who answers reads", unit: "keys a second", format: count, stacked: true, lines: [
    ["miss", "ServerMisses", "amber"], ["server", "ServerHits", "teal"], ["proxy", "HotHits", "blue"]] },
  { title: "Requests to servers", unit: "a second", format: count, lines: [
    ["sent", "ServerRequests", "blue"], ["no reply", "ForwardErrors", "red"]] },
  { title: "Clients and queues", format: count, lines: [["clients", "Clients", "blue"], ["waiting requests", "ServerQueue", "amber"]] },
  { title: "Changes followed", unit: "a second", format: count, lines: [
    ["rows", "FollowedRows", "blue"], ["broad invalidations", "FollowedBroadly", "red"]] },
  { title: "Lag", format: time, lines: [["follower", "FollowerLag", "amber"], ["coherence", "CoherenceLag", "teal"]] },
  { title: "Remote requests", unit: "a second", format: count, lines: [
    ["get", "NodeRequests.get", "teal"], ["put", "NodeRequests.put", "blue"],
    ["delete", "NodeRequests.delete", "violet"], ["failed", "NodeErrors", "red"]] },
  { title: "Remote round trip", format: time, lines: [["p99", "RoundTrip.p99", "amber"], ["median", "RoundTrip.p50", "teal"]] },
  { title: "Stale, absent and evicted", unit: "a second", format: count, lines: [
    ["stale answers", "Stale", "amber"], ["absent answers", "Absent", "violet"], ["evictions", "Evictions", "slate"]] },
  { title: "Queues", format: count, lines: [
    ["invalidations", "QueuedInvalidations", "red"], ["loads", "QueuedLoads", "amber"], ["refreshes", "RefreshQueue", "blue"]] },
  { title: "Memory", format: bytes, lines: [["process", "Resident", "slate"], ["weighed values", "Bytes", "blue"]] },
];

/** @type {[label: string, title: string, order: string, columns: Record<string, Cell>][]} */
const TABLES = [
  ["cache", "Caches", "Reads", {
    "reads/s": plain("Reads"), local: ratio("Hits.local", "Reads"), remote: ratio("Hits.remote", "Reads"),
    "loads/s": plain("Loads"), "saved/s": plain("LoadsSaved"), "failures/s": harm("Failures"),
    "stale/s": plain("Stale"), "absent/s": plain("Absent"), "uncached/s": plain("Uncached"), "evictions/s": plain("Evictions"),
    entries: within("Entries", "MostEntries", count), size: within("Bytes", "MostBytes", bytes) }],
  ["origin", "Origins", "LoadTime", {
    breaker: state("Breaker", ["closed", "half open", "open"], 0), "loads/s": plain("LoadTime"),
    median: plain("LoadTime.p50", time), p99: plain("LoadTime.p99", time), running: within("RunningLoads", "MostLoads", count),
    queued: plain("QueuedLoads"), "failed/s": harm("LoadErrors"), "refused/s": harm("Refusals") }],
  ["database", "Followers", "FollowedRows", {
    state: state("FollowerUp", ["down", "up"], 1), lag: harm("FollowerLag", time, 2),
    "rows/s": plain("FollowedRows"), "broad/s": harm("FollowedBroadly") }],
  ["node", "Nodes", "NodeRequests", {
    state: state("NodeUp", ["down", "up"], 1), "requests/s": plain("NodeRequests"),
    median: plain("RoundTrip.p50", time), p99: plain("RoundTrip.p99", time), "failed/s": harm("NodeErrors") }],
  ["pool", "Pools", "Clients", { clients: plain("Clients"), "hot hits/s": plain("HotHits"), "errors/s": harm("ForwardErrors") }],
  ["server", "Servers", "ServerRequests", {
    state: state("ServerUp", ["down", "up"], 1), "requests/s": plain("ServerRequests"),
    "hits/s": plain("ServerHits"), "misses/s": plain("ServerMisses"), waiting: plain("ServerQueue") }],
];

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * The last few points together, so that the large figures hold still long enough to be read.
 * @type {(history: Point[]) => Figures}
 */
function lately(history) {
  const recent = history.slice(-3).map(([, figures]) => figures);
  /** @type {(...names: string[]) => number} */
  const mean = (...names) =>
    names.flatMap((name) => recent.map((figures) => figures[name] ?? 0)).reduce((a, b) => a + b) / recent.length;
  const rates = ["Reads", "LoadsSaved", "LoadTime", "ServerMisses", "ForwardErrors", "FollowedRows"];
  /** @type {Figures} */
  const latest = Object.assign({}, ...recent);
  rates.filter((name) => name in latest).forEach((name) => (latest[name] = mean(name)));
  return {
    ...latest,
    LoadsLost: mean("LoadErrors", "Refusals"),
    Requests: mean("ServerRequests", "HotHits"),
    ProxyHits: mean("ServerHits", "HotHits"),
    ProxyReads: mean("ServerHits", "HotHits", "ServerMisses"),
  };
}

/** @type {(troubles: string[]) => void} */
function showVerdict(troubles) {
  const verdict = troubles.length === 0 ? "Healthy" : `${troubles.length} ${troubles.length > 1 ? "problems" : "problem"}`;
  Object.assign(byId("verdict"), { textContent: verdict, className: troubles.length === 0 ? "good" : "bad" });
  byId("troubles").replaceChildren(...troubles.slice(0, 10).map((trouble) => element("li", "", trouble)));
  document.title = `${verdict} · Seawall`;
}

/** @type {(keys: View["hot_keys"]) => HTMLElement} */
function hotKeys(keys) {
  const rows = keys.map(({ owner, key, rate }) => [
    element("code", "", key),
    owner,
    count(rate),
    element("span", "meter", patch("bar", { width: `${(rate / keys[0].rate) * 100}%` })),
  ]);
  const content = rows.length > 0 ? table(["key", "in", "reads/s", ""], rows) : element("p", "note", "No key stands out.");
  return card("Hot keys", "from a sample of recent reads", content);
}

/** @type {(tables: View["tables"]) => HTMLElement[]} */
function details(tables) {
  return TABLES.flatMap(([label, title, order, columns]) => {
    const all = Object.entries(tables[label] ?? {});
    // Rows keep their places unless some must be left out.
    const rows = all.length > MOST_ROWS ? all.sort(([, a], [, b]) => (b[order] ?? 0) - (a[order] ?? 0)).slice(0, MOST_ROWS) : all;
    const used = Object.entries(columns).filter(([, cell]) => rows.some(([, figures]) => cell(figures) !== undefined));
    const cells = rows.map(([name, figures]) => [name, ...used.map(([, cell]) => cell(figures) ?? "–")]);
    const remark = rows.length < all.length ? `the busiest ${rows.length} of ${all.length}` : "";
    return rows.length > 0 ? [card(title, remark, table([label, ...used.map(([heading]) => heading)], cells))] : [];
  });
}

/** @type {(view: View, history: Point[]) => void} */
function show(view, history) {
  const now = lately(history);
  const lost = now.LoadsLost ? [`${count(now.LoadsLost)} loads a second fail or are refused.`] : [];
  showVerdict([...view.troubles, ...lost]);

  const tiles = TILES.filter(([needs]) => needs in now).map(([, title, cell, remark]) =>
    element("div", "card tile", element("span", "", title), element("b", "", cell(now) ?? "–"), element("span", "", remark)));
  byId("tiles").replaceChildren(...tiles);

  // An idle histogram has no quantiles, and its chart stays all the same.
  /** @type {(line: Line) => boolean} */
  const exists = ([, figure]) => figure.replace(/\.p\d+$/, "") in now;
  const charts = CHARTS.map((chart) => ({ ...chart, lines: chart.lines.filter(exists) }));
  const drawn = charts.filter(({ lines }) => lines.length > 0).map((chart) => drawChart(chart, history));
  byId("charts").replaceChildren(...drawn.slice(0, 3));
  byId("more").replaceChildren(...drawn.slice(3));

  // Somebody who has selected a key is about to copy it.
  if (!getSelection()?.toString()) {
    const keys = "Reads" in now || "ServerRequests" in now ? [hotKeys(view.hot_keys)] : [];
    byId("keys").replaceChildren(...keys, ...view.rings.map((ring) => drawRing(ring, percent)));
    byId("tables").replaceChildren(...details(view.tables));
  }
}

/** @type {(history: Point[]) => Promise<void>} */
async function poll(history) {
  try {
    const address = new URL(location.pathname + location.search, location.origin);
    address.searchParams.set("after", String(history.at(-1)?.[0] ?? 0));
    const response = await fetch(address, { signal: AbortSignal.timeout(5000) });
    if (!response.ok) {
      throw new Error(`status ${response.status}`);
    }
    /** @type {View} */
    const view = await response.json();
    history = [...history, ...view.history].slice(-KEPT_POINTS);
    if (history.length > 0) {
      show(view, history);
    }
    document.body.classList.remove("lost");
  } catch (cause) {
    showVerdict([`The process does not answer, so these figures are old (${cause}).`]);
    document.body.classList.add("lost");
  }
  setTimeout(() => poll(history), 1000);
}

byId("where").textContent = location.host;
byId("metrics").setAttribute("href", `${location.origin}${location.pathname.replace(/\/$/, "")}/metrics`);
poll([]);
