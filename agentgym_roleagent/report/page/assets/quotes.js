// Shows what a model or an env wrote. Long text is folded, with a button that opens it.

const LONG_TEXT = { letters: 700, lines: 10 };

const row = (label, ...content) => [html("dt", {}, label), html("dd", {}, content)];

function quote(value, style = "") {
  const text = String(value ?? "");
  if (!text) return muted("(empty)");
  const node = html("div", { class: `quote ${style}` }, text);
  if (text.length <= LONG_TEXT.letters && text.split("\n").length <= LONG_TEXT.lines) return node;
  const button = html("button", { type: "button", class: "unfold", "aria-expanded": false }, "Show all");
  node.classList.add("folded");
  button.addEventListener("click", () => {
    const folded = node.classList.toggle("folded");
    button.setAttribute("aria-expanded", !folded);
    button.textContent = folded ? "Show all" : "Show less";
  });
  return [node, button];
}

function unfoldAll(within) {
  for (const button of within.querySelectorAll(".unfold[aria-expanded=false]")) button.click();
}

function sideBySide(...sides) {
  const side = ([label, content]) => html("div", {}, html("small", {}, label), content);
  return html("div", { class: "pair" }, sides.map(side));
}

/** Its content is made when it is first opened. */
function onDemand(summary, makeContent) {
  const details = html("details", {}, html("summary", {}, summary));
  details.addEventListener("toggle", () => fill(details, {}, [makeContent()]), { once: true });
  return details;
}
