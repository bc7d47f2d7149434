// Shows the report at ./status. Callers' text goes only into text nodes, never into markup.

const POLL_MS = 2000;
const PATIENCE_MS = 10000;
const STEERING = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

const byId = id => document.getElementById(id);
const main = document.querySelector("main");
let lastReport;

function element(name, className, ...children) {
  const node = document.createElement(name);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// Formats

const NONE = "–";
const visible = text =>
  String(text ?? NONE).replace(STEERING, c => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
const number = n => n?.toLocaleString("en", { maximumFractionDigits: n < 1 ? 2 : n < 100 ? 1 : 0 }) ?? NONE;

function duration(us) {
  if (us === undefined) return NONE;
  const units = [[86400e6, "d"], [3600e6, "h"], [60e6, "min"], [1e6, "s"], [1e3, "ms"]];
  const [size, name] = units.find(([size]) => us >= size) ?? units.at(-1);
  return `${+(us / size).toFixed(us < 10 * size ? 1 : 0)} ${name}`;
}

// Tables. A column has a title, says whether it holds numbers, and makes a cell's content from a row.

const TONES = { serving: "good", success: "good", busy: "main", starting: "warn", draining: "warn", idle: "" };

const text = (title, key) => ({ title, content: row => visible(row[key]) });
const badge = (title, key) => ({
  title,
  content: row => element("span", `badge ${TONES[row[key]] ?? "bad"}`, visible(row[key])),
});
const figure = (title, content, isBad) => ({ title, content, isBad, isNumber: true });
const count = (title, key) => figure(title, row => number(row[key]));
const alarm = (title, key) => figure(title, row => number(row[key]), row => row[key] > 0);
const time = (title, key) => figure(title, row => duration(row[key]));
const age = title => figure(title, row => duration(Math.max(lastReport.time_ms - row.at_ms, 0) * 1000));
const share = (title, key, whole, mustBeAll) =>
  figure(title, row => `${row[key]} of ${row[whole]}`, row => mustBeAll && row[key] < row[whole]);
const ruleName = row =>
  row.kind === "none" ? "(no rule)" : visible(row.name) + (row.kind === "executor" ? " (executor)" : "");

const JOB = [text("Job", "job_id"), text("Tool", "tool"), text("Worker", "worker")];
const LOAD = [count("Running", "running"), count("Waiting", "waiting")];
const TABLES = {
  workers: ["No worker is running.", [
    text("Name", "name"), badge("State", "state"), text("Version", "version"), time("Up", "uptime_us"),
    share("Engines up", "engines_up", "engines", true), share("Containers busy", "containers_busy", "containers"),
    count("Sessions", "sessions"), ...LOAD, count("Calls/s", "calls_per_second"),
  ]],
  rules: ["The policy has no rules.", [
    { title: "Rule", content: ruleName }, ...LOAD, count("Calls", "calls"), alarm("Errors", "errors"),
    time("p50", "p50_us"), time("p99", "p99_us"),
  ]],
  queues: ["There is no broker: calls come over HTTP.", [
    text("Queue", "name"), share("Connected", "connected", "workers", true), count("Backlog", "backlog"),
    alarm("Dead", "dead_letters"),
  ]],
  running: ["Nothing is running.", [...JOB, count("Attempt", "attempt"), age("For")]],
  sessions: ["No session is open.", [
    text("Session", "session_id"), text("Tenant", "tenant"), text("Worker", "worker"), badge("State", "state"),
    age("Age"),
  ]],
  recent: ["No job has ended yet.", [...JOB, badge("Outcome", "outcome"), time("Took", "run_us"), age("Ago")]],
  dead: ["None since these workers started.", [...JOB, badge("Cause", "outcome"), age("Ago")]],
};

function table(columns, rows) {
  const align = column => (column.isNumber ? "number" : "");
  const cell = (column, row) => {
    const node = element("td", `${align(column)} ${column.isBad?.(row) ? "bad" : ""}`, column.content(row));
    if (!column.isNumber) node.title = node.textContent;
    return node;
  };
  return element("table", "",
    element("tr", "", ...columns.map(column => element("th", align(column), column.title))),
    ...rows.map(row => element("tr", "", ...columns.map(column => cell(column, row)))));
}

function drawTables(report) {
  const selection = getSelection();
  for (const [key, [whenEmpty, columns]] of Object.entries(TABLES)) {
    const box = byId(key), rows = report[key], more = report.totals[key] - rows.length;
    if (!selection.isCollapsed && box.contains(selection.anchorNode)) continue; // an id is being copied
    box.replaceChildren(rows.length ? table(columns, rows) : element("p", "empty", whenEmpty));
    if (more > 0) box.append(element("p", "empty", `and ${number(more)} more`));
  }
}

function drawTiles({ totals, lately, queues }) {
  const backlogs = queues.map(queue => queue.backlog).filter(backlog => backlog !== undefined);
  const tiles = [
    ["Workers", number(totals.workers)],
    ["Calls a second", number(lately.calls_per_second)],
    ["Errors", lately.calls ? `${number((100 * lately.errors) / lately.calls)}%` : NONE],
    ["Run time, p50", duration(lately.p50_us)],
    ["Run time, p99", duration(lately.p99_us)],
    ["Running", number(totals.running)],
    ["Waiting", number(backlogs.reduce((sum, backlog) => sum + backlog, totals.waiting))],
    ["Sessions", number(totals.sessions)],
  ];
  byId("tiles").replaceChildren(
    ...tiles.map(([name, value]) => element("div", "card", element("dt", "", name), element("dd", "", value))));
}

// Charts

// A scale has `ticks` to mark, and gives a value's `height` from 0 to 1.

function linearScale(values) {
  const most = Math.max(1, ...values), power = 10 ** Math.floor(Math.log10(most));
  const top = power * [1, 2, 4, 6, 8, 10].find(factor => factor * power >= most);
  return { ticks: [0, top / 2, top], height: value => value / top };
}

// A p99 can be a thousand times the p50.
function logScale(values) {
  const powers = values.length ? values.map(us => Math.log10(Math.max(us, 100))) : [3, 5];
  const low = Math.floor(Math.min(...powers)), high = Math.max(Math.ceil(Math.max(...powers)), low + 1);
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i)),
    height: us => Math.max(Math.log10(us) - low, 0) / (high - low),
  };
}

// `series` has values by tone, oldest first. One that is undefined leaves a gap.
function drawChart(box, series, makeScale, format, stepMs) {
  const left = 54, right = box.clientWidth - 2, top = 8, bottom = box.clientHeight - 20;
  const scale = makeScale(Object.values(series).flat().filter(value => value !== undefined));
  const steps = series.main.length;
  const x = index => left + ((right - left) * index) / (steps - 1);
  const y = value => bottom - (bottom - top) * scale.height(value);
  const label = (x, y, anchor, words) => shape("text", { x, y, "text-anchor": anchor }, words);
  const svg = shape("svg", { role: "img", "aria-label": box.previousElementSibling.textContent });

  for (const value of scale.ticks)
    svg.append(
      shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      label(left - 8, y(value) + 4, "end", format(value)));
  svg.append(
    label(left, bottom + 16, "start", `${duration(steps * stepMs * 1000)} ago`),
    label(right, bottom + 16, "end", "now"));
  for (const [tone, values] of Object.entries(series)) {
    const move = (value, i) => `${values[i - 1] === undefined ? "M" : "L"}${x(i)} ${y(value)}h0`;
    const d = values.map((value, i) => (value === undefined ? "" : move(value, i))).join("");
    if (tone === "main" && makeScale === linearScale)
      svg.append(shape("path", { class: "area main", d: `${d}V${bottom}H${left}Z` }));
    svg.append(shape("path", { class: `curve ${tone}`, d }));
  }
  box.replaceChildren(svg);
}

function drawCharts({ history, step_ms }) {
  const each = key => history.map(point => point[key]);
  const rate = key => each(key).map(calls => (calls * 1000) / step_ms);
  const errors = rate("errors").map((value, i, all) => (value || all[i - 1] || all[i + 1] ? value : undefined));
  drawChart(byId("rate"), { main: rate("calls"), bad: errors }, linearScale, number, step_ms);
  drawChart(byId("latency"), { second: each("p99_us"), main: each("p50_us") }, logScale, duration, step_ms);
}

// Asking

function tell(link, tone, notice) {
  byId("link").textContent = link;
  byId("link").className = `badge ${tone}`;
  byId("notice").textContent = notice ?? "";
  byId("notice").hidden = !notice;
}

function show(report) {
  lastReport = report;
  main.hidden = false;
  main.classList.remove("stale");
  tell("live", "good", report.notice);
  drawTiles(report);
  drawTables(report);
  drawCharts(report);
}

function showTrouble(cause) {
  const since = lastReport ? ` This is how things stood at ${new Date(lastReport.time_ms).toLocaleTimeString()}.` : "";
  main.classList.add("stale");
  tell("offline", "bad", `${cause}${since} Trying again.`);
}

function askForToken() {
  byId("login-hint").textContent = sessionStorage.token
    ? "That token is wrong."
    : "Enter this worker's http.token. It is kept until you close the tab.";
  sessionStorage.removeItem("token");
  main.hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
  tell("locked", "warn");
}

async function poll() {
  // A header cannot carry every character, and no token has those.
  const token = sessionStorage.token?.replace(/[^!-~]/g, "?");
  try {
    const response = await fetch("status", {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.status === 401) return askForToken();
    const body = await response.json();
    if (response.ok) show(body);
    else showTrouble(response.status === 503 ? "The worker is stopping." : `The worker refuses: ${body.error}.`);
  } catch {
    showTrouble("The worker does not answer.");
  }
  setTimeout(poll, POLL_MS);
}

byId("login").addEventListener("submit", event => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  byId("token").value = "";
  byId("login").hidden = true;
  poll();
});
addEventListener("resize", () => lastReport && drawCharts(lastReport));
poll();
