"use strict";
// The timeline and the flame graph. page.js follows this file in the same script.

const MiB = 1 << 20;
const plotOptions = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "autosize" };

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** `strength` of the colour `name`, over the background. */
function tint(name, strength) {
  const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  const ground = channels(colour("card"));
  return `rgb(${channels(colour(name)).map((value, i) => Math.round(value * strength + ground[i] * (1 - strength)))})`;
}

/** Plotly reads tags and entities in any text that it draws. */
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** As the command prints sizes. */
function size(bytes) {
  if (bytes < 0) return `-${size(-bytes)}`;
  if (bytes < 1024) return `${bytes} B`;
  const value = bytes / (bytes < MiB ? 1024 : MiB);
  return `${value < 10 ? Math.round(value * 10) / 10 : Math.round(value)} ${bytes < MiB ? "KiB" : "MiB"}`;
}

function theme() {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("muted") };
  return {
    font,
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { ...font, color: colour("text") } },
  };
}

/** The peak that the timeline marks: that of the tensors, where a pool was seen. */
const peakOf = (gpu) => gpu.tensors ?? gpu;

/** A point wherever the allocations or the tensors change. */
function pointsOf(gpu) {
  const changes = [
    ...gpu.points.map(([time, live, inside, hidden, rest, pooled]) => ({ time, live, inside, hidden, rest, pooled })),
    ...(gpu.tensors?.points ?? []).map(([time, tensors, , ...lines]) => ({ time, tensors, lines })),
  ].sort((a, b) => a.time - b.time);
  let point = { live: 0, inside: 0, hidden: 0, rest: 0, pooled: 0, tensors: 0, lines: [] };
  return changes.map((change) => (point = { ...point, ...change }));
}

/** A pool as layers: the chosen lines, its other tensors, and what is idle. */
function poolLayers(gpu) {
  if (!gpu.tensors) return [];
  // A sample may be older than the pool's latest shrinking, so the layers share what there is, from the bottom up.
  const tensors = (point) => Math.min(point.tensors, point.live - point.inside);
  const below = (point, line) => Math.min(point.lines.slice(0, line).reduce((a, b) => a + b, 0), tensors(point));
  return [
    ...gpu.tensors.lines.map((name, line) => [literal(name), `line-${line}`, (point) => below(point, line + 1) - below(point, line)]),
    ["Other tensors", "context", (point) => tensors(point) - below(point, Infinity)],
    ["Idle cache", "idle", (point) => Math.max(point.pooled - tensors(point), 0)],
  ];
}

/** The tensors come and go between samples, and this line shows how high they went. */
function highWater(gpu) {
  if (!gpu.tensors?.sampled) return [];
  const { points } = gpu.tensors;
  return [{
    name: "Most in tensors between samples", x: points.map(([time]) => time), y: points.map(([, , highest]) => highest / MiB),
    text: points.map(([, , highest]) => size(highest)), hovertemplate: "%{text}",
    mode: "lines", line: { shape: "vh", width: 1, dash: "dot", color: colour("text") }, zorder: 1,
  }];
}

/** Stacked areas. Each point holds until the next. */
function layers(detail, gpu) {
  const points = pointsOf(gpu);
  if (points.length === 0) return [];
  // The context was there before the card was first asked.
  const firstRest = points.find((point) => point.rest)?.rest ?? 0;
  const room = (point) => Math.max(gpu.total - point.live - point.hidden, 0);
  const last = points.at(-1);
  points.push({ ...last, time: Math.max(detail.end, last.time) + (detail.end - detail.start) * 0.02 });
  const x = points.map((point) => point.time);
  let top = x.map(() => 0);
  return [
    ...poolLayers(gpu),
    ["Allocations", "allocations", (point) => Math.max(point.live - point.inside - Math.max(point.pooled, point.tensors), 0)],
    ["Library handles", "handles", (point) => point.inside + point.hidden],
    ["Context and other processes", "context-and-others", (point) => Math.min(point.rest || firstRest, room(point))],
  ]
    .filter(([, , bytesOf]) => points.some(bytesOf))
    .map(([name, kind, bytesOf], index) => {
      top = points.map((point, i) => top[i] + bytesOf(point) / MiB);
      return {
        name, x, y: top, text: points.map((point) => size(bytesOf(point))), hovertemplate: "%{text}",
        mode: "lines", line: { shape: "hv", width: 1.25, color: colour(kind), simplify: false },
        fill: index ? "tonexty" : "tozeroy", fillcolor: tint(kind, 0.45), zorder: -index,
      };
    });
}

/** Creates, interventions and failures, each in a lane above the plot. */
function markers(detail, gpu) {
  const calls = (kind) =>
    detail.calls
      .filter((call) => call.kind === kind && call.depth === 0 && (call.device === gpu.device || call.device < 0))
      .map((call) => [call.time + call.ns / 1e9, [call.name, call.status || size(call.bytes), call.origin].filter(Boolean).join(", ")]);
  return [
    ["Create", "handles", "diamond", calls("create")],
    ["Intervention", "intervention", "triangle-down", detail.interventions],
    ["Failure", "bad", "x", calls("failure")],
  ]
    .filter(([, , , events]) => events.length)
    .map(([name, kind, symbol, events], lane) => ({
      name, x: events.map(([time]) => time), y: events.map(() => lane), yaxis: "y2", cliponaxis: false,
      text: events.map(([, text]) => literal(text)), hovertemplate: "%{text}<extra></extra>",
      mode: "markers", marker: { symbol, size: 10, color: colour(kind), line: { width: 1, color: colour("card") } },
    }));
}

/** `range` is null for the whole run. */
function drawTimeline(element, detail, gpu, { range, wholeCard }) {
  const areas = layers(detail, gpu);
  const marks = markers(detail, gpu);
  const { peak, peakTime } = peakOf(gpu);
  const highest = (areas.at(-1)?.y ?? []).reduce((a, b) => Math.max(a, b), peak / MiB);
  const showCard = gpu.total > 0 && wholeCard;
  const ceiling = Math.max(highest, showCard ? gpu.total / MiB : 0);
  const late = peakTime - detail.start > (detail.end - detail.start) * 0.3;
  const label = { showarrow: false, font: { color: colour("text"), size: 11.5 } };
  const annotations = [];
  const shapes = (marks.find((mark) => mark.name === "Failure")?.x ?? []).slice(-20).map((x) => ({
    type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: colour("bad"), width: 1, dash: "dot" },
  }));
  if (showCard) {
    const y = gpu.total / MiB;
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: colour("muted"), width: 1, dash: "4px,4px" } });
    annotations.push({ ...label, text: `card: ${size(gpu.total)}`, xref: "paper", x: late ? 0 : 1, xanchor: late ? "left" : "right", y, yanchor: "bottom" });
  }
  if (peak > 0 && peakTime >= detail.start) {
    annotations.push({
      ...label, text: `peak: ${size(peak)} ${gpu.tensors ? "of tensors" : "allocated"}`, x: peakTime, y: peak / MiB,
      showarrow: true, arrowhead: 6, arrowwidth: 1, arrowcolor: colour("muted"),
      ax: late ? -8 : 8, ayref: "y", ay: ceiling, xanchor: late ? "right" : "left", yanchor: "bottom",
    });
  }
  const axis = { gridcolor: colour("grid"), zeroline: false, ticklabelstandoff: 6, automargin: true };
  Plotly.react(element, [...areas, ...highWater(gpu), ...marks], {
    ...theme(), shapes, annotations, hovermode: "x unified", showlegend: true,
    margin: { l: 0, r: 4, t: 6, b: 0 },
    legend: { orientation: "h", traceorder: "normal", y: -0.12, itemclick: false, itemdoubleclick: false },
    xaxis: { ...axis, ticksuffix: " s", exponentformat: "none", range: range?.slice(), autorange: !range, spikethickness: 1, spikecolor: colour("muted") },
    yaxis: {
      ...axis, ticksuffix: " MiB", exponentformat: "none", tickformat: "~f", fixedrange: true, domain: [0, 1 - 0.04 * marks.length],
      range: [0, ceiling * 1.1],
    },
    yaxis2: { visible: false, fixedrange: true, domain: [1 - 0.04 * Math.max(marks.length, 1), 1], range: [-0.5, marks.length - 0.5] },
  }, plotOptions);
}

/** The most that fits in `room` letters. Of the user's own frames the line matters most, and of others the function. */
function fitted({ label, bytes, strong }, room) {
  const [, name = label, place = label] = label.match(/^(.*) \(([^()]*:\d+)\)$/) ?? [];
  const choices = [`${label}  ${size(bytes)}`, label, strong ? place : name];
  return choices.find((text) => text.length <= room) ?? `${[...name].slice(0, room - 1).join("")}…`;
}

/** `focus` is the index of the node that fills the width. */
function drawFlame(element, flame, kinds, focus) {
  const nodes = [];
  for (const [parent, label, bytes, own] of flame) {
    const above = nodes[parent];
    const inside = nodes.length === focus || Boolean(above?.inside);
    const kind = above?.kind ?? (above && kinds.get(label));
    nodes.push({ parent, label, bytes, kind, inside, strong: own, level: nodes.length === focus ? 1 : above?.level + 1 });
  }
  // A deep stack that is too narrow to read would only push the rest off the screen.
  const depth = (share) => Math.max(...nodes.filter((node) => node.inside && node.bytes >= share * nodes[focus].bytes).map((node) => node.level));
  const levels = Math.min(depth(0), Math.max(depth(0.05), 8));
  const lettersPerByte = element.clientWidth / 7.4 / nodes[focus].bytes;
  const text = (node) => {
    const room = Math.floor(node.bytes * lettersPerByte) - 2;
    return room < 6 ? "" : `\u00a0${literal(fitted(node, room))}`;
  };
  const height = levels * 26;
  element.style.height = `${height}px`;
  Plotly.react(element, [{
    type: "icicle", branchvalues: "total", level: String(focus), maxdepth: levels, sort: true, pathbar: { visible: false },
    tiling: { orientation: "v", flip: "y", pad: 0 }, leaf: { opacity: 1 },
    ids: nodes.map((_, index) => String(index)),
    parents: nodes.map((node, index) => (index ? String(node.parent) : "")),
    values: nodes.map((node) => node.bytes),
    labels: nodes.map((node) => literal(node.label)),
    text: nodes.map(text), textinfo: "text", textposition: "middle left",
    hovertext: nodes.map((node) => `${size(node.bytes)}, ${((100 * node.bytes) / nodes[0].bytes).toFixed(1)}%`),
    hovertemplate: "%{label}<br>%{hovertext}<extra></extra>",
    textfont: { family: colour("mono"), size: 12, color: nodes.map((node) => (node.strong ? colour(node.kind === "handles" ? "on-handles" : "card") : colour("text"))) },
    marker: {
      colors: nodes.map((node) => (node.kind ? tint(node.kind, node.strong ? 1 : 0.3) : colour("free"))),
      line: { color: colour("card"), width: 1.5 },
    },
  }], { ...theme(), height: Math.max(height, 10), margin: { l: 0, r: 0, t: 0, b: 0 } }, plotOptions);
}

