// Shows one step of an episode, and its end.

const VERDICT_TONES = { critical: "good", noisy: "bad" };

const isEdited = (step) => step.judge?.outcome === "edited";
const toneOf = (advantage) => (advantage > 0 ? "up" : advantage < 0 ? "down" : "");

function predictionRows(episode, index) {
  const step = episode.steps[index];
  const later = episode.observations.slice(index + 1);
  const scored = step.scores.findLastIndex((score) => score !== null) + 1;
  const length = Math.max(step.predictions.length, scored);
  if (!length && episode.predicts) {
    return row(
      "Prediction",
      muted(`None. ${isEdited(step) ? "The judge replaced this turn." : episode.absent.prediction}`),
    );
  }
  return Array.from({ length }, (_, ahead) => {
    const score = step.scores[ahead] ?? null;
    const marks =
      score === null
        ? "not scored"
        : `scores ${figure(score)}, and copying ${figure(step.copyScores[ahead])}`;
    return row(
      `${ahead + 1} ahead`,
      sideBySide(
        [`Predicted: ${marks}`, quote(episode.texts[step.predictions[ahead]])],
        ["What happened", ahead < later.length ? quote(later[ahead]) : muted("(the episode had ended)")],
      ),
    );
  });
}

function judgeRow(step) {
  const { verdict, outcome, executed } = step.judge;
  return row(
    "Judge",
    tag(verdict ?? "no verdict", VERDICT_TONES[verdict]),
    tag(String(outcome).replaceAll("_", " "), isEdited(step) ? "warn" : ""),
    isEdited(step) && executed !== step.command && quote(executed),
  );
}

function stateRow(episode, index) {
  const state = episode.states[index] ?? null;
  if (state === null) return null;
  const inGraph = episodeLink(episode.listed, { view: "graph", state });
  const link = html("a", { href: inGraph }, `No. ${state}`);
  if (isEdited(episode.steps[index]))
    return row("State", link, ", in no state group, since the judge played");
  const peers = episode.stepsFrom(state).filter(({ step }) => !isEdited(step)).length;
  return row("State", link, peers === 1 ? ", this step alone" : `, shared by ${peers} steps of the group`);
}

function advantageTag(step) {
  if (step.advantage === null) return tag("No advantage");
  const whose = isEdited(step) ? " for the overridden reply" : "";
  return tag(`Advantage ${signed(step.advantage)}${whose}`, toneOf(step.advantage));
}

function whyNoAdvantage(episode, step) {
  if (step.advantage !== null || episode.listed.stage !== "train") return null;
  const overridden = "The judge overrode the reply, and it was not trained on.";
  return row("Advantage", muted(`None. ${isEdited(step) ? overridden : episode.absent.advantage}`));
}

function drawStep(episode, index, title) {
  const [step, exchange] = [episode.steps[index], episode.exchanges[index]];
  const reply = exchange?.whole_reply ?? (isEdited(step) ? step.judge.proposed : step.reply);
  return [
    html(
      "h4",
      {},
      title,
      episode.listed.success !== null && tag(`Reward ${figure(step.reward)}`),
      advantageTag(step),
      Boolean(exchange?.cut_off) && tag("Cut off", "warn"),
      !step.parsed ? tag("No action", "warn") : !step.valid && tag("Rejected", "warn"),
      episode.failure?.step === index && tag("Lost here", "bad"),
    ),
    html(
      "dl",
      {},
      observationRow(episode, index),
      sentRow(episode, index),
      step.reasoning ? row("Reasoning", quote(step.reasoning)) : null,
      row("Replied", quote(reply)),
      step.judge && judgeRow(step),
      row(
        "Played",
        step.parsed ? quote(step.command, "command") : muted("Nothing: the reply held no action."),
      ),
      whyNoAdvantage(episode, step),
      predictionRows(episode, index),
      stateRow(episode, index),
    ),
  ];
}

function whyItEnded({ listed, steps, truncated, outgrown }) {
  const when = `after ${counted(steps.length, "step")}`;
  if (outgrown) return `Cut short ${when}: the next prompt did not fit the model's context.`;
  if (listed.success === null) return `No outcome was reported. The record ends ${when}.`;
  if (listed.success) return `Won ${when}.`;
  if (truncated) return `Cut short ${when}: it reached the step limit, or another limit of the env.`;
  return `The env ended it ${when}, without a win.`;
}

function drawEnd(episode, title) {
  const last = row("Observation", quote(episode.observations.at(-1)));
  return [html("h4", {}, title), html("dl", {}, last, row("Why", whyItEnded(episode)))];
}

function drawSteps(episode) {
  const stepLink = (index, text) =>
    html("a", { href: episodeLink(episode.listed, { step: index + 1 }) }, text);
  const section = (index, content) => html("section", { class: "step", id: `step-${index + 1}` }, content);
  const last = episode.steps.length;
  return [
    episode.steps.map((_, index) =>
      section(index, drawStep(episode, index, stepLink(index, `Step ${index + 1}`))),
    ),
    section(last, drawEnd(episode, stepLink(last, "End"))),
  ];
}
