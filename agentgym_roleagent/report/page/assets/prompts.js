// Puts a step's prompt together from the changes that were recorded, as `Exchange.after` does.

function promptAt({ exchanges, texts }, index) {
  let messages = [];
  for (const { kept, roles, contents } of exchanges.slice(0, index + 1)) {
    // Python counts code points, where a string here counts UTF-16 units.
    const dropped = messages.slice(kept).flatMap((each) => [...each.content]);
    const added = roles.map((role, number) => ({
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

function sentRow(episode, index) {
  const exchange = episode.exchanges[index];
  if (!exchange) return null;
  const { kept, roles } = exchange;
  const message = ({ role, content }, number) =>
    html(
      "li",
      {},
      html("small", {}, role, kept > 0 && number >= kept && " (new at this step)"),
      html("div", { class: "quote" }, content),
    );
  const messages = () => html("ol", { class: "messages" }, promptAt(episode, index).map(message));
  return row("Sent", onDemand(counted(kept + roles.length, "message"), messages));
}
