// Turns a group into a graph of its states, and gives each state and each move a place.

const GRID = { margin: 44, narrowest: 84, widest: 190, row: 46, radius: 13 };

/** Steps that play the same command between the same two states are one move. */
function movesOf(group) {
  const moves = new Map();
  for (const episode of group) {
    episode.steps.forEach((step, index) => {
      const ended = index === episode.steps.length - 1;
      const won = ended && episode.listed.success;
      const [from, to] = [episode.states[index], won ? "Won" : (episode.states[index + 1] ?? "Lost")];
      const key = JSON.stringify([from, to, step.command, isEdited(step)]);
      if (!moves.has(key)) moves.set(key, { from, to, command: step.command, byJudge: isEdited(step), steps: [] });
      moves.get(key).steps.push({ episode, step, index, lost: ended && !won });
    });
  }
  return [...moves.values()].map((move) => ({ ...move, advantage: meanAdvantage(move) }));
}

/** An edited step's advantage is for the reply that was not played. */
function meanAdvantage({ byJudge, steps }) {
  const known = byJudge ? [] : steps.map(({ step }) => step.advantage).filter((each) => each !== null);
  return known.length ? known.reduce((a, b) => a + b) / known.length : null;
}

/** The states by the fewest steps that reach them, and then the ends. */
function columnsOf(moves) {
  const isEnd = (state) => typeof state === "string";
  const starts = moves.filter(({ steps }) => steps.some(({ index }) => index === 0)).map(({ from }) => from);
  const [columns, seen] = [[], new Set()];
  for (let next = starts; next.length; ) {
    const column = [...new Set(next)];
    for (const state of column) seen.add(state);
    columns.push(column);
    const reached = column.flatMap((state) => moves.filter(({ from }) => from === state).map(({ to }) => to));
    next = reached.filter((state) => !seen.has(state) && !isEnd(state));
  }
  return [...columns, [...new Set(moves.map(({ to }) => to).filter(isEnd))]].filter((column) => column.length);
}

function placeStates(columns, room) {
  const fitting = (room - 2 * GRID.margin) / Math.max(columns.length - 1, 1);
  const across = Math.min(Math.max(fitting, GRID.narrowest), GRID.widest);
  const tallest = Math.max(...columns.map((column) => column.length), 3);
  const [width, height] = [2 * GRID.margin + across * (columns.length - 1), GRID.margin + GRID.row * tallest];
  const places = new Map();
  columns.forEach((column, depth) =>
    column.forEach((state, rank) => {
      const y = GRID.margin / 2 + (GRID.row * tallest * (rank + 0.5)) / column.length;
      places.set(state, { x: GRID.margin + across * depth, y, depth, rank });
    }),
  );
  return { places, width, height };
}

function towards(from, to, distance) {
  const share = distance / Math.hypot(to.x - from.x, to.y - from.y);
  return { x: from.x + (to.x - from.x) * share, y: from.y + (to.y - from.y) * share };
}

/** The path of a move, its arrowhead and its middle. `nth` sets apart those between two states. */
function curveOf(from, to, nth) {
  let controls;
  if (from === to) {
    const reach = 42 + 8 * nth;
    controls = [-0.6, 0.6].map((side) => ({ x: from.x + side * reach, y: from.y - reach }));
  } else {
    const [dx, dy] = [to.x - from.x, to.y - from.y];
    // Any but a move to the next column must go round the states in between.
    const bend = (to.depth === from.depth + 1 ? 0 : 26) + 18 * nth;
    const aside = bend / Math.hypot(dx, dy);
    controls = [1 / 3, 2 / 3].map((part) => ({ x: from.x + dx * part + dy * aside, y: from.y + dy * part - dx * aside }));
  }
  const [start, tip] = [towards(from, controls[0], GRID.radius), towards(to, controls[1], GRID.radius + 1)];
  const base = towards(tip, controls[1], 8);
  const wings = [-0.5, 0.5].map((side) => ({ x: base.x + (tip.y - base.y) * side, y: base.y - (tip.x - base.x) * side }));
  const text = (points) => points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");
  const halfway = (axis) => (start[axis] + base[axis] + 3 * (controls[0][axis] + controls[1][axis])) / 8;
  return {
    path: `M${text([start])} C${text([...controls, base])}`,
    head: text([tip, ...wings]),
    middle: { x: halfway("x"), y: halfway("y") },
  };
}
