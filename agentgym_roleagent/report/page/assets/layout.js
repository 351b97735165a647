// Turns a group into a graph of its states, and gives each state and each move a place.

const GRID = { margin: 44, narrowest: 84, widest: 190, row: 46, lowest: 280, radius: 13 };
const BENDS = [26, -26, 48, -48, 72, -72, 100, -100];

/** Steps that play the same command between the same two states are one move. */
function movesOf(group) {
  const moves = new Map();
  for (const episode of group) {
    episode.steps.forEach((step, index) => {
      const ended = index === episode.steps.length - 1;
      const won = ended && episode.listed.success;
      const [from, to] = [episode.states[index], won ? "Won" : (episode.states[index + 1] ?? "Lost")];
      const key = JSON.stringify([from, to, step.command, isEdited(step)]);
      if (!moves.has(key))
        moves.set(key, { from, to, command: step.command, byJudge: isEdited(step), steps: [] });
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
  for (let next = starts; next.length;) {
    const column = [...new Set(next)];
    for (const state of column) seen.add(state);
    columns.push(column);
    const reached = column.flatMap((state) => moves.filter(({ from }) => from === state).map(({ to }) => to));
    next = reached.filter((state) => !seen.has(state) && !isEnd(state));
  }
  return [...columns, [...new Set(moves.map(({ to }) => to).filter(isEnd))]].filter(
    (column) => column.length,
  );
}

function placeStates(columns, room) {
  const fitting = (room - 2 * GRID.margin) / Math.max(columns.length - 1, 1);
  const across = Math.min(Math.max(fitting, GRID.narrowest), GRID.widest);
  const tall = Math.max(GRID.lowest, ...columns.map((column) => GRID.row * column.length));
  const [width, height] = [2 * GRID.margin + across * (columns.length - 1), GRID.margin + tall];
  const places = new Map();
  columns.forEach((column, depth) =>
    column.forEach((state, rank) => {
      const y = GRID.margin / 2 + (tall * (rank + 0.5)) / column.length;
      places.set(state, { x: GRID.margin + across * depth, y, depth, rank });
    }),
  );
  return { places, width, height };
}

function towards(from, to, distance) {
  const share = distance / Math.hypot(to.x - from.x, to.y - from.y);
  return { x: from.x + (to.x - from.x) * share, y: from.y + (to.y - from.y) * share };
}

function bent(from, to, bend) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const aside = bend / Math.hypot(dx, dy);
  return [1 / 3, 2 / 3].map((part) => ({
    x: from.x + dx * part + dy * aside,
    y: from.y + dy * part - dx * aside,
  }));
}

/** The point at `share` of the way along a cubic curve. */
function along(points, share) {
  const weights = [1, 3, 3, 1].map((times, power) => times * share ** power * (1 - share) ** (3 - power));
  const mean = (axis) => points.reduce((sum, point, number) => sum + weights[number] * point[axis], 0);
  return { x: mean("x"), y: mean("y") };
}

/** The least bend that stays in the picture and passes through no other state, if there is one. */
function bendBetween(from, to, { places, height }) {
  const others = [...places.values()].filter((place) => place !== from && place !== to);
  const isFree = ({ x, y }) =>
    y > 0 && y < height && others.every((each) => Math.hypot(each.x - x, each.y - y) > GRID.radius + 4);
  const isClear = (bend) => {
    const points = [from, ...bent(from, to, bend), to];
    return Array.from({ length: 39 }, (_, step) => along(points, (step + 1) / 40)).every(isFree);
  };
  return to.depth === from.depth + 1 ? 0 : (BENDS.find(isClear) ?? BENDS[0]);
}

/** The path of a move, its arrowhead and its middle. `nth` sets apart those between two states. */
function curveOf(move, layout, nth) {
  const [from, to] = [layout.places.get(move.from), layout.places.get(move.to)];
  const reach = 42 + 8 * nth;
  const controls =
    from === to
      ? [-0.6, 0.6].map((side) => ({ x: from.x + side * reach, y: from.y - reach }))
      : bent(from, to, bendBetween(from, to, layout) + 18 * nth);
  const [start, tip] = [towards(from, controls[0], GRID.radius), towards(to, controls[1], GRID.radius + 1)];
  const base = towards(tip, controls[1], 8);
  const wings = [-0.5, 0.5].map((side) => ({
    x: base.x + (tip.y - base.y) * side,
    y: base.y - (tip.x - base.x) * side,
  }));
  const text = (points) => points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");
  return {
    path: `M${text([start])} C${text([...controls, base])}`,
    head: text([tip, ...wings]),
    middle: along([start, ...controls, base], 0.5),
  };
}
