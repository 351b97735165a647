// Shows one episode, step by step.

const LONG_TEXT = { letters: 700, lines: 10 };
const VERDICT_TONES = { critical: "good", noisy: "bad" };

const linkTo = (id, step) => `#episode=${id}${step ? `&step=${step}` : ""}`;
const outcomeTag = (success) => (success ? tag("Won", "good") : tag("Lost", "bad"));
const row = (label, ...content) => [html("dt", {}, label), html("dd", {}, content)];
const signed = (value) => (value > 0 ? "+" : "") + figure(value);

function quote(value, style = "") {
  const text = String(value ?? "");
  if (!text) return html("span", { class: "muted" }, "(empty)");
  const node = html("div", { class: `quote ${style}` }, text);
  if (text.length <= LONG_TEXT.letters && text.split("\n").length <= LONG_TEXT.lines) return node;
  const button = html("button", { type: "button", "aria-expanded": false }, "Show all");
  node.classList.add("folded");
  button.addEventListener("click", () => {
    const folded = node.classList.toggle("folded");
    button.setAttribute("aria-expanded", !folded);
    button.textContent = folded ? "Show all" : "Show less";
  });
  return [node, button];
}

function sideBySide(...sides) {
  const side = ([label, content]) => html("div", {}, html("small", {}, label), content);
  return html("div", { class: "pair" }, sides.map(side));
}

function predictionRows(step, later, texts) {
  const scored = step.scores.findLastIndex((score) => score !== null) + 1;
  return Array.from({ length: Math.max(step.predictions.length, scored) }, (_, ahead) => {
    const [score, copy] = [step.scores[ahead] ?? null, step.copyScores[ahead] ?? null];
    const marks = score === null ? "" : `: scores ${figure(score)}, and copying ${figure(copy ?? 0)}`;
    const ended = html("span", { class: "muted" }, "(the episode had ended)");
    return row(
      `${ahead + 1} ahead`,
      sideBySide(
        [`Predicted${marks}`, quote(texts[step.predictions[ahead]])],
        ["What happened", ahead < later.length ? quote(later[ahead]) : ended],
      ),
    );
  });
}

function judgeRow({ verdict, outcome, proposed, executed }) {
  return row(
    "Judge",
    tag(verdict ?? "no verdict", VERDICT_TONES[verdict]),
    tag(String(outcome).replaceAll("_", " "), outcome === "edited" ? "warn" : ""),
    proposed === executed
      ? html("span", { class: "muted" }, "The proposed turn was executed.")
      : sideBySide(["Proposed", quote(proposed)], ["Executed", quote(executed)]),
  );
}

function stateRow(step, group) {
  const peers = group.flatMap(({ listed, steps }) =>
    steps.flatMap((other, index) => (other.state === step.state ? [{ listed, other, index }] : [])),
  );
  if (peers.length === 1) return row("State group", `No. ${step.state}, this step alone`);
  const peer = ({ listed, other, index }) =>
    html(
      "li",
      {},
      html("a", { href: linkTo(listed.id, index + 1) }, `${listed.id}, step ${index + 1}`),
      html("code", {}, other.command || "(no action)"),
      other.advantage !== null && html("span", {}, signed(other.advantage)),
    );
  const summary = html("summary", {}, `No. ${step.state}, with ${peers.length} steps`);
  const details = html("details", {}, summary);
  // In a loop, every step has hundreds of peers.
  const list = () => details.append(html("ul", { class: "peers" }, peers.map(peer)));
  details.addEventListener("toggle", list, { once: true });
  return row("State group", details);
}

function drawStep(step, index, { observations, texts, group, failure }) {
  const { advantage } = step;
  const tone = advantage > 0 ? "good" : advantage < 0 ? "bad" : "";
  const wholeReply = html("details", {}, html("summary", {}, "The whole reply"), quote(step.reply));
  return html(
    "section",
    { class: "step", id: `step-${index + 1}` },
    html(
      "h4",
      {},
      `Step ${index + 1}`,
      advantage !== null && tag(`Advantage ${signed(advantage)}`, tone),
      Boolean(step.reward) && tag(`Reward ${figure(step.reward)}`),
      !step.parsed ? tag("No action", "warn") : !step.valid && tag("Rejected", "warn"),
      failure?.step === index && tag("Lost here", "bad"),
    ),
    html(
      "dl",
      {},
      row("Observation", quote(observations[index])),
      step.reasoning ? row("Reasoning", quote(step.reasoning)) : null,
      step.parsed
        ? row("Action", quote(step.command, "command"), step.reply !== step.command && wholeReply)
        : row("Reply", quote(step.reply)),
      predictionRows(step, observations.slice(index + 1), texts),
      step.judge && judgeRow(step.judge),
      step.state !== null && stateRow(step, group),
    ),
  );
}

/** `members` lists the episodes of `block`, in order. */
function drawEpisode(listed, block, members) {
  const { texts } = block;
  const { steps, end, truncated, failure } = block.episodes[listed.place];
  const observations = [...steps.map((step) => texts[step.observation]), texts[end]];
  const group = members.map((each) => ({ listed: each, steps: block.episodes[each.place].steps }));
  const sibling = (each) =>
    html(
      "a",
      { href: linkTo(each.id), class: `tag ${each.success ? "good" : "bad"}`, "aria-current": each === listed },
      `${each.place + 1} ${each.success ? "won" : "lost"}`,
    );
  return [
    html("h3", {}, quote(listed.task)),
    html("p", { class: "muted" }, [listed.id, listed.kind, listed.taskId].filter(Boolean).join(" · ")),
    html(
      "p",
      {},
      outcomeTag(listed.success),
      tag(`Score ${figure(listed.score)}`),
      Boolean(truncated) && tag("Out of steps"),
      listed.signs.map((sign) => tag(sign)),
    ),
    listed.stage === "train" && html("p", {}, html("span", { class: "muted" }, "Its group: "), members.map(sibling)),
    failure && html("p", { class: "failure" }, html("b", {}, failure.type), ` ${failure.detail} ${failure.lesson}`),
    steps.map((step, index) => drawStep(step, index, { observations, texts, group, failure })),
    html("section", { class: "step" }, html("h4", {}, "End"), html("dl", {}, row("Observation", quote(texts[end])))),
  ];
}
