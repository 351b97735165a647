// The filters of the episodes. Each has a key in the address.

const FACETS = {
  stage: ["Stage", (each) => [each.stageName]],
  iteration: ["Iteration", (each) => [String(each.iteration)]],
  set: ["Task set", (each) => [each.taskSet || "(no name)"]],
  kind: ["Kind", (each) => [each.kind || "(no kind)"]],
  outcome: ["Outcome", (each) => [outcomeOf(each)]],
  showing: ["Showing", (each) => each.signs],
  failure: ["Failure mode", (each) => (each.failure === null ? [] : [each.failure])],
};

const filtersOf = (fields) =>
  Object.fromEntries([...Object.keys(FACETS), "q"].map((key) => [key, fields[key]]));

function matching(episodes, fields) {
  let left = episodes;
  for (const [key, [, read]] of Object.entries(FACETS)) {
    if (fields[key]) left = left.filter((each) => read(each).includes(fields[key]));
  }
  if (!fields.q) return left;
  // The id task-1 must not find task-10 too.
  const isNamed = (each) => each.taskId === fields.q || each.name === fields.q;
  if (episodes.some(isNamed)) return left.filter(isNamed);
  const words = fields.q.toLowerCase().split(/\s+/);
  return left.filter((each) =>
    words.every((word) => `${each.task} ${each.taskId} ${each.id} ${each.name}`.toLowerCase().includes(word)),
  );
}

/** Add the controls, and return a function that sets them as an address has them. */
function addFilters(episodes) {
  const add = (key, label, control) => {
    control.id = `filter-${key}`;
    byId("filters").append(html("div", {}, html("label", { for: control.id }, label), control));
    return control;
  };
  const option = (value, text = value) => html("option", { value }, text);
  const collator = new Intl.Collator("en", { numeric: true });
  const menus = Object.entries(FACETS).map(([key, [label, read]]) => {
    const choices = [...new Set(episodes.flatMap(read))].sort(collator.compare);
    const idle = choices.length < 2 && episodes.every((each) => read(each).length === choices.length);
    const menu = add(
      key,
      label,
      html(
        "select",
        {},
        option("", "Any"),
        choices.map((each) => option(each)),
      ),
    );
    menu.addEventListener("input", () => go({ ...filtersOf(address()), [key]: menu.value }));
    return { key, menu, idle };
  });
  const search = add("q", "Task", html("input", { type: "search", placeholder: "Words, a name or an id" }));
  search.addEventListener("input", () => {
    const now = address();
    // Back undoes a whole search, and not a letter.
    go({ ...filtersOf(now), q: search.value }, { replace: Boolean(now.q && search.value && !now.episode) });
  });
  return (fields) => {
    for (const { key, menu, idle } of menus) {
      const value = fields[key] ?? "";
      // A link may ask for what no episode has.
      if (![...menu.options].some((each) => each.value === value)) menu.append(option(value));
      menu.value = value;
      menu.parentNode.hidden = idle && !value;
    }
    if (search.value !== (fields.q ?? "")) search.value = fields.q ?? "";
  };
}
