// Shows a lost episode beside the win that hindsight made of it.

function hindsightLinks({ listed, hindsight }) {
  const link = ({ task }, number) =>
    html("a", { class: "beside", href: episodeLink(listed, { view: "hindsight", with: number + 1 }) }, task);
  return hindsight.length > 0 && html("p", { id: "relabelled" }, muted("Also learnt from as a win of: "), hindsight.map(link));
}

function drawHindsight(episode, number) {
  const other = episode.hindsight[number - 1];
  if (!other) return html("p", {}, "Hindsight found no such task in this episode.");
  const observations = episode.observations.map((text) => text.split(episode.listed.task).join(other.task));
  const retold = { ...episode, exchanges: other.exchanges, observations };
  const asAWin = (index) => {
    if (index >= other.steps) return html("div", { class: "over" });
    const weight = index < other.first ? 0 : episode.weights[index];
    const rows = [observationRow(retold, index), sentRow(retold, index), row("Played", quote(episode.steps[index].command, "command"))];
    return html(
      "div",
      {},
      html(
        "h4",
        {},
        `Step ${index + 1}`,
        weight ? tag(`Imitated, with weight ${figure(weight)}`, "up") : tag("Not imitated"),
        index + 1 === other.steps && tag("Completes the task", "good"),
      ),
      html("dl", {}, rows),
    );
  };
  const heading = (label, tone, task) => html("div", {}, tag(label, tone), quote(task));
  return [
    html("div", { class: "sides heads" }, heading("As played: lost", "bad", episode.listed.task), heading("In hindsight: won", "good", other.task)),
    episode.steps.map((_, index) =>
      html(
        "section",
        { class: "step sides", id: `step-${index + 1}` },
        html("div", {}, drawStep(episode, index, `Step ${index + 1}`)),
        asAWin(index),
      ),
    ),
  ];
}
