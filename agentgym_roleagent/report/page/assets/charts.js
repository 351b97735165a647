// Draws line and stacked charts. The pointer or the arrow keys pick the iteration in the legend.

const PLOT = { width: 400, height: 170, left: 46, right: 388, top: 8, bottom: 150 };
const FEW_POINTS = 16;
const UNITS = {
  share: (value) => `${figure(100 * value)}%`,
  seconds: (value) => `${figure(value)} s`,
  number: figure,
};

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

function axes(chart, iterations, heights) {
  const least = heights.reduce((a, b) => Math.min(a, b), 0);
  const most = heights.reduce((a, b) => Math.max(a, b), 0) || (least ? 0 : 1);
  const step = tickStep(most - least, 5);
  const [low, high] = [Math.floor(least / step) * step, Math.ceil(most / step - 1e-6) * step];
  const margin = chart.stacked || iterations.length === 1 ? 0.5 : 0;
  const [first, last] = [iterations[0] - margin, iterations.at(-1) + margin];
  const x = (at) => PLOT.left + ((at - first) / (last - first)) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - ((value - low) / (high - low)) * (PLOT.bottom - PLOT.top);
  const marks = [
    multiples(step, low, high).map((value) => [
      svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
      svg("text", { x: PLOT.left - 6, y: y(value) + 4, "text-anchor": "end" }, UNITS[chart.unit](value)),
    ]),
    multiples(Math.max(tickStep(last - first, 8), 1), first, last).map((at) =>
      svg("text", { x: x(at), y: PLOT.height - 4, "text-anchor": "middle" }, String(at)),
    ),
  ];
  return { x, y, marks };
}

function line(points, { x, y }) {
  const dots = points.length <= FEW_POINTS ? points : [];
  return [
    svg("polyline", { points: points.map(([at, , top]) => `${x(at)},${y(top)}`).join(" ") }),
    dots.map(([at, , top]) => svg("circle", { cx: x(at), cy: y(top), r: 2.5 })),
  ];
}

function columns(points, { x, y }) {
  const half = points.length > 60 ? 0.5 : 0.42;
  const column = ([at, bottom, top]) =>
    `M${x(at - half)},${y(bottom)}V${y(top)}H${x(at + half)}V${y(bottom)}Z`;
  return svg("path", { d: points.map(column).join("") });
}

function drawChart(chart) {
  const values = chart.series.map(({ points }) => new Map(points));
  const iterations = [...new Set(values.flatMap((own) => [...own.keys()]))].sort((a, b) => a - b);
  const drawn = layers(chart, iterations, values);
  const scale = axes(chart, iterations, drawn.flat().map(([, , top]) => top));
  const cursor = svg("line", { class: "cursor", y1: PLOT.top, y2: PLOT.bottom });
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, tabindex: 0, role: "img", "aria-label": chart.title },
    scale.marks,
    drawn.map((points, number) =>
      svg("g", { class: `series colour-${number}` }, (chart.stacked ? columns : line)(points, scale)),
    ),
    cursor,
  );
  const when = html("small");
  const readings = values.map(() => html("b"));
  const legend = chart.series.map(({ name }, number) =>
    html("li", {}, html("i", { class: `colour-${number}` }), name || "(no kind)", " ", readings[number]),
  );

  let picked;
  function pick(index) {
    picked = Math.max(0, Math.min(index, iterations.length - 1));
    const at = iterations[picked];
    fill(cursor, { x1: scale.x(at), x2: scale.x(at) }, []);
    when.textContent = `iteration ${at}`;
    values.forEach((own, number) => {
      const value = own.get(at) ?? (chart.stacked ? 0 : null);
      readings[number].textContent = value === null ? "–" : UNITS[chart.unit](value);
    });
  }
  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect();
    const pointer = ((event.clientX - box.left) / box.width) * PLOT.width;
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
    html("figcaption", {}, html("span", {}, chart.title), when),
    plot,
    html("ul", { class: "legend" }, legend),
  );
}
