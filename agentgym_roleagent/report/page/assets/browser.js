// The list of episodes, its filters, and links of the form #episode=ID&step=N.

const PAGE_SIZE = 50;

/** Add the controls, and return a function that gives the episodes that pass them. */
function addFilters(episodes, stages) {
  const facets = {
    Stage: (each) => [stages[each.stage]],
    Iteration: (each) => [each.iteration],
    Kind: (each) => [each.kind || "(no kind)"],
    Outcome: (each) => [each.success ? "Won" : "Lost"],
    Showing: (each) => each.signs,
    "Failure mode": (each) => (each.failure === null ? [] : [each.failure]),
  };
  const add = (label, control) => {
    control.id = `filter-${byId("filters").children.length}`;
    byId("filters").append(html("div", {}, html("label", { for: control.id }, label), control));
    return control;
  };
  const collator = new Intl.Collator("en", { numeric: true });
  const tests = Object.entries(facets).flatMap(([label, read]) => {
    const choices = [...new Set(episodes.flatMap(read))].sort(collator.compare);
    if (choices.length < 2 && episodes.every((each) => read(each).length === choices.length)) return [];
    const select = add(label, html("select", {}, ["Any", ...choices].map((each) => html("option", {}, each))));
    return () => {
      const choice = choices[select.selectedIndex - 1];
      return (each) => choice === undefined || read(each).includes(choice);
    };
  });
  const search = add("Task", html("input", { type: "search", placeholder: "Words of a task, or its id" }));
  tests.push(() => {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    return (each) => words.every((word) => `${each.task} ${each.taskId} ${each.id}`.toLowerCase().includes(word));
  });
  return () => tests.reduce((left, test) => left.filter(test()), episodes);
}

function listItem(each) {
  const facts = [each.id, `${each.steps} step${each.steps === 1 ? "" : "s"}`, ...each.signs];
  const link = html(
    "a",
    { href: linkTo(each.id), "data-id": each.id },
    outcomeTag(each.success),
    html("span", { class: "task" }, each.task || each.taskId),
    html("small", {}, facts.join(" · ")),
  );
  return html("li", {}, link);
}

async function startBrowser(episodes, stages) {
  const [list, pane] = [byId("list"), byId("episode")];
  const filtered = addFilters(episodes, stages);
  let matching = episodes;
  let start = 0;
  let current = null;

  function showPage(from) {
    start = from;
    const page = matching.slice(start, start + PAGE_SIZE);
    const [first, last, all] = [start + 1, start + page.length, matching.length].map(figure);
    list.replaceChildren(...page.map(listItem));
    list.scrollTop = 0;
    byId("count").textContent = page.length ? `${first}–${last} of ${all}` : "No episode matches";
    byId("previous").disabled = start === 0;
    byId("next").disabled = start + PAGE_SIZE >= matching.length;
    markCurrent();
  }

  /** The list is one stop for the Tab key. Return the link that takes it. */
  function markCurrent() {
    const links = [...list.querySelectorAll("a")];
    const open = links.find((link) => link.dataset.id === current?.id);
    for (const link of links) {
      fill(link, { "aria-current": link === open, tabindex: link === (open ?? links[0]) ? 0 : -1 }, []);
    }
    return open;
  }

  async function open(listed, step) {
    current = listed;
    const place = matching.indexOf(listed);
    if (place >= 0 && (place < start || place >= start + PAGE_SIZE)) showPage(place - (place % PAGE_SIZE));
    const link = markCurrent();
    const hidden = link && Math.abs(link.offsetTop - list.scrollTop - list.clientHeight / 2) > list.clientHeight / 2;
    if (hidden) list.scrollTop = link.offsetTop - list.clientHeight / 2;
    const block = await unpack(`block-${listed.block}`);
    if (current !== listed) return;
    pane.replaceChildren();
    const members = episodes.filter((each) => each.block === listed.block);
    fill(pane, { "data-id": listed.id }, drawEpisode(listed, block, members));
    const target = byId(`step-${step}`);
    target?.classList.add("target");
    pane.scrollTop = target ? target.offsetTop - pane.querySelector("h3").offsetHeight : 0;
  }

  async function followLink() {
    const wanted = new URLSearchParams(location.hash.slice(1));
    if (!wanted.has("episode")) return;
    const listed = episodes.find((each) => each.id === wanted.get("episode"));
    if (!list.contains(document.activeElement)) {
      byId("episodes").scrollIntoView();
      pane.focus({ preventScroll: true });
    }
    if (listed) return open(listed, wanted.get("step"));
    current = null;
    pane.replaceChildren(html("h3", {}, `This page does not hold ${wanted.get("episode")}.`));
  }

  byId("filters").addEventListener("input", () => {
    matching = filtered();
    showPage(0);
    if (matching.length) open(matching[0]);
  });
  byId("previous").addEventListener("click", () => showPage(start - PAGE_SIZE));
  byId("next").addEventListener("click", () => showPage(start + PAGE_SIZE));
  list.addEventListener("keydown", (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = matching[matching.findIndex((each) => each.id === event.target.dataset.id) + move];
    if (!next) return;
    event.preventDefault();
    history.replaceState(null, "", linkTo(next.id));
    open(next);
    markCurrent().focus();
  });
  addEventListener("hashchange", followLink);
  // A link to the address that is already shown changes no hash.
  addEventListener("click", (event) => {
    if (event.target.closest("a")?.hash === location.hash) followLink();
  });

  showPage(0);
  if (episodes.length) await open(episodes[0]);
  await followLink();
}
