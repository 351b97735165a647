// Draws a group as a graph of its states. Under it are the moves out of the chosen state.

const commandOf = (move) => move.command || "(no action)";
const advantageOf = (move) => (move.byJudge ? "the judge's move" : signed(move.advantage));

function drawMove(move, curve, strongest, own) {
  const strength = move.advantage ? 0.35 + (0.65 * Math.abs(move.advantage)) / strongest : 0.6;
  const width = Math.min(0.8 + 0.6 * move.steps.length, 5);
  return svg(
    "g",
    {
      class: `move ${toneOf(move.advantage)} ${move.byJudge ? "by-judge" : ""}`,
      "data-from": move.from,
      "data-to": move.to,
    },
    svg("title", {}, `${commandOf(move)}: ${advantageOf(move)}, ${counted(move.steps.length, "step")}`),
    own && svg("path", { class: "halo", d: curve.path }),
    svg(
      "g",
      { opacity: strength },
      svg("path", { d: curve.path, "stroke-width": width }),
      svg("polygon", { points: curve.head }),
    ),
    move.advantage !== null && svg("text", curve.middle, signed(move.advantage)),
  );
}

function drawState(listed, state, { x, y }, tone) {
  const href = episodeLink(listed, { view: "graph", state });
  return svg(
    "a",
    { href, class: `state ${tone}`, "data-state": state, "aria-label": `State ${state}` },
    svg("circle", { cx: x, cy: y, r: GRID.radius }),
    svg("text", { x, y }, String(state)),
  );
}

function describeState(state, moves, group) {
  const out = moves.filter(({ from }) => from === state);
  const best = (move) => move.advantage ?? -Number.MAX_VALUE;
  const stepLinks = ({ episode, step, index }) =>
    html(
      "li",
      {},
      html(
        "a",
        { href: episodeLink(episode.listed, { step: index + 1 }) },
        `${episode.listed.id}, step ${index + 1}`,
      ),
      ` ${outcomeOf(episode.listed).toLowerCase()}, ${signed(step.advantage)}`,
      isEdited(step) && " for the overridden reply",
    );
  const line = (move) =>
    html(
      "tr",
      {},
      html("td", {}, quote(commandOf(move), "command")),
      html("td", {}, tag(advantageOf(move), toneOf(move.advantage))),
      html("td", {}, String(move.to)),
      html(
        "td",
        {},
        onDemand(counted(move.steps.length, "step"), () => html("ul", {}, move.steps.map(stepLinks))),
      ),
    );
  const seen = group.flatMap(({ states, observations }) =>
    observations.filter((_, index) => states[index] === state),
  );
  const header = ["Played", "Mean advantage", "Leads to", "Taken in"].map((each) =>
    html("th", { scope: "col" }, each),
  );
  return [
    html("h4", {}, `State ${state}`),
    seen.length > 0 && quote(seen[0]),
    out.length
      ? html(
          "table",
          {},
          html("thead", {}, html("tr", {}, header)),
          html("tbody", {}, out.sort((a, b) => best(b) - best(a)).map(line)),
        )
      : html("p", { class: "muted" }, "No step began here: the episodes that reached it had ended."),
  ];
}

function neighbourOf(columns, { depth, rank }, key) {
  const [across, down] =
    { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key] ?? [];
  const column = columns[depth + across];
  return column?.[Math.min(rank + down, column.length - 1)];
}

/** Return the `content`, and a function that chooses a state in it. */
function drawGraph(episode, room) {
  const { group } = episode;
  const moves = movesOf(group);
  const columns = columnsOf(moves);
  const layout = placeStates(columns, room);
  const { places, width, height } = layout;
  const strongest = Math.max(...moves.map((move) => Math.abs(move.advantage)));
  const edges = moves.map((move, number) => {
    const nth = moves.slice(0, number).filter(({ from, to }) => from === move.from && to === move.to).length;
    const own = move.steps.some((each) => each.episode === episode);
    return drawMove(move, curveOf(move, layout, nth), strongest, own);
  });
  const lostIn = new Set(moves.filter(({ steps }) => steps.some(({ lost }) => lost)).map(({ to }) => to));
  const toneOfState = (state) => (state === "Won" ? "good" : lostIn.has(state) ? "bad" : "");
  const nodes = new Map(
    [...places].map(([state, place]) => [state, drawState(episode.listed, state, place, toneOfState(state))]),
  );
  const plot = svg("svg", { width, height, role: "group", "aria-label": "The group's states" }, edges, [
    ...nodes.values(),
  ]);
  const frame = html("div", { class: "graph" }, plot);
  const detail = html("div", { id: "state", "aria-live": "polite" });

  let chosen;
  function choose(name) {
    chosen = [...places.keys()].find((state) => String(state) === name) ?? columns[0][0];
    for (const [state, node] of nodes)
      fill(node, { "aria-current": state === chosen, tabindex: state === chosen ? 0 : -1 }, []);
    edges.forEach((edge, number) => edge.classList.toggle("chosen", moves[number].from === chosen));
    plot.classList.toggle("focused", name !== undefined);
    const { x } = places.get(chosen);
    if (x < frame.scrollLeft || x > frame.scrollLeft + frame.clientWidth)
      frame.scrollLeft = x - frame.clientWidth / 2;
    refill(detail, describeState(chosen, moves, group));
  }
  plot.addEventListener("keydown", (event) => {
    const next = neighbourOf(columns, places.get(chosen), event.key);
    if (next === undefined) return;
    event.preventDefault();
    go({ ...address(), section: null, episode: episode.listed.id, state: next }, { replace: true });
    nodes.get(next).focus();
  });
  const key = (style, text) => html("li", {}, html("i", { class: style }), text);
  const legend = html(
    "ul",
    { class: "legend" },
    key("up", "Advantage above 0"),
    key("down", "Below 0"),
    key("muted", "0 or missing; dashed if the judge played it"),
    key("own", "This episode"),
    key("ring bad", "An episode was lost here"),
  );
  const about =
    "Each circle is a state, and each arrow an action; a thicker one was taken more often. Choose a state by a click or the arrow keys.";
  return {
    content: [
      html("p", { class: "muted" }, about, width > room + 1 && " Scroll sideways for the rest."),
      legend,
      frame,
      detail,
    ],
    choose,
  };
}
