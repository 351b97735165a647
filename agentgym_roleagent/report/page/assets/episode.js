// Opens an episode in one of its three views: its steps, beside another, or its group's graph.

const outcomeTag = (listed) => tag(outcomeOf(listed), toneOfOutcome(listed));

/** It keeps the filters. */
const episodeLink = (listed, more = {}) => linkTo({ ...filtersOf(address()), episode: listed.id, ...more });

async function loadEpisode(listed, { episodes, absences }) {
  const { texts, episodes: stored } = await unpack(`block-${listed.block}`);
  const members = episodes.filter((each) => each === listed || inOneGroup(listed, each));
  const stepsFrom = (state) =>
    group.flatMap(({ steps, states }) =>
      steps.flatMap((step, index) => (states[index] === state ? [{ step }] : [])),
    );
  const group = members.map((member) => {
    const own = stored[member.place];
    const observations = [...own.steps.map((step) => texts[step.observation]), texts[own.end]];
    const predicts = own.steps.some(
      (step) => step.predictions.length || step.scores.some((score) => score !== null),
    );
    return {
      ...own,
      listed: member,
      texts,
      observations,
      predicts,
      stepsFrom,
      absent: absences[member.stage],
    };
  });
  return Object.assign(group[members.indexOf(listed)], { group });
}

/** Why an episode cannot be shown, and how to get it. */
function notHeld(id, listed, { megabytesForAll }) {
  if (!listed) {
    const why =
      "The folder had none of that name when the page was written. If the run has gone on since, run roleagent report again.";
    return [html("h3", {}, `This page does not hold ${id}.`), html("p", {}, why)];
  }
  return [
    html("h3", {}, `This page does not hold ${id}: it was left out for size.`),
    html("p", {}, outcomeTag(listed), `${whenPlayed(listed)} · ${counted(listed.steps, "step")}`),
    quote(listed.task),
    html(
      "p",
      {},
      "To get it, run ",
      html("code", {}, `roleagent report RUN --episode ${id}`),
      ", or hold them all with ",
      html("code", {}, `--megabytes ${megabytesForAll}`),
      ".",
    ),
  ];
}

function absenceNotes({ listed, exchanges, predicts, absent }) {
  const notes = [
    !exchanges.length && `No prompts. ${absent.prompt}`,
    listed.stage !== "train" && `No advantages. ${absent.advantage}`,
    !predicts && `No predictions. ${absent.prediction}`,
  ];
  return html(
    "ul",
    { class: "absent muted" },
    notes.map((note) => note && html("li", {}, note)),
  );
}

function drawHeading(episode, suggestions) {
  const { listed, group, failure } = episode;
  const sibling = ({ listed: each }) =>
    html(
      "a",
      {
        href: episodeLink(each, address().view === "graph" && { view: "graph" }),
        class: `tag ${toneOfOutcome(each)}`,
        "aria-current": each === listed,
      },
      `${each.place + 1} ${outcomeOf(each).toLowerCase()}`,
    );
  const beside = ([label, other]) =>
    html(
      "a",
      { class: "beside", href: episodeLink(listed, { view: "pair", with: other.id }) },
      `${label} (${other.id})`,
    );
  return [
    html("h3", {}, quote(listed.task)),
    html(
      "p",
      { class: "muted" },
      [listed.name, listed.id, listed.taskSet, listed.kind, listed.taskId].filter(Boolean).join(" · "),
    ),
    html(
      "p",
      {},
      outcomeTag(listed),
      tag(whenPlayed(listed), "stage"),
      listed.success !== null && tag(`Score ${figure(listed.score)}`),
      listed.signs.map((sign) => tag(sign)),
    ),
    html("p", { id: "ending" }, whyItEnded(episode)),
    episode.errors.map((error) => html("div", { class: "failure upstream" }, quote(error))),
    failure &&
      html("p", { class: "failure" }, html("b", {}, failure.type), ` ${failure.detail} ${failure.lesson}`),
    listed.stage === "train" && html("p", {}, muted("Its group: "), group.map(sibling)),
    suggestions.length > 0 && html("p", {}, muted("Put it beside: "), suggestions.map(beside)),
    hindsightLinks(episode),
    absenceNotes(episode),
  ];
}

function drawTabs(listed, current, pane) {
  const tab = (view, label) =>
    html("a", { href: episodeLink(listed, { view }), "aria-current": view === current }, label);
  const unfold = html("button", { type: "button" }, "Unfold long texts");
  unfold.addEventListener("click", () => unfoldAll(pane));
  const tabs = [tab("", "Steps"), tab("pair", "Side by side"), tab("graph", "Graph of the group")];
  return html("nav", { class: "tabs", "aria-label": "Views of the episode" }, tabs, unfold);
}

async function pairView(episode, relatives, id, data) {
  if (!id) {
    const why =
      "No other episode is of this task. Training plays a group of them, and roleagent eval does with --repeats.";
    return { content: html("p", {}, why) };
  }
  const partner = data.episodes.find((each) => each.id === id);
  const body = partner?.held
    ? drawPair(episode, await loadEpisode(partner, data))
    : notHeld(id, partner, data);
  return { content: [partnerMenu(episode.listed, relatives, id), body] };
}

function graphView(episode, room) {
  const named = ({ steps, states }) => steps.length && steps.every((_, index) => states[index]);
  if (episode.group.every(named)) return drawGraph(episode, room);
  const why =
    episode.listed.stage === "train"
      ? "There is no graph, since the steps of this group name no states. The StateHash wrapper adds them."
      : "There is no graph, since only training episodes come in groups, with advantages. Open one of those.";
  return { content: html("p", {}, why) };
}

/** Return the `content` for `pane`, and for a graph, its `choose`. */
async function drawEpisode(listed, fields, data, pane) {
  const episode = await loadEpisode(listed, data);
  const relatives = relativesOf(listed, data.episodes);
  const suggestions = suggestionsFor(listed, relatives);
  const name = ["pair", "graph", "hindsight"].includes(fields.view) ? fields.view : "";
  let view;
  if (name === "pair") {
    view = await pairView(episode, relatives, fields.with ?? (suggestions[0]?.[1] ?? relatives[0])?.id, data);
  } else if (name === "hindsight") {
    view = { content: drawHindsight(episode, Number(fields.with ?? 1)) };
  } else {
    view = name === "graph" ? graphView(episode, pane.clientWidth - 32) : { content: drawSteps(episode) };
  }
  return {
    ...view,
    content: [drawHeading(episode, suggestions), drawTabs(listed, name, pane), view.content],
  };
}
