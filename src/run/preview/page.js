// The live page's requests and text. It asks for the next update only when it has the last one, and
// for nothing while it is hidden. It uses the functions that draw.js exports.

const STATE_INTERVAL_MS = 500;
const PICTURE_INTERVAL_MS = 100;
const TIMEOUT_MS = 5000;
const DOWNLOAD_TIMEOUT_MS = 120000;
/** One failure can be a hiccup of the network. After this many in a row, the page says so. */
const FAILURES_BEFORE_LOST = 2;
/** The sharpness is compared with the best of this time, which is enough to turn past the focus. */
const BEST_SHARPNESS_MS = 20000;
const NEWLINE = 10;
const TROUBLES = ["trouble", "untaken", "unmatched"];

const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The run that is shown: its id, a panel for each source, its last time of day, and its state. */
let run = { id: null, panels: [], time: null, isLive: false, hasEnded: false };

/** Returns the whole body and the headers. A refusal is thrown, with its status and its message. */
async function get(path, parameters = {}, timeoutMs = TIMEOUT_MS) {
  const query = new URLSearchParams(token === null ? parameters : { ...parameters, token });
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), timeoutMs);
  try {
    const response = await fetch(`${path}?${query}`, { signal: controller.signal });
    if (!response.ok) {
      throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
    }
    return { body: new Uint8Array(await response.arrayBuffer()), headers: response.headers };
  } finally {
    clearTimeout(timer);
  }
}

function parseJson(bytes) {
  return JSON.parse(new TextDecoder().decode(bytes));
}

async function download(path, parameters) {
  const message = byId("download-error");
  message.hidden = true;
  try {
    const { body, headers } = await get(path, parameters, DOWNLOAD_TIMEOUT_MS);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([body], { type: "application/octet-stream" }));
    link.download = headers.get("Content-Disposition").split('"')[1];
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_TIMEOUT_MS);
  } catch (error) {
    message.textContent = `The download failed: ${error.message}`;
    message.hidden = false;
  }
}

/** Leaves text that has not changed alone, so that it stays selected and is not read out again. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function setStatus(element, kind, text) {
  element.classList.toggle("quiet", kind === "quiet");
  element.classList.toggle("trouble", TROUBLES.includes(kind));
  setText(element, text);
}

/** Fills a description list from rows of a name, a value and whether that value is bad. */
function fillList(list, rows) {
  while (list.children.length > rows.length) list.lastElementChild.remove();
  rows.forEach(([name, value, isBad = false], index) => {
    const row =
      list.children[index] ??
      list.appendChild(htmlElement("div", "", htmlElement("dt", ""), htmlElement("dd", "")));
    setText(row.firstElementChild, name);
    setText(row.lastElementChild, String(value));
    row.classList.toggle("bad", isBad);
  });
}

function fatesOf({ frames, loans }) {
  const misses = ["late", "skipped", "lost", "corrupt", "failed"].map((fate) => [
    fate,
    frames[fate],
  ]);
  if (loans) misses.push(["late end to end", loans.late], ["never taken", loans.not_taken]);
  return [["on time", frames.on_time], ...misses.map(([name, count]) => [name, count, count > 0])];
}

function timesOf({ latency_us: latency, loans }) {
  const rows = ["p50", "p99", "max"].map((name) => [`latency ${name}`, formatTime(latency[name])]);
  if (loans) rows.push(["end to end p99", formatTime(loans.end_to_end_us.p99)]);
  return rows;
}

/** Fills an incident's element. Its summary is kept, because that may have the keyboard's focus. */
function fillIncident(details, incident) {
  const summary = details.firstElementChild;
  summary.replaceChildren(
    htmlElement("b", "", incident.time),
    " ",
    htmlElement("span", incident.is_miss ? "bad" : "faint", incident.cost),
    " ",
    htmlElement("b", "cause", incident.cause),
    " ",
    htmlElement("span", "faint", incident.main_culprit ?? ""),
  );
  const paragraph = (text, className = "") => htmlElement("p", className, text);
  details.lastElementChild.replaceChildren(
    paragraph(`${incident.date}, ${incident.delay}; ${incident.explanation}.`),
    paragraph(htmlElement("b", "", `${incident.remedy}.`)),
    ...incident.culprits.map((line) => paragraph(line)),
    incident.timeline
      ? drawTimeline(incident.timeline, incident.frame)
      : paragraph("These results were never taken, so they have no timeline.", "faint"),
  );
}

/** One source's part of the page. */
class Panel {
  constructor(index, hasPicture) {
    this.index = index;
    this.root = byId("source-template").content.firstElementChild.cloneNode(true);
    /** For each incident's id, its element and the JSON that it was filled from. */
    this.incidents = new Map();
    /** The recent pictures' times and sharpness. */
    this.sharpness = [];

    // A monitor has no entry at all, and no picture to miss.
    this.part("no-picture").hidden = hasPicture !== false;
    this.part("camera").hidden = !hasPicture;
    this.root.classList.toggle("with-picture", Boolean(hasPicture));
    this.part("download").addEventListener("click", () =>
      download("picture.png", { source: index }),
    );
    for (const box of this.root.querySelectorAll("input")) {
      box.addEventListener("change", () => {
        this.part(box.name).toggleAttribute("hidden", !box.checked);
      });
    }
  }

  part(className) {
    return this.root.querySelector(`.${className}`);
  }

  show(source) {
    const { kind, text } = source.status;
    setText(this.part("name"), source.name);
    setStatus(this.part("source-status"), kind, text);
    this.part("source-status").hidden = kind === "live";
    this.hasFrames = ["live", "untaken", "unmatched"].includes(kind);
    this.root.classList.toggle("silent", !this.hasFrames);
    // The text counts seconds, so it is announced only when its kind changes.
    if (kind !== (this.kind ?? "live"))
      setText(this.part("announcement"), `${source.name}: ${text}`);
    this.kind = kind;

    drawChart(this.part("chart"), source);
    fillList(this.part("fates"), fatesOf(source));
    fillList(this.part("times"), timesOf(source));
    fillList(this.part("plan"), source.plan);
    this.showIncidents(source.incidents);
  }

  showIncidents(newestFirst) {
    const list = this.part("incidents");
    for (const incident of [...newestFirst].reverse()) {
      if (!this.incidents.has(incident.id)) {
        const parts = [htmlElement("summary", ""), htmlElement("div", "explanation")];
        this.incidents.set(incident.id, { details: htmlElement("details", "", ...parts) });
        list.prepend(this.incidents.get(incident.id).details);
      }
      const shown = this.incidents.get(incident.id);
      const json = JSON.stringify(incident);
      if (shown.json !== json) fillIncident(shown.details, incident);
      shown.json = json;
    }
    for (const [id, { details }] of this.incidents) {
      const isInUse = details.open || details.contains(document.activeElement);
      if (!isInUse && !newestFirst.some((incident) => incident.id === id)) {
        details.remove();
        this.incidents.delete(id);
      }
    }
    this.part("no-incidents").hidden = this.incidents.size > 0;
  }

  /** Asks for pictures until another run takes this one's place. */
  async followPictures() {
    while (this.root.isConnected) {
      const pause = sleep(this.hasFrames ? PICTURE_INTERVAL_MS : STATE_INTERVAL_MS);
      try {
        if (run.isLive && !document.hidden) {
          await this.showPicture((await get("view", { source: this.index })).body);
        }
      } catch (error) {
        const reason = error.status ? error.message : "the run did not answer";
        setText(this.part("caption"), `No new picture: ${reason}`);
        await sleep(STATE_INTERVAL_MS);
      }
      await pause;
    }
    URL.revokeObjectURL(this.part("picture").src);
  }

  /** Takes one line of JSON, and the JPEG that follows it. */
  async showPicture(body) {
    const lineEnd = body.indexOf(NEWLINE);
    const view = parseJson(body.subarray(0, lineEnd));
    const picture = this.part("picture");
    const previous = picture.src;
    picture.src = URL.createObjectURL(
      new Blob([body.subarray(lineEnd + 1)], { type: "image/jpeg" }),
    );
    await picture.decode().finally(() => URL.revokeObjectURL(previous));
    picture.hidden = false;

    drawOverlay(this.part("overlay"), view);
    const corners = view.corners ? `, ${view.corners.length} corners` : "";
    setText(this.part("caption"), `Frame ${view.frame}, ${view.width}×${view.height}${corners}`);
    const control = (name) => this.root.querySelector(`input[name=${name}]`).parentElement;
    control("corners").hidden = view.corners === null;
    control("regions").hidden = view.regions.length === 0;
    control("boxes").hidden &&= view.boxes.length === 0;
    this.part("no-stats").hidden = view.stats !== null;
    this.part("exposure").hidden = view.stats === null;
    if (view.stats) this.showStats(view.stats);
  }

  showStats(stats) {
    const now = performance.now();
    this.sharpness = this.sharpness.filter(([at]) => now - at < BEST_SHARPNESS_MS);
    this.sharpness.push([now, stats.sharpness]);
    const best = Math.max(...this.sharpness.map(([, value]) => value));
    setText(this.part("sharpness"), stats.sharpness.toFixed(1));
    setText(this.part("best-sharpness"), `Recent best: ${best.toFixed(1)}`);
    this.root.querySelector("meter").value = best > 0 ? stats.sharpness / best : 0;

    drawHistogram(this.part("histogram"), stats.histogram);
    const percent = (share) => `${(100 * share).toFixed(1)}%`;
    const clipped = `${percent(stats.clipped_dark)} black, ${percent(stats.clipped_bright)} white`;
    setText(this.part("clipped"), clipped);
  }
}

function beginRun(state) {
  const panels = state.sources.map((_, index) => new Panel(index, state.has_pictures[index]));
  const restartedAt = run.id === null ? null : state.time;
  run = { id: state.run, panels, restartedAt, hasEnded: false };
  byId("sources").replaceChildren(...panels.map((panel) => panel.root));
  byId("board-section").hidden = false;
  document.title = `steadyframe: ${state.sources.map((source) => source.name).join(", ")}`;
  for (const panel of panels.filter((_, index) => state.has_pictures[index])) {
    panel.followPictures();
  }
}

/** Says how the run is, and greys the page out unless it is live. */
function setRunStatus(kind, text, isLive = false) {
  run.isLive = isLive;
  setStatus(byId("banner"), kind, text);
  document.body.classList.toggle("stale", !run.isLive);
  for (const button of document.querySelectorAll("button")) button.disabled = !run.isLive;
}

function showState(state) {
  setText(byId("clock"), `${state.time}, ${state.date}`);
  if (state.verdict !== undefined) {
    const text = `The run ended at ${state.time}. ${state.verdict} Waiting for the next run.`;
    if (!run.hasEnded) setRunStatus("quiet", text);
    run.hasEnded = true;
    return;
  }
  if (state.run !== run.id) beginRun(state);
  run.time = state.time;
  const restart =
    run.restartedAt === null ? "" : ` It is a new run, first seen at ${run.restartedAt}.`;
  const troubled = state.sources.filter((source) => TROUBLES.includes(source.status.kind));
  const names = troubled.map((source) => source.name).join(", ");
  const trouble = names ? `, but there is trouble with ${names}` : "";
  setRunStatus(names ? "trouble" : "live", `The run is going${trouble}.${restart}`, true);
  for (const [index, source] of state.sources.entries()) run.panels[index].show(source);
  fillList(byId("board"), state.board);
}

function showFailure(error) {
  if (error.status === 403) {
    setRunStatus("trouble", error.message);
  } else if (!run.hasEnded) {
    const since = run.time === null ? "" : ` since ${run.time}`;
    const reason = "it has ended or is stopped, or the network is down";
    setRunStatus("trouble", `No answer from the run${since}: ${reason}. Trying again.`);
  }
}

async function followState() {
  for (let failures = 0; ; ) {
    const pause = sleep(STATE_INTERVAL_MS);
    try {
      if (!document.hidden) {
        showState(parseJson((await get("state")).body));
        failures = 0;
      }
    } catch (error) {
      failures += error.name === "AbortError" ? FAILURES_BEFORE_LOST : 1;
      if (failures >= FAILURES_BEFORE_LOST) showFailure(error);
    }
    await pause;
  }
}

byId("report").addEventListener("click", () => download("report.html", {}));
followState();
