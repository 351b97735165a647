// Puts a step's prompt together from the changes that were recorded, as `Exchange.after` does.

function promptAt({ exchanges, texts }, index) {
  let messages = [];
  for (const { kept, roles, contents, details } of exchanges.slice(0, index + 1)) {
    // Python counts code points, where a string here counts UTF-16 units.
    const dropped = messages.slice(kept).flatMap((each) => [...each.content]);
    const added = roles.map((role, number) => ({
      ...details?.[number],
      role,
      content: joinParts(contents[number], dropped, texts),
    }));
    messages = [...messages.slice(0, kept), ...added];
  }
  return messages;
}

function joinParts(parts, dropped, texts) {
  let content = "";
  for (let at = 0; at < parts.length; at++) {
    content += Array.isArray(parts[at])
      ? texts[parts[at][0]]
      : dropped.slice(parts[at], parts[++at]).join("");
  }
  return content;
}

function callText({ name, arguments: given }) {
  return `${name}(${typeof given === "string" ? given : JSON.stringify(given)})`;
}

// Ids need be distinct only within a turn, so the latest call with this one is meant.
function callAnsweredBy(messages, number) {
  const calls = messages.slice(0, number).flatMap((each) => each.calls ?? []);
  return calls.findLast((call) => call.id === messages[number].call_id);
}

function drawMessage(messages, number, isNew) {
  const { role, content, reasoning, calls = [], call_id: callId } = messages[number];
  const answered = callId && callAnsweredBy(messages, number);
  const part = (label, text) => [html("small", {}, label), html("div", { class: "quote" }, text)];
  return html(
    "li",
    {},
    html("small", {}, role, answered ? `, answering ${callText(answered)}` : "", isNew && " (new at this step)"),
    reasoning ? part(" reasons", reasoning) : null,
    content || !calls.length ? html("div", { class: "quote" }, content) : null,
    calls.map((call) => part(" calls", callText(call))),
  );
}

function sentRow(episode, index) {
  const exchange = episode.exchanges[index];
  if (!exchange) return null;
  const { kept, roles } = exchange;
  const draw = (_, number, messages) => drawMessage(messages, number, kept > 0 && number >= kept);
  const messages = () => html("ol", { class: "messages" }, promptAt(episode, index).map(draw));
  return row("Sent", onDemand(counted(kept + roles.length, "message"), messages));
}

// After a turn with several calls, each result is shown under its own call.
function observationRow(episode, index) {
  const whole = row("Observation", quote(episode.observations[index]));
  const answers = episode.exchanges[index]?.details?.filter((each) => each.call_id) ?? [];
  if (answers.length < 2) return whole;
  const messages = promptAt(episode, index);
  const first = messages.findLastIndex((each) => each.role === "assistant") + 1;
  const latest = messages.slice(first).map((_, number) => drawMessage(messages, first + number, false));
  return latest.length ? row("Observation", html("ol", { class: "messages" }, latest)) : whole;
}
