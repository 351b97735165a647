// Draws line and stacked charts. The pointer or the arrow keys pick the point in the legend.

const USUAL_WIDTH = 400;
const COLOURS = 10;
const FEW_POINTS = 16;
const UNITS = {
  share: (value) => `${figure(100 * value)}%`,
  seconds: (value) => `${figure(value)} s`,
  number: figure,
};

function frameOf(width) {
  const height = Math.max(170, Math.round(width / 4));
  return { width, height, left: 46, right: width - 12, top: 8, bottom: height - 20 };
}

function tickStep(span, most) {
  const power = 10 ** Math.floor(Math.log10(span / most));
  return power * [1, 2, 5, 10].find((times) => span / (power * times) <= most + 1e-6);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step - 1e-6);
  const length = Math.floor(to / step + 1e-6) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

/** Each series as [iteration, bottom, top] points. */
function layers(chart, iterations, values) {
  if (!chart.stacked) return chart.series.map(({ points }) => points.map(([at, y]) => [at, 0, y]));
  const floor = iterations.map(() => 0);
  return values.map((own) =>
    iterations.map((at, index) => [at, floor[index], (floor[index] += own.get(at) ?? 0)]),
  );
}

function axes(chart, frame, iterations, heights) {
  const least = heights.reduce((a, b) => Math.min(a, b), 0);
  const most = heights.reduce((a, b) => Math.max(a, b), 0) || (least ? 0 : 1);
  const step = tickStep(most - least, 5);
  const [low, high] = [Math.floor(least / step) * step, Math.ceil(most / step - 1e-6) * step];
  const margin = chart.stacked || iterations.length === 1 ? 0.5 : 0;
  const [first, last] = [iterations[0] - margin, iterations.at(-1) + margin];
  const x = (at) => frame.left + ((at - first) / (last - first)) * (frame.right - frame.left);
  const y = (value) => frame.bottom - ((value - low) / (high - low)) * (frame.bottom - frame.top);
  const marks = [
    multiples(step, low, high).map((value) => [
      svg("line", { class: "rule", x1: frame.left, x2: frame.right, y1: y(value), y2: y(value) }),
      svg("text", { x: frame.left - 6, y: y(value) + 4, "text-anchor": "end" }, UNITS[chart.unit](value)),
    ]),
    multiples(Math.max(tickStep(last - first, 8), 1), first, last).map((at) =>
      svg("text", { x: x(at), y: frame.height - 4, "text-anchor": "middle" }, at.toLocaleString("en")),
    ),
  ];
  return { x, y, marks };
}

/** It breaks where a value is missing. */
function line(points, { x, y }) {
  const known = (index) => (points[index]?.[2] ?? null) !== null;
  const path = points.map(([at, , top], index) =>
    known(index) ? `${known(index - 1) ? "L" : "M"}${x(at)},${y(top)}` : "",
  );
  const few = points.length <= FEW_POINTS;
  const dots = points.filter((_, index) => known(index) && (few || !(known(index - 1) || known(index + 1))));
  return [
    svg("path", { class: "line", d: path.join("") }),
    dots.map(([at, , top]) => svg("circle", { cx: x(at), cy: y(top), r: 2.5 })),
  ];
}

function band(intervals, { x, y }) {
  const upper = intervals.map(([at, , high]) => `${x(at)},${y(high)}`);
  const lower = intervals.map(([at, low]) => `${x(at)},${y(low)}`);
  return svg("polygon", { class: "band", points: [...upper, ...lower.reverse()].join(" ") });
}

/** A stack's absent part is zero. A line has null where a value was logged as missing. */
function reading(chart, series, values, at) {
  const unit = UNITS[chart.unit];
  if (!values.has(at)) return chart.stacked ? unit(0) : "not measured";
  if (values.get(at) === null) return "missing";
  const [, low, high] = series.band?.find(([where]) => where === at) ?? [];
  return unit(values.get(at)) + (low === undefined ? "" : ` (${unit(low)} to ${unit(high)})`);
}

function columns(points, { x, y }) {
  const half = points.length > 60 ? 0.5 : 0.42;
  const column = ([at, bottom, top]) =>
    `M${x(at - half)},${y(bottom)}V${y(top)}H${x(at + half)}V${y(bottom)}Z`;
  return svg("path", { d: points.map(column).join("") });
}

function drawChart(chart, width = USUAL_WIDTH) {
  const frame = frameOf(width);
  const values = chart.series.map(({ points }) => new Map(points));
  const iterations = [...new Set(values.flatMap((own) => [...own.keys()]))].sort((a, b) => a - b);
  const drawn = layers(chart, iterations, values);
  const tops = [...drawn, ...chart.series.map((each) => each.band ?? [])].flat().map(([, , top]) => top ?? 0);
  const scale = axes(chart, frame, iterations, tops);
  const cursor = svg("line", { class: "cursor", y1: frame.top, y2: frame.bottom });
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${frame.width} ${frame.height}`, tabindex: 0, role: "img", "aria-label": chart.title },
    scale.marks,
    drawn.map((points, number) =>
      svg(
        "g",
        { class: `series colour-${number % COLOURS}` },
        chart.series[number].band && band(chart.series[number].band, scale),
        (chart.stacked ? columns : line)(points, scale),
      ),
    ),
    cursor,
  );
  const when = html("small");
  const readings = values.map(() => html("b"));
  const legend = chart.series.map(({ name }, number) =>
    html(
      "li",
      {},
      html("i", { class: `colour-${number % COLOURS}` }),
      name || "(no kind)",
      " ",
      readings[number],
    ),
  );

  let picked;
  function pick(index) {
    picked = Math.max(0, Math.min(index, iterations.length - 1));
    const at = iterations[picked];
    fill(cursor, { x1: scale.x(at), x2: scale.x(at) }, []);
    when.textContent = `${chart.axis} ${at.toLocaleString("en")}`;
    values.forEach((own, number) => {
      readings[number].textContent = reading(chart, chart.series[number], own, at);
    });
  }
  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect();
    const pointer = ((event.clientX - box.left) / box.width) * frame.width;
    const away = iterations.map((at) => Math.abs(scale.x(at) - pointer));
    pick(away.indexOf(Math.min(...away)));
  });
  plot.addEventListener("pointerleave", () => pick(Infinity));
  plot.addEventListener("keydown", (event) => {
    const index = { ArrowLeft: picked - 1, ArrowRight: picked + 1, Home: 0, End: Infinity }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    pick(index);
  });
  pick(Infinity);
  return html(
    "figure",
    { class: "card chart" },
    html("figcaption", {}, html("span", {}, chart.title, chart.note && html("small", {}, chart.note)), when),
    plot,
    html("ul", { class: "legend" }, legend),
  );
}
