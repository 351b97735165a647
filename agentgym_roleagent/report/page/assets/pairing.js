// Sets two episodes of one task side by side, and marks the step where they part.

const outcomeOf = (listed) => (listed.success === null ? "No outcome" : listed.success ? "Won" : "Lost");
const toneOfOutcome = (listed) => (listed.success === null ? "" : listed.success ? "good" : "bad");
const inOneGroup = (one, other) => one.stage === "train" && one.block === other.block;

function whenPlayed({ stage, stageName, iteration }) {
  return ["train", "eval", "judged"].includes(stage) ? `${stageName}, iteration ${iteration}` : stageName;
}

/** The other episodes of its group or its task. */
function relativesOf(listed, episodes) {
  const sameTask = (each) => each.taskId && each.taskId === listed.taskId && each.taskSet === listed.taskSet;
  return episodes.filter((each) => each !== listed && (inOneGroup(listed, each) || sameTask(each)));
}

/** The most telling of them, as [label, episode]. The latest iteration is listed first. */
function suggestionsFor(listed, relatives) {
  const alike = relatives.filter((each) => each.stageName === listed.stageName);
  const atOnce = (each) => each.iteration === listed.iteration;
  const opposite = alike.find((each) => atOnce(each) && listed.success !== null && each.success === !listed.success);
  const earliest = alike.findLast((each) => each.iteration < listed.iteration);
  const latest = alike.find((each) => each.iteration > listed.iteration);
  const otherJudge = relatives.find((each) => atOnce(each) && each.stageName !== listed.stageName);
  return [
    [listed.success ? "a loss" : "a win", opposite],
    [earliest?.iteration ? `iteration ${earliest.iteration}` : "before training", earliest],
    [listed.stage === "train" ? `iteration ${latest?.iteration}` : "after training", latest],
    [otherJudge?.stageName.toLowerCase(), otherJudge],
  ].filter(([, episode]) => episode);
}

function partnerMenu(listed, relatives, partner) {
  const option = (each) =>
    html("option", { value: each.id }, `${outcomeOf(each)} · ${each.id} · ${whenPlayed(each)}`);
  const part = (label, members) => members.length > 0 && html("optgroup", { label }, members.map(option));
  const menu = html(
    "select",
    { id: "partner" },
    part(
      "Its group",
      relatives.filter((each) => inOneGroup(listed, each)),
    ),
    part(
      "The same task",
      relatives.filter((each) => !inOneGroup(listed, each)),
    ),
  );
  menu.value = partner;
  menu.addEventListener("change", () =>
    go({ ...filtersOf(address()), episode: listed.id, view: "pair", with: menu.value }),
  );
  return html("p", {}, html("label", { for: "partner" }, "Beside "), menu);
}

/** The index of the first step at which they differ, and how; or null. */
function partingOf(one, other) {
  for (let index = 0; index < one.observations.length; index++) {
    const [ours, theirs] = [one.steps[index], other.steps[index]];
    if (one.observations[index] !== other.observations[index])
      return { index, how: "they see different things" };
    if (!ours !== !theirs) return { index, how: "one has ended, and the other goes on" };
    if (ours?.command !== theirs?.command) return { index, how: "they play different actions" };
  }
  return null;
}

function drawPair(one, other) {
  const parting = partingOf(one, other);
  const inPair = (index) => episodeLink(one.listed, { view: "pair", with: other.listed.id, step: index + 1 });
  const stepLink = (index, text) => html("a", { href: inPair(index) }, text);
  const name = ({ listed }) => `${listed.id} · ${whenPlayed(listed)}`;
  const heading = (episode) =>
    html(
      "div",
      {},
      outcomeTag(episode.listed),
      html("a", { href: episodeLink(episode.listed) }, name(episode)),
      html("p", { class: "muted" }, whyItEnded(episode)),
    );
  const side = (episode, index) => {
    if (index > episode.steps.length) return html("div", { class: "over" });
    const content =
      index < episode.steps.length
        ? drawStep(episode, index, stepLink(index, `Step ${index + 1}`))
        : drawEnd(episode, stepLink(index, "End"));
    return html("div", {}, html("small", { class: "whose" }, name(episode)), content);
  };
  const rows = Array.from({ length: Math.max(one.steps.length, other.steps.length) + 1 }, (_, index) =>
    html(
      "section",
      { class: `step sides ${index === parting?.index ? "parting" : ""}`, id: `step-${index + 1}` },
      index === parting?.index && html("p", { class: "mark" }, `They part here: ${parting.how}.`),
      side(one, index),
      side(other, index),
    ),
  );
  const where = parting
    ? stepLink(parting.index, `They part at step ${parting.index + 1}.`)
    : "They never part: they see and play the same at every step.";
  return [
    html("p", { id: "parting" }, where),
    html("div", { class: "sides heads" }, heading(one), heading(other)),
    rows,
  ];
}
