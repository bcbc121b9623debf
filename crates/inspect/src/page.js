// The inspector's page. All text from the server enters the page as text nodes, and never as markup.
"use strict";

const LONGEST_SPAN = 300e3;
const SHORTEST_SPAN = 30e3;
const ROWS = 10;

const byId = id => document.getElementById(id);
const colourOf = number => `--loop-${number && 1 + (number - 1) % 7}`;
const style = name => getComputedStyle(document.documentElement).getPropertyValue(name);
const sum = (point, figure) => point.loops.reduce((total, it) => total + figure(it), 0);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function scaled(value, base, units) {
  const step = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(base) + 1e-9));
  const figure = value / base ** step;
  return `${figure >= 100 ? Math.round(figure) : +figure.toPrecision(3)} ${units[step]}`;
}
const bytes = value => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const count = value => Math.round(value).toLocaleString("en");
const percent = value => `${Math.round(100 * value)}%`;
const clock = at => new Date(at).toLocaleTimeString("en-GB");
const duration = seconds =>
  seconds < 120 ? scaled(1e6 * seconds, 1000, ["µs", "ms", "s"]) : scaled(seconds / 60, 60, ["min", "h"]);

let points = [];
let budget = 0;
let isPaused = false;

// Each chart has a line for every loop, except that of memory, which belongs to the whole server.
const charts = [
  { title: "Load", of: it => it.load, show: percent, least: 1, headline: "busiest" },
  { title: "Throughput", of: it => it.received + it.sent, show: it => `${bytes(it)}/s`, least: 1024, binary: true },
  { title: "Turn time, 99th percentile", of: it => it.turn, show: duration, least: 1e-4, headline: "slowest" },
  { title: "Connections", of: it => it.open, show: count, least: 10 },
  { title: "New connections", of: it => it.accepted, show: it => `${count(it)}/s`, least: 10 },
  { title: "Buffer memory", show: bytes, least: 1 << 16, binary: true },
];
for (const chart of charts) {
  chart.figure = make("span", "figure");
  chart.canvas = make("canvas", "");
  chart.canvas.setAttribute("role", "img");
  chart.canvas.setAttribute("aria-label", `${chart.title} over the last minutes`);
  const heading = make("div", "heading", make("h2", "", chart.title), chart.figure);
  byId("charts").append(make("section", "", heading, chart.canvas));
}

function linesOf(chart) {
  if (!chart.of) return new Map([[1, points.map(point => [point.at, point.buffered])]]);
  const lines = new Map();
  for (const point of points) {
    for (const it of point.loops) {
      if (!lines.has(it.loop)) lines.set(it.loop, []);
      lines.get(it.loop).push([point.at, chart.of(it)]);
    }
  }
  return lines;
}

// The top of an axis is a round number.
function topOf(chart, most) {
  if (chart.binary) return 2 ** Math.ceil(Math.log2(most));
  const unit = 10 ** Math.floor(Math.log10(most));
  return unit * [1, 2, 4, 6, 10].find(step => unit * step >= most * 0.999);
}

function draw(chart) {
  const { canvas } = chart, pen = canvas.getContext("2d"), lines = linesOf(chart), last = points.at(-1);
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  if (!last) return;
  pen.scale(devicePixelRatio, devicePixelRatio);

  const top = topOf(chart, [...lines.values()].flat().reduce((most, it) => Math.max(most, it[1]), chart.least));
  const span = Math.max(SHORTEST_SPAN, last.at - points[0].at), left = 68, bottom = height - 18;
  const x = at => width - 2 - (width - 2 - left) * (last.at - at) / span;
  const y = value => bottom - (bottom - 8) * value / top;

  Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "right", fillStyle: style("--rule") });
  for (const value of [0, top / 2, top]) pen.fillRect(left, y(value), width, 1);
  pen.fillStyle = style("--faint");
  for (const value of [top / 2, top]) pen.fillText(chart.show(value), left - 6, y(value) + 4);
  pen.fillText("now", width, height - 3);
  pen.textAlign = "left";
  pen.fillText(`${duration(Math.round(span / 1000))} ago`, left, height - 3);

  for (const [number, line] of lines) {
    const colour = style(colourOf(number));
    Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 2, lineJoin: "round", globalAlpha: 1 });
    pen.beginPath();
    for (const [at, value] of line) pen.lineTo(x(at), y(value));
    pen.stroke();
    pen.lineTo(x(line.at(-1)[0]), bottom);
    pen.lineTo(x(line[0][0]), bottom);
    pen.globalAlpha = 0.08;
    pen.fill();
  }

  chart.figure.textContent =
    !chart.of ? `${bytes(last.buffered)} of ${bytes(budget)}`
    : chart.headline ? chart.show(Math.max(0, ...last.loops.map(chart.of)))
    : chart.show(sum(last, chart.of));
}

function showLoops() {
  byId("loops").replaceChildren(...(points.at(-1)?.loops ?? []).map(it => {
    const bar = make("div", "");
    bar.style.width = percent(it.load);
    const card = make("section", "",
      make("div", "heading", make("h2", "", `Loop ${it.loop}`), make("span", "figure", percent(it.load))),
      make("div", "meter", bar),
      make("p", "note", `${count(it.open)} connections · ${bytes(it.received)}/s in · ${bytes(it.sent)}/s out`));
    card.style.setProperty("--colour", `var(${colourOf(it.loop)})`);
    return card;
  }));
}

// A column is its title, its class, and a function that gives a row's text.
function showTable(id, rows, columns, whenEmpty) {
  if (!rows.length) return byId(id).replaceChildren(make("p", "note", whenEmpty));
  const head = make("tr", "", ...columns.map(([title, kind]) => make("th", kind, title)));
  const cell = (row, kind, text) => make("td", row.clean === false && kind ? `${kind} bad` : kind, text(row) ?? "");
  const body = rows.map(row => make("tr", "", ...columns.map(([, kind, text]) => cell(row, kind, text))));
  byId(id).replaceChildren(make("table", "", make("thead", "", head), make("tbody", "", ...body)));
}

function showState(text, isBad, alerts) {
  const state = byId("state");
  if (state.textContent !== text) state.textContent = text;
  state.classList.toggle("bad", isBad);
  // A screen reader repeats an alert each time that it is replaced.
  if (byId("alerts").textContent !== alerts.join("")) {
    byId("alerts").replaceChildren(...alerts.map(alert => make("p", "", alert)));
  }
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(3000) });
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

async function updateStatus() {
  let status;
  try {
    status = await (await get(`status?since=${points.at(-1)?.at ?? 0}`)).json();
  } catch {
    document.body.classList.add("lost");
    return showState("Lost the server", true, ["The inspector does not answer, so these figures are old. Trying again."]);
  }
  document.body.classList.remove("lost");
  points.push(...status.points);
  points = points.filter(point => point.at >= points.at(-1).at - LONGEST_SPAN);
  budget = status.budget;

  const blocked = status.loops.filter(it => it.blocked).map(({ loop, blocked }) =>
    `Loop ${loop} has been blocked for ${duration(blocked.seconds)}, in ` +
    `${blocked.callback ?? "a timer, a post or a task"}.`);
  showState(status.shutting_down ? "Shutting down" : "Live", status.shutting_down, blocked);
  byId("server").textContent = `${status.addresses.join(", ")} · process ${status.process}`;
  showLoops();
  charts.forEach(draw);

  showTable("slow", status.slow_turns.slice(0, ROWS), [
    ["Time", "", it => clock(it.at)],
    ["Loop", "number", it => it.loop],
    ["Took", "number", it => duration(it.seconds)],
    ["Longest callback", "text", it => it.callback ?? "many short ones"],
  ], "No turn has been slow.");
  // Clean closes are common, so each kind gets its share of the rows.
  const failed = status.closes.filter(it => !it.clean).slice(0, ROWS - 3);
  const clean = status.closes.filter(it => it.clean).slice(0, ROWS - failed.length);
  showTable("closes", [...failed, ...clean].sort((a, b) => b.at - a.at), [
    ["Time", "", it => clock(it.at)],
    ["Peer", "", it => it.peer],
    ["Reason", "text", it => it.reason],
  ], "No connection has closed.");
}

async function updateHolders() {
  const query = `${new URLSearchParams(new FormData(byId("search")))}`;
  const response = await get(`connections?limit=${ROWS}&${query}`), rows = await response.json();
  // The form may have changed meanwhile.
  if (query !== `${new URLSearchParams(new FormData(byId("search")))}`) return;
  showTable("holders", rows, [
    ["Peer", "", it => it.peer],
    ["Loop", "number", it => it.loop],
    ["Handler", "text", it => it.handler],
    ["Memory", "number", it => bytes(it.memory)],
    ["In", "number", it => bytes(it.bytes_received)],
    ["Out", "number", it => bytes(it.bytes_sent)],
    ["Age", "number", it => duration(it.age)],
    ["Not read because", "text", it => it.not_read],
  ], "No connection matches.");
  const missing = response.headers.get("Loops-Missing");
  if (missing) byId("holders").append(make("p", "note", `These loops did not answer: ${missing}.`));
}

async function updateForecast() {
  const { moving, busy, staying } = await (await get("forecast")).json();
  byId("forecast").replaceChildren(
    make("p", "note", `${count(moving)} would move at once, and ${count(busy)} when they have finished.`),
    ...staying.map(it => make("p", "note", `${count(it.count)} would be left behind, because ${it.why}.`)));
}

// Only `updateStatus` reports a lost server, so the other updates just wait for their next time.
async function repeat(update, milliseconds) {
  if (!isPaused && !document.hidden) await update().catch(() => {});
  setTimeout(repeat, milliseconds, update, milliseconds);
}

byId("search").oninput = byId("search").onsubmit = event => {
  event.preventDefault();
  updateHolders().catch(() => {});
};
byId("pause").onclick = () => {
  isPaused = !isPaused;
  byId("pause").textContent = isPaused ? "Resume" : "Pause";
  if (isPaused) showState("Paused", true, []);
};
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => charts.forEach(draw);

repeat(updateStatus, 1000);
repeat(updateHolders, 2000);
repeat(updateForecast, 5000);
