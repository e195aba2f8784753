// The text and the tables. Whatever came from a trace enters the page as a text node, never as markup.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const rowsAtATime = 200;
const view = { member: 0, gpu: 0, moment: 0, focus: 0, range: null, rows: rowsAtATime };

for (const detail of data.details) {
  detail.calls = detail.calls.map(([time, ns, depth, name, args, status, kind, bytes, device, live, origin]) => (
    { time, ns, depth, name, args, status, kind, bytes, device, live, origin: detail.origins[origin] }));
}
const detail = () => data.details[view.member];
const gpu = () => detail().gpus[view.gpu];

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** Sets `quoted` words as code. */
const prose = (text) => make("p", "", ...text.split(/`([^`]+)`/).map((piece, i) => (i % 2 ? make("code", "", piece) : piece)));
const source = (text) => make("code", "source", text);

/** An indented line is the source text of the sentence before it. */
function evidence(lines) {
  const items = [];
  for (const line of lines) {
    if (line.startsWith("  ") && items.length) items.at(-1).append(source(line.trim()));
    else items.push(make("li", "", prose(line)));
  }
  return make("ul", "", ...items);
}

const count = (number) => number.toLocaleString("en");

function duration(ns) {
  const step = [999.5, 999.5e3, 999.5e6, Infinity].findIndex((limit) => ns < limit);
  return `${Number((ns / 1000 ** step).toPrecision(3))} ${["ns", "µs", "ms", "s"][step]}`;
}

/** Each column is a heading and a class. Returns the rows. */
function fill(table, columns, rows) {
  const line = (tag, cells) => make("tr", "", ...cells.map((cell, i) => make(tag, columns[i][1], ...[cell].flat())));
  const lines = rows.map((cells) => line("td", cells));
  table.replaceChildren(make("thead", "", line("th", columns.map(([heading]) => heading))), make("tbody", "", ...lines));
  return lines;
}

function tabs(element, names, chosen, choose) {
  element.replaceChildren(...names.map((name, index) => {
    const button = make("button", "", name);
    button.setAttribute("aria-pressed", index === chosen);
    button.onclick = () => choose(index);
    return button;
  }));
}

function painted(element, kind) {
  if (kind) element.style.background = `var(--${kind})`;
  return element;
}

function showFindings() {
  document.title = `${data.title} - cuguard`;
  $("title").textContent = data.title;
  $("simulated").hidden = !data.simulated;
  $("footer").textContent = `Made by cuguard ${data.version}. Charts by plotly.js, under the MIT licence.`;
  for (const verdict of data.verdicts) {
    const cause = make("span", "cause", verdict.cause + (verdict.likely ? " (likely)" : ""));
    const fix = make("div", "fix", make("b", "", "Fix"), make("div", "", ...verdict.advice.map(prose)));
    fix.hidden = verdict.advice.length === 0;
    $("findings").append(make("section", "verdict", make("div", "head", cause, make("h2", "", verdict.headline)),
      make("div", "body", evidence(verdict.evidence), fix), make("p", "hint", verdict.also)));
  }
  const growth = data.growth.flatMap(({ text, sources }) => [make("p", "", text), ...sources.map(source)]);
  const notes = [["Outcome", data.outcome.map(prose)], ["Growth", growth], ["Survived", data.recovered.map(prose)],
    ["Interventions", data.interventions.map(prose)], ["Caveats", data.caveats.map(prose)]]
    .filter(([, lines]) => lines.length)
    .flatMap(([name, lines]) => [make("b", "", name), make("div", "", ...lines)]);
  if (notes.length) $("findings").append(make("section", "notes", ...notes));
}

function showMembers() {
  if (data.memberCount < 2) return;
  $("processes").hidden = false;
  $("processes-note").textContent = data.memberCount === data.details.length ? "Click one to see it below."
    : `Click one of the first ${data.details.length} of ${count(data.memberCount)} to see it below. For another, report on its own trace file.`;
  const used = data.columns.map((_, i) => i === data.columns.length - 1 || data.rows.some((row) => row[i]));
  const columns = data.columns.map((name) => [name, ["rank", "pid", "peak"].includes(name) ? "number" : ""]);
  const rows = fill($("members"), columns.filter((_, i) => used[i]), data.rows.map((row) => row.filter((_, i) => used[i])));
  rows.slice(0, data.details.length).forEach((row, member) => {
    row.tabIndex = 0;
    row.onclick = () => show({ member, gpu: 0, moment: 0, focus: 0, range: null, rows: rowsAtATime });
    row.onkeydown = (event) => event.key === "Enter" && row.click();
  });
}

function showHolders() {
  const { title, note, moments, parts, sites } = gpu();
  $("gpu-title").textContent = data.memberCount > 1 ? `${detail().name}, ${title}` : title;
  $("gpu-note").textContent = note;
  const names = detail().gpus.map(({ device }) => `GPU ${device}`);
  tabs($("gpus"), names.length > 1 ? names : [], view.gpu, (index) => show({ gpu: index, moment: 0, focus: 0 }));

  const measured = moments.slice(0, gpu().measured);
  $("bars").replaceChildren(...measured.flatMap(({ name }, column) => {
    const present = parts.filter((part) => part.bytes[column] > 0);
    const whole = Math.max(gpu().total, present.reduce((sum, part) => sum + part.bytes[column], 0));
    const segments = present.map((part) => {
      const segment = painted(make("div"), part.kind);
      segment.style.width = `${(100 * part.bytes[column]) / whole}%`;
      segment.title = `${part.label}: ${size(part.bytes[column])}`;
      return segment;
    });
    return [make("span", "hint", name), painted(make("div", "bar", ...segments), "card")];
  }));

  const table = (element, heading, columns, rows, labelOf) => fill(
    element, [[heading], ...columns.map(({ name }) => [name, "number"])],
    rows.map((row) => [[painted(make("span", "swatch"), row.kind), ...labelOf(row)], ...row.bytes.map((bytes) => (bytes ? size(bytes) : "–"))]));
  table($("parts"), "on the card", measured, parts, (row) => [row.label]);
  table($("sites"), "call site", moments, sites, (row) => [
    make(row.kind ? "code" : "span", "", row.label), make("span", "hint", row.detail), row.source ? source(row.source) : ""]);
}

function showTimeline() {
  const { peak, peakTime } = peakOf(gpu());
  const dropped = peakTime < detail().start && peak > 0;
  $("timeline-note").textContent = "Drag to zoom." + (gpu().thinned ? " Each stretch keeps its highest and lowest point." : "") +
    (gpu().tensors?.sampled ? " Tensors are sampled; --tensors all has each one." : "") +
    (dropped ? ` The peak of ${size(peak)} came before the oldest call that was kept.` : "");
  drawTimeline($("timeline"), detail(), gpu(), { range: view.range, wholeCard: $("whole-card").checked });
  $("timeline").removeAllListeners("plotly_relayout");
  $("timeline").on("plotly_relayout", () => {
    const axis = $("timeline").layout.xaxis;
    view.range = axis.autorange ? null : axis.range.slice();
    showCalls();
  });
}

function showFlame() {
  const moments = gpu().moments.filter(({ flame }) => flame.length > 1);
  $("stacks").hidden = moments.length === 0;
  if ($("stacks").hidden) return;
  const { flame } = moments[view.moment];
  const redraw = (change) => {
    Object.assign(view, change);
    showFlame();
  };
  tabs($("moments"), moments.map(({ name }) => name), view.moment, (moment) => redraw({ moment, focus: 0 }));
  drawFlame($("flame"), flame, new Map([...gpu().sites, ...gpu().parts].map((row) => [row.part, row.kind])), view.focus);
  $("flame").removeAllListeners("plotly_icicleclick");
  // Labels are cut to fit, so a zoom is drawn afresh and Plotly's own is declined.
  $("flame").on("plotly_icicleclick", ({ points: [{ id }] }) => {
    setTimeout(() => redraw({ focus: Number(id) === view.focus ? flame[view.focus][0] : Number(id) }));
    return false;
  });
}

function showCalls() {
  const words = $("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [from, to] = view.range ?? [-Infinity, Infinity];
  const { calls, callCount } = detail();
  const kept = calls.filter((call) => call.name !== "pool allocation").length;
  const found = calls.filter((call) => {
    const text = `${call.name} ${call.args} ${call.status} ${call.origin}`.toLowerCase();
    return call.time + call.ns / 1e9 >= from && call.time <= to && words.every((word) => text.includes(word)) &&
      (call.kind === "failure" || !$("only-failures").checked);
  });
  $("calls-note").textContent = `${count(found.length)} of ${count(calls.length)}${view.range ? ", in the zoomed range" : ""}.` +
    (kept < callCount ? ` The page keeps the ends, peaks, failures and creates of ${count(callCount)}; cuguard dump has the rest.` : "");
  const columns = [["time", "number"], ["call"], ["size", "number"], ["took", "number"],
    ["allocated", "number"], ["call site", "origin"], ["arguments", "hint"]];
  const shown = found.slice(0, view.rows);
  fill($("calls"), columns, shown.map((call) => [
    `${call.time.toFixed(6)} s`,
    [make("code", call.depth ? "inner" : "", "\u00a0\u00a0".repeat(call.depth) + call.name), make("code", "status", call.status)],
    call.bytes ? size(call.bytes) : "", duration(call.ns), call.depth ? "" : size(call.live),
    Object.assign(make("code", "", call.origin), { title: call.origin }), make("code", "", call.args),
  ])).forEach((row, index) => (row.className = shown[index].kind));
  $("more").hidden = shown.length === found.length;
  $("reset-zoom").disabled = !view.range;
}

function show(change) {
  Object.assign(view, change);
  $("members").querySelectorAll("tr[tabindex]").forEach((row, member) => row.setAttribute("aria-current", member === view.member));
  $("memory").hidden = $("stacks").hidden = !gpu();
  $("over-time").hidden = !gpu()?.points.length;
  if (gpu()) showHolders();
  if (!$("over-time").hidden) showTimeline();
  if (gpu()) showFlame();
  showCalls();
}

function showRows(rows) {
  view.rows = rows;
  showCalls();
}

$("filter").oninput = $("only-failures").onchange = () => showRows(rowsAtATime);
$("more").onclick = () => showRows(view.rows + 5 * rowsAtATime);
$("reset-zoom").onclick = () => show({ range: null });
$("whole-card").onchange = showTimeline;
matchMedia("(prefers-color-scheme: dark)").onchange = () => show({});
window.onresize = () => gpu() && showFlame();
showFindings();
showMembers();
// The verdict is on the screen while the chart library, which comes next, is still being read.
document.addEventListener("DOMContentLoaded", () => show({}));
