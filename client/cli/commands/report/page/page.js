// Lays out the document that `regroup report --json` prints. Every sum comes from there. Users' text reaches the page
// only through make(), as text nodes, and is never parsed as markup.
"use strict";

const TABLE_ROWS = 8;
const LIST_ROWS = 20;
const MORE_ROWS = 200; // for each click, so that no list is ever laid out whole
const LANES = 10;
const LANE_WIDTH = 1000;
const AXIS_LABELS = 8;
const DAY_MS = 86400e3;
const PHASES = {
  noticing: "Until the fault was known",
  agreeing: "Until the new membership was stored",
  waiting: "For a replacement, or for the job's next start",
  rebuilding: "The communicators",
  restoring: "Copying or loading the state",
  repeating: "Work that had to be done again",
};

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const { failures, planned, offenders, timeline } = report;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child));
  return element;
}

// Words

const decimal = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const whole = (number) => number.toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, total) => (part > 0 && part < total / 200 ? "<1%" : `${Math.round((100 * part) / total) || 0}%`);
const when = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)}`;
const owner = (row) => row.user ?? (row.uid === undefined ? "" : `uid ${row.uid}`);
const jobName = (row) => (owner(row) ? `${row.group} (${owner(row)})` : row.group);
const gpuTime = (row) => duration(row.lost_gpu_ms, "GPU-");
// Isolated, so that a right-to-left mark in a name cannot reorder the words around it.
const quoted = (text) => make("bdi", {}, text);

// As describe_span in describe.c.
function duration(ms, prefix = "") {
  const [unit, length] = ms < 1e3 ? ["ms", 1] : ms < 120e3 ? ["s", 1e3] : ms < 7200e3 ? ["min", 60e3] : ["h", 3600e3];
  return `${decimal.format(ms / length)} ${prefix}${unit}`;
}

// Shows the first items, and a button for more.
function showSome(items, first, into, render, placeButton) {
  let shown = 0;
  const button = make("button", { className: "more", onclick: () => extend(MORE_ROWS) });
  function extend(count) {
    into.append(...items.slice(shown, shown + count).map(render));
    shown = Math.min(shown + count, items.length);
    const left = items.length - shown;
    button.textContent = left > MORE_ROWS ? `Show ${MORE_ROWS} more of ${whole(left)}` : `Show ${left} more`;
    button.hidden = left === 0;
  }
  extend(first);
  placeButton(button);
}

// The head

function showHead() {
  const period = `${when(report.from)} to ${when(report.until)} UTC`;
  document.title = `Lost GPU time, ${report.from.slice(0, 10)} to ${report.until.slice(0, 10)}`;
  byId("period").append(report.group ? `Job ${report.group}, ${period}` : period);
  byId("notes").append(...report.notes.map((note) => make("li", {}, note)));

  const total = failures.lost_gpu_ms;
  const worst = failures.by_node.find((row) => row.node !== null);
  if (failures.by_job.length === 0) byId("verdict").append("No failure is on record for this period.");
  else if (total > 0) {
    const named = (name, row) => [make("b", {}, quoted(name)), ` (${percent(row.lost_gpu_ms, total)})`];
    const cause = failures.by_cause[0];
    byId("verdict").append("Failures cost ", make("b", {}, gpuTime(failures)), ". ");
    byId("verdict").append("The costliest cause was ", ...named(cause.cause, cause));
    if (worst?.lost_gpu_ms > 0) byId("verdict").append(", and the costliest node ", ...named(worst.node, worst));
    byId("verdict").append(".");
  }

  const figure = (name, value, remark) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, make("b", {}, value), make("small", {}, remark)));
  byId("figures").append(
    figure("Lost to failures", gpuTime(failures), `jobs stood still for ${duration(failures.lost_ms)}`),
    figure("Failures", whole(failures.count), `in ${counted(failures.by_job.length, "job")}`),
    figure("Repeat offenders", whole(offenders.length), "nodes with two or more faults"),
    figure("Spent on planned changes", gpuTime(planned), `in ${counted(planned.count, "change")}`),
  );
}

// The timeline

const intervals = failures.by_interval;
const chartStart = Date.parse(intervals[0].from);
const chartLength = Date.parse(intervals.at(-1).until) - chartStart;
const intervalLength = chartLength / intervals.length;

function showBars() {
  const highest = intervals.reduce((one, other) => (other.lost_gpu_ms > one.lost_gpu_ms ? other : one));
  const units = [["day", DAY_MS], ["hour", 3600e3], ["minute", 60e3], ["second", 1e3]];
  const [unit, length] = units.find(([, each]) => intervalLength >= each);
  const each = intervalLength === length ? unit : counted(intervalLength / length, unit);
  byId("bars-caption").append(`GPU time lost to failures per ${each}, and below it each incident by its node.`);
  byId("scale").append(make("span", {}, gpuTime(highest)), make("span", {}, "0"));
  for (const row of intervals) {
    const bar = make("i");
    if (row.lost_gpu_ms > 0) bar.style.height = `max(2px, ${(100 * row.lost_gpu_ms) / highest.lost_gpu_ms}%)`;
    const title = `From ${when(row.from)}: ${counted(row.count, "failure")}, ${gpuTime(row)}`;
    byId("bars").append(make("div", { title }, bar));
  }
}

function showAxis() {
  const round = [1e3, 5e3, 15e3, 30e3, 60e3, 300e3, 900e3, 1800e3, 3600e3, 3 * 3600e3, 6 * 3600e3, 12 * 3600e3];
  const least = chartLength / AXIS_LABELS;
  const step = round.find((each) => each >= least) ?? Math.ceil(least / DAY_MS) * DAY_MS;
  const day = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });
  const format = (date) => {
    if (chartLength > 365 * DAY_MS) return date.toISOString().slice(0, 10);
    return date % DAY_MS === 0 ? day.format(date) : date.toISOString().slice(11, step >= 60e3 ? 16 : 19);
  };
  const unit = Math.min(step, DAY_MS);
  // None stands so far to the right that it would stick out.
  for (let time = Math.ceil(chartStart / unit) * unit; time < chartStart + 0.9 * chartLength; time += step) {
    const label = make("span", {}, format(new Date(time)));
    label.style.left = `${(100 * (time - chartStart)) / chartLength}%`;
    byId("axis").append(label);
  }
}

// One path for each colour, however many incidents there are.
function drawLane(incidents) {
  const shape = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
    return element;
  };
  const x = (time) => Math.max(0, Math.round((LANE_WIDTH * (time - chartStart)) / chartLength));
  const mark = ({ time, lost_ms = 0 }) => `M${x(Date.parse(time))} 3v4H${x(Date.parse(time) + lost_ms)}v-4z`;
  const lane = shape("svg", { viewBox: `0 0 ${LANE_WIDTH} 10`, preserveAspectRatio: "none", "aria-hidden": true });
  for (const kind of ["planned", "failure"]) {
    const marks = incidents.filter((each) => (each.kind === "planned") === (kind === "planned")).map(mark);
    lane.append(shape("path", { class: kind, d: [...new Set(marks)].join("") }));
  }
  return lane;
}

function showLanes() {
  const named = failures.by_node.filter((row) => row.node !== null).slice(0, LANES);
  const lanes = new Map(named.map((row) => [row.node, []]));
  const others = [];
  for (const incident of timeline) (lanes.get(incident.node) ?? others).push(incident);
  const track = (label, incidents) => make("div", { className: "track" }, label, drawLane(incidents));
  for (const [node, incidents] of lanes) byId("lanes").append(track(nodeLink({ node }), incidents));
  if (others.length > 0) byId("lanes").append(track(make("span", { className: "quiet" }, "all others"), others));
}

// The tables

function link(name, matches) {
  const onclick = () => {
    select({ name, matches });
    byId("incidents").scrollIntoView();
  };
  return make("button", { onclick, title: name }, quoted(name));
}

const nodeLink = ({ node }) => link(node ?? "(none)", (each) => each.node === node);
const causeLink = ({ cause }) => link(cause, (each) => each.cause === cause);
const jobLink = (row) => link(jobName(row), (each) => each.group === row.group && each.uid === row.uid);

// describe gives a row's label, and any remark that goes under it.
function showTable(id, sums, rows, [labelHeading, countHeading], describe) {
  byId(id).hidden = rows.length === 0;
  const number = (tag, ...content) => make(tag, { className: "number" }, ...content);
  const headings = [countHeading, "Lost", "Share"].filter((text) => text).map((text) => number("th", text));
  const colSpan = headings.length + 1;
  const render = (row) => {
    const bar = make("i");
    bar.style.width = `${(100 * row.lost_gpu_ms) / sums.lost_gpu_ms || 0}%`;
    const share = [percent(row.lost_gpu_ms, sums.lost_gpu_ms), make("span", { className: "share" }, bar)];
    const count = countHeading && number("td", whole(row.count));
    const [label, remark] = describe(row);
    const cells = [make("td", {}, label), count, number("td", gpuTime(row)), number("td", ...share)];
    const below = remark && make("tr", { className: "remark quiet" }, make("td", { colSpan }, remark));
    return make("tbody", {}, make("tr", {}, ...cells), below);
  };
  const table = make("table", {}, make("thead", {}, make("tr", {}, make("th", {}, labelHeading), ...headings)));
  byId(id).append(table);
  showSome(rows, TABLE_ROWS, table, render, (button) => byId(id).append(button));
}

function showTables() {
  const cause = (row) => [causeLink(row), row.meaning];
  const phase = (row) => [row.phase, PHASES[row.phase]];
  showTable("by-node", failures, failures.by_node, ["Node", "Failures"], (row) => [nodeLink(row)]);
  showTable("by-cause", failures, failures.by_cause, ["Cause", "Failures"], cause);
  showTable("by-job", failures, failures.by_job, ["Job", "Failures"], (row) => [jobLink(row)]);
  showTable("by-phase", failures, failures.lost_gpu_ms > 0 ? failures.by_phase : [], ["Phase"], phase);
  showTable("planned", planned, planned.by_cause, ["Cause", "Changes"], cause);
}

function renderOffender(row) {
  const cost = `${counted(row.faults, "fault")} in ${counted(row.jobs, "job")}, ${gpuTime(row)}`;
  const causes = row.by_cause.map((each) => each.cause).join(", ");
  const dates = make("span", { className: "quiet" }, `; first on ${when(row.first)}, last on ${when(row.last)}`);
  const last = row.last_evidence;
  const evidence = last && make("small", {}, "Last evidence: ", make("code", {}, quoted(last)));
  const who = make("div", {}, nodeLink(row), make("small", {}, cost));
  return make("div", { className: "offender" }, who, make("div", {}, quoted(causes), dates, evidence));
}

function showOffenders() {
  const section = byId("offenders");
  section.hidden = offenders.length === 0;
  showSome(offenders, 5, section.appendChild(make("div")), renderOffender, (button) => section.append(button));
}

// The incidents

function renderEvidence(event) {
  const { member, node, pid, kind, rule } = event;
  const subject =
    member === undefined
      ? [kind === "failed" ? "The job failed" : "The job rebuilt"]
      : [`Member ${member} on `, quoted(node), ` (pid ${pid}) was ${kind}, `, quoted(rule)];
  const detail = event.detail ? [": ", make("code", {}, quoted(event.detail))] : [];
  return make("p", {}, make("span", { className: "quiet" }, when(event.time)), " ", ...subject, ...detail);
}

function renderIncident(incident) {
  const { kind, cause, node, lost_ms, size, step, evidence, evidence_omitted } = incident;
  const isMeasured = lost_ms !== undefined;
  const excuse = incident.during_restart ? "during the restart" : "not measured";
  const lead = { restart: "restart after ", planned: "planned, " }[kind];
  const summary = make(
    "summary",
    { className: kind },
    make("span", { className: "when" }, when(incident.time)),
    make("span", { className: "job" }, quoted(jobName(incident))),
    make("span", { className: "what" }, lead, quoted(cause), node && " on ", node && quoted(node)),
    make("span", { className: "cost" }, isMeasured ? gpuTime(incident) : excuse),
  );
  const phases = Object.entries(incident.phases_ms ?? {}).filter(([, ms]) => ms > 0);
  const parts = phases.map(([phase, ms]) => `${phase} ${duration(ms)}`).join(", ");
  const story = isMeasured && `At step ${whole(step)}, ${counted(size, "member")} lost ${duration(lost_ms)}: ${parts}.`;
  const omitted = evidence_omitted > 0 && make("p", { className: "quiet" }, `and ${whole(evidence_omitted)} more`);
  const body = make("div", {}, story && make("p", {}, story), ...evidence.map(renderEvidence), omitted);
  return make("details", {}, summary, body);
}

let selection = null; // the node, cause or job that was clicked

function searchable(incident) {
  const evidence = incident.evidence.flatMap((event) => [event.node, event.rule, event.detail]);
  return [when(incident.time), jobName(incident), incident.node, incident.cause, ...evidence].join("\n").toLowerCase();
}

const newestFirst = timeline.map((incident) => ({ incident, text: searchable(incident) })).reverse();

function showIncidents() {
  const wanted = byId("search").value.trim().toLowerCase();
  const kind = byId("kind").value;
  const found = newestFirst
    .filter(({ text }) => text.includes(wanted))
    .map(({ incident }) => incident)
    .filter((each) => kind === "all" || (each.kind === "planned") === (kind === "planned"))
    .filter((each) => !selection || selection.matches(each));
  const cost = (each) => each.lost_gpu_ms ?? 0;
  if (byId("order").value === "costliest") found.sort((one, other) => cost(other) - cost(one));
  const all = counted(timeline.length, "incident");
  byId("matches").textContent = found.length === timeline.length ? all : `${whole(found.length)} of ${all}`;
  const rows = make("div");
  showSome(found, LIST_ROWS, rows, renderIncident, (button) => byId("list").replaceChildren(rows, button));
}

function select(chosen) {
  selection = chosen;
  byId("search").value = "";
  byId("kind").value = "all";
  byId("selection").hidden = !chosen;
  if (chosen) byId("selection").replaceChildren("only ", quoted(chosen.name), " \u00d7");
  showIncidents();
}

showHead();
showBars();
showAxis();
showLanes();
showOffenders();
showTables();
showIncidents();
byId("chart").hidden = byId("incidents").hidden = timeline.length === 0;
byId("search").oninput = byId("kind").onchange = byId("order").onchange = showIncidents;
byId("selection").onclick = () => select(null);
// Last, so that the text report stays if a script cannot run, or fails.
byId("plain").hidden = true;
document.querySelector("main").hidden = false;
