// The live page's drawings. The server puts this file before page.js, in one script.
// Every name and label is set as text, and never as markup.

const LABEL_PIXELS = 13;
const CHART_MARGIN = { left: 50, right: 8, top: 16, bottom: 30 };
/** A longer time between two slices, in seconds, breaks the chart's line. */
const LONGEST_JOINED = 1;

export function htmlElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

/** Takes microseconds, or null for a figure that there are too few frames for. */
export function formatTime(us) {
  if (us === null) return "–";
  if (us < 999.5) return `${Number(us.toPrecision(3))} µs`;
  if (us < 999500) return `${Number((us / 1e3).toPrecision(3))} ms`;
  return `${Number((us / 1e6).toPrecision(3))} s`;
}

/** Draws the corners, the tensors' regions and the user's boxes of one picture. */
export function drawOverlay(svg, view) {
  const { width, height } = svg.getBoundingClientRect();
  const fontSize = LABEL_PIXELS * Math.max(view.width / (width || 1), view.height / (height || 1));
  svg.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
  svg.setAttribute("font-size", fontSize);

  const dots = (view.corners ?? []).map(([x, y]) => `M${x + 0.5} ${y + 0.5}h0`);
  svg.querySelector(".corners").setAttribute("d", dots.join(""));

  // Regions often share a corner, so each one's name gets a line of its own.
  const regions = view.regions.flatMap(([name, [x, y, width, height]], index) => [
    svgElement("rect", { x, y, width, height }),
    svgElement("text", { x: x + fontSize / 2, y: y + fontSize * 1.3 * (index + 1) }, name),
  ]);
  svg.querySelector(".regions").replaceChildren(...regions);

  const boxes = view.boxes.flatMap(({ edges: [left, top, right, bottom], label }) => {
    const x = Math.min(left, right);
    const y = Math.min(top, bottom);
    const labelAt = { x: Math.max(x, 0), y: Math.max(y - fontSize / 3, fontSize) };
    return [
      svgElement("rect", { x, y, width: Math.abs(right - left), height: Math.abs(bottom - top) }),
      svgElement("text", labelAt, label),
    ];
  });
  svg.querySelector(".boxes").replaceChildren(...boxes);
}

/** The heights are square roots, so that one full bin does not flatten all the others. */
export function drawHistogram(svg, counts) {
  const most = Math.max(...counts, 1);
  const steps = counts.map((count) => `V${(1 - Math.sqrt(count / most)).toFixed(3)}h1`);
  svg.firstElementChild.setAttribute("d", `M0 1${steps.join("")}V1Z`);
}

/** Returns a path through points of age, least time and greatest time. */
function rangePath(points, xOf, yOf) {
  let path = "";
  let previousAge = Number.POSITIVE_INFINITY;
  for (const [age, least, greatest] of points) {
    const command = previousAge - age > LONGEST_JOINED ? "M" : "L";
    path += `${command}${xOf(age)} ${yOf(least)}V${yOf(greatest)}V${yOf(least)}`;
    previousAge = age;
  }
  return path;
}

/** Draws a source's latency and end-to-end time against their deadlines, on a logarithmic axis. */
export function drawChart(svg, source) {
  const { width, height } = svg.getBoundingClientRect();
  const left = CHART_MARGIN.left;
  const right = width - CHART_MARGIN.right;
  const bottom = height - CHART_MARGIN.bottom;
  const latencies = source.slices.filter(([, least]) => least !== null);
  const loans = source.slices.map(([age, , , us]) => [age, us, us]).filter(([, us]) => us !== null);
  const deadlines = [["deadline", source.deadline_us]];
  if (source.loans && source.loans.deadline_us !== source.deadline_us) {
    deadlines.push(["end to end", source.loans.deadline_us]);
  }

  const log = (us) => Math.log10(Math.max(us, 1));
  const times = [...latencies, ...loans].flatMap(([, least, greatest]) => [least, greatest]);
  const logs = [...times, ...deadlines.map(([, us]) => us)].map(log);
  const low = Math.floor(Math.min(...logs) - 0.05);
  const high = Math.max(...logs) + 0.1;
  const yOf = (us) => bottom - ((log(us) - low) / (high - low)) * (bottom - CHART_MARGIN.top);
  const xOf = (age) => right - Math.min(age / source.chart_seconds, 1) * (right - left);
  const rule = (name, y) => svgElement("path", { class: name, d: `M${left} ${y}H${right}` });

  const parts = [];
  const powersPerLine = Math.ceil((high - low) / 7);
  for (let power = Math.max(low, 0); power <= high; power += powersPerLine) {
    const y = yOf(10 ** power);
    const place = { x: left - 6, y: y + 4, "text-anchor": "end" };
    parts.push(rule("grid", y), svgElement("text", place, formatTime(10 ** power)));
  }
  parts.push(
    svgElement("text", { x: left, y: height - 4 }, `${source.chart_seconds} s ago`),
    svgElement("text", { x: right, y: height - 4, "text-anchor": "end" }, "now"),
    svgElement("path", { class: "latency", d: rangePath(latencies, xOf, yOf) }),
    svgElement("path", { class: "end-to-end", d: rangePath(loans, xOf, yOf) }),
  );
  if (loans.length > 0) {
    const place = { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" };
    parts.push(svgElement("text", place, "green: end to end"));
  }
  deadlines.forEach(([name, us], index) => {
    const place = { class: "bad", x: left + 4 + 120 * index, y: yOf(us) - 4 };
    parts.push(rule("deadline", yOf(us)), svgElement("text", place, `${name} ${formatTime(us)}`));
  });
  const missed = source.slices.filter(([, , , , count]) => count > 0);
  const marks = missed.map(([age]) => `M${xOf(age)} ${bottom + 3}v9`);
  parts.push(svgElement("path", { class: "missed", d: marks.join("") }));
  svg.replaceChildren(...parts);
}

/** Returns a frame's spans and kernels, each as a row with its bar. */
export function drawTimeline(timeline, blamedFrame) {
  const percent = (us) => `${(100 * us) / (timeline.length_us || 1)}%`;
  const hasDeadline = timeline.deadline_us <= timeline.length_us;
  const rows = timeline.bars.map((bar) => {
    const span = htmlElement("div", bar.kind);
    span.style.left = `min(${percent(bar.start_us)}, 100% - 2px)`;
    span.style.width = percent(bar.took_us);
    const track = htmlElement("div", "track", span);
    if (hasDeadline) {
      const mark = track.appendChild(htmlElement("div", "due"));
      mark.style.left = percent(timeline.deadline_us);
    }
    const took = bar.usual === null ? bar.took : `${bar.took}, usually ${bar.usual}`;
    const name = htmlElement("span", "", bar.name);
    const className = bar.kind === "blamed" ? "row bad" : "row";
    return htmlElement("div", className, name, htmlElement("span", "", took), track);
  });
  const frames =
    blamedFrame === timeline.frame
      ? `of frame ${timeline.frame}`
      : `from frame ${blamedFrame} to the results of frame ${timeline.frame}`;
  let caption = `The timeline ${frames}: ${formatTime(timeline.length_us)}.`;
  if (hasDeadline) caption += " The mark is the deadline.";
  return htmlElement("div", "timeline", htmlElement("p", "faint", caption), ...rows);
}
