// The script of page.html: a member of the room, over a WebSocket.

const MAX_HISTORY = 1000;
// These two are the server's.
const MAX_LINE = 4096, NAMES_PER_LINE = 25;
// After this many seconds of silence the page pings the server, which then has PATIENCE to answer.
const QUIET = 20, PATIENCE = 15;
const $ = id => document.getElementById(id);
const log = $("log"), outbox = $("outbox");

// The name, the draft and the outbox belong to the tab, and outlive a reload if the browser allows storage.
function recall(key) { try { return sessionStorage.getItem(key) ?? ""; } catch { return ""; } }
function remember(key, value) { try { sessionStorage.setItem(key, value); } catch {} }

let socket = null, failures = 0, retryTimer = 0, whoTimer = 0;
let pingTimer = 0, answerTimer = 0, quietSeconds = 0;
// The name that the server knows us by, which is empty while we are not in the room.
let me = "";
// The name to ask for after a reconnection.
let wanted = recall("name");
let hasLeft = false, isLinkDown = false;
let people = [], listMayContinue = false, showsList = false;
let followsLog = true, lastScrollTop = 0;

// All text enters the page here, as text nodes.
function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function nameTag(name) {
  const node = element("b", name);
  node.dir = "auto";
  node.style.setProperty("--hue", [...name].reduce((hue, c) => (hue * 31 + c.codePointAt(0) * 47) % 360, 0));
  return node;
}

function scrollToEnd() {
  followsLog = true;
  log.scrollTop = log.scrollHeight;
  lastScrollTop = log.scrollTop;
  $("newer").hidden = true;
}

// Only a move upwards stops the log from following, so that a change of size does not.
function noteScroll() {
  if (log.scrollHeight - log.scrollTop - log.clientHeight < 4) {
    followsLog = $("newer").hidden = true;
  } else if (log.scrollTop < lastScrollTop) {
    followsLog = false;
  }
  lastScrollTop = log.scrollTop;
}

// Rows wait for the next frame, so that a flood costs one layout for each frame and not each line.
let newRows = [], frame = 0;
function show(kind, ...parts) {
  const time = new Date().toTimeString().slice(0, 5);
  const row = element("p", element("time", time), element("span", ...parts));
  row.className = kind;
  if (newRows.push(row) > MAX_HISTORY) newRows.shift();
  frame ||= requestAnimationFrame(drawRows);
}

function drawRows() {
  noteScroll();
  log.append(...newRows);
  newRows = [];
  frame = 0;
  const top = log.scrollTop, height = log.scrollHeight;
  while (log.childElementCount > MAX_HISTORY) log.firstChild.remove();
  if (followsLog) return scrollToEnd();
  // The lines that are being read stay in place when older ones are dropped.
  if (log.scrollHeight < height) log.scrollTop = top - (height - log.scrollHeight);
  $("newer").hidden = false;
}

const showNotice = text => show("notice", text);
const showSpeech = (name, text) => show("speech", nameTag(name), ": ", element("bdi", text));

// A line stays in the outbox until the server confirms it, or its author discards it.
function addToOutbox(line) {
  const row = element("li", element("p", element("bdi", line), element("small", "Sending…")));
  row.className = "pending";
  outbox.append(row);
  outbox.scrollTop = outbox.scrollHeight;
  saveOutbox();
}

function removeFromOutbox(row) {
  row?.remove();
  saveOutbox();
}

function saveOutbox() {
  remember("outbox", [...outbox.querySelectorAll("bdi")].map(it => it.textContent).join("\n"));
}

// Only the confirmation may have been lost, so it is for the author to send a line again.
function failPendingLines() {
  for (const row of outbox.querySelectorAll(".pending")) {
    const line = row.querySelector("bdi").textContent;
    const button = (label, action) => Object.assign(element("button", label), {
      type: "button",
      ariaLabel: `${label}: ${line}`,
      onclick() { if (action()) { removeFromOutbox(row); $("text").focus(); } },
    });
    row.className = "failed";
    row.querySelector("small").textContent = "This may not have been sent.";
    row.append(button("Send again", () => say(line)), button("Discard", () => true));
  }
}

function showStatus() {
  let [text, kind] = [failures ? "Reconnecting…" : "Connecting…", ""];
  if (hasLeft) text = "Disconnected";
  else if (me) [text, kind] = isLinkDown ? ["Other servers unreachable", "alone"] : ["Connected", "up"];
  if ($("status").textContent !== text) $("status").textContent = text;
  $("status").className = kind;
  $("send").textContent = hasLeft ? "Rejoin" : "Send";
}

function setPeople(names) {
  people = names;
  $("count").textContent = names.length ? `${names.length} here` : "Not in the room";
  $("people").replaceChildren(...names.map(name => element("li", nameTag(name), name === me ? " (you)" : "")));
}

function setName(name) {
  const isBeingEdited = document.activeElement === $("name") && $("name").value !== $("name").defaultValue;
  $("name").defaultValue = me = name;
  if (!isBeingEdited) $("name").value = name;
}

function want(name) {
  remember("name", wanted = name);
}

// The reply to /who is the only source of the list. Notices of comings and goings just prompt the
// question, because those of different threads can overtake each other.
function askWhoSoon() {
  whoTimer ||= setTimeout(() => {
    whoTimer = 0;
    if (me) ask("/who");
  }, 200 + 10 * people.length);
}

// A long list comes in several full lines, one straight after the other.
function hearList(names, mayContinue) {
  const continues = mayContinue && !names.some(name => people.includes(name));
  setPeople(continues ? people.concat(names) : names);
  listMayContinue = names.length === NAMES_PER_LINE;
  if (showsList) showNotice(`here: ${names.join(", ")}`);
  showsList &&= listMayContinue;
}

// A member's line starts with their name, so only the server can start one with an asterisk.
function hear(line) {
  const mayContinue = listMayContinue;
  listMayContinue = false;
  showsList &&= !mayContinue || line.startsWith("* here: ");
  let match;
  if (!line.startsWith("* ")) {
    match = /^([^ :]+): (.*)$/.exec(line);
    return match ? showSpeech(match[1], match[2]) : show("speech", line);
  } else if (line === "* pong") {
    return;
  } else if (match = /^\* (?:sent ([^ :]+): (.*)|not sent: .*)$/.exec(line)) {
    // The server answers each /say, in order, with what the others have got.
    removeFromOutbox(outbox.querySelector(".pending"));
    if (match[1]) return showSpeech(match[1], match[2]);
  } else if (line.startsWith("* the link to the other servers is ")) {
    isLinkDown = line.includes(" is down");
    showStatus();
  } else if (match = /^\* here: (.*)$/.exec(line)) {
    return hearList(match[1].split(", "), mayContinue);
  } else if (!me && (match = /^\* welcome, ([^ :]+):/.exec(line))) {
    failures = 0;
    setName(match[1]);
    isLinkDown = false;
    showStatus();
    $("problem").textContent = "";
    const isBack = wanted !== "";
    if (!isBack) want(me);
    if (wanted !== me) ask(`/nick ${wanted}`);
    ask("/who");
    if (isBack) return showNotice("connected");
  } else if (match = /^\* you are now (\S+)$/.exec(line)) {
    setName(match[1]);
    want(me);
    askWhoSoon();
  } else if (match = /^\* (\S+) (joined|left|is now \S+)$/.exec(line)) {
    // Our own lost connection holds the name until the server notices that it is dead.
    if (match[2] === "left" && match[1] === wanted && wanted !== me) ask(`/nick ${wanted}`);
    askWhoSoon();
  }
  showNotice(line.slice(2));
}

// A network can fail without closing anything, so silence in place of an answer ends the connection.
function expectAnswer() {
  answerTimer ||= setTimeout(disconnect, PATIENCE * 1000);
}

function ask(line) {
  socket.send(line);
  expectAnswer();
}

function stopWaiting() {
  clearTimeout(pingTimer);
  clearTimeout(answerTimer);
  answerTimer = 0;
}

function connect() {
  if (socket) return;
  clearTimeout(retryTimer);
  const url = new URL("ws", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket = new WebSocket(url);
  expectAnswer();
  socket.onmessage = ({ data }) => {
    stopWaiting();
    if (data !== "* pong") quietSeconds = 0;
    pingTimer = setTimeout(() => ask(`/ping ${quietSeconds += QUIET}`), QUIET * 1000);
    hear(data);
  };
  socket.onclose = event => {
    // The server closes with 1000 after /quit, and when we have been idle for too long.
    hasLeft = event.code === 1000;
    disconnect();
  };
}

// This does not wait for the closing handshake, which takes long on a dead network.
function disconnect() {
  stopWaiting();
  socket.onmessage = socket.onclose = null;
  socket.close();
  if (me && !hasLeft) showNotice("the connection is lost");
  socket = null;
  me = "";
  if (!hasLeft) {
    const delay = Math.min(250 * 2 ** failures++, 5000) * (0.5 + Math.random() / 2);
    retryTimer = setTimeout(connect, delay);
  }
  failPendingLines();
  setPeople([]);
  showStatus();
}

// Returns whether `text` was sent behind `command`, and says why if it was not.
function send(command, text) {
  const bytes = new TextEncoder().encode(text).length;
  let problem = "";
  if (!me || socket.readyState !== WebSocket.OPEN) problem = "Not sent: there is no connection.";
  else if (bytes > MAX_LINE) problem = `Not sent: this is ${bytes} bytes, and a line holds ${MAX_LINE}.`;
  else ask(command + text);
  $("problem").textContent = problem;
  return !problem;
}

function say(line) {
  if (!send("/say ", line)) return false;
  addToOutbox(line);
  return true;
}

// Returns whether the typed line has gone, and so can leave its field.
function submit(line) {
  const speech = /^\/say\s+(.+)$/is.exec(line);
  if (speech || !line.startsWith("/")) return say(speech?.[1] ?? line);
  if (!/^\/(nick|who|quit)(\s|$)/i.test(line)) {
    $("problem").textContent = "Not sent: the commands are /nick NAME, /say TEXT, /who and /quit. " +
      "To send this line as it is, put /say in front.";
    return false;
  }
  if (!send("", line)) return false;
  showsList ||= /^\/who/i.test(line);
  return true;
}

$("say").onsubmit = event => {
  event.preventDefault();
  $("text").focus();
  if (hasLeft) {
    hasLeft = false;
    showStatus();
    return connect();
  }
  const line = $("text").value.trim();
  if (!line || !submit(line)) return;
  remember("draft", $("text").value = "");
  scrollToEnd();
};

// Leaving the field sends the name, and the field shows the old one until the server agrees.
$("name").onblur = () => {
  const name = $("name").value.trim();
  if (!document.hasFocus()) return;
  if (name && name !== $("name").defaultValue) send("", `/nick ${name}`);
  $("rename").reset();
};
$("name").onkeydown = event => { if (event.key === "Escape") $("rename").reset(); };
$("rename").onsubmit = event => { event.preventDefault(); $("text").focus(); };
$("text").oninput = () => { remember("draft", $("text").value); $("problem").textContent = ""; };
$("newer").onclick = () => { scrollToEnd(); log.focus(); };
log.onscroll = noteScroll;
new ResizeObserver(() => { if (followsLog) scrollToEnd(); }).observe(log);
addEventListener("online", () => { if (!hasLeft) connect(); });

$("text").value = recall("draft");
$("name").defaultValue = wanted;
recall("outbox").split("\n").filter(Boolean).forEach(addToOutbox);
failPendingLines();
connect();
