// Keeps the filters, the list and the open episode as the address has them.

function nothingMatches() {
  const clear = html("a", { href: linkTo({ section: "episodes" }) }, "Clear the filters");
  return [html("h3", {}, "No episode matches these filters."), html("p", {}, clear)];
}

async function viewOf(id, fields, data, pane) {
  if (id === undefined) return { content: nothingMatches() };
  const listed = data.episodes.find((each) => each.id === id);
  return listed?.held ? drawEpisode(listed, fields, data, pane) : { content: notHeld(id, listed, data) };
}

function scrollToView(fields, pane, target) {
  const narrow = pane.getBoundingClientRect().left < byId("list").getBoundingClientRect().right;
  const focused = document.activeElement;
  if (target) return reveal(target);
  if (focused.closest(".graph")) return;
  if (fields.view || (narrow && fields.episode)) return reveal(pane);
  if (!fields.episode && !Object.values(filtersOf(fields)).some(Boolean)) return;
  if (byId("list").contains(focused)) byId("episodes").scrollIntoView();
  else reveal(byId("episodes"));
}

function moveByStep(event, pane) {
  const move = { j: 1, k: -1 }[event.key];
  if (!move || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select"))
    return;
  const step = Number(address().step ?? 0) + move;
  if (!byId(`step-${step}`)) return;
  go({ ...address(), section: null, episode: pane.dataset.id, step }, { replace: true });
  reveal(byId(`step-${step}`));
}

/** Return a function that shows what an address asks for. */
function addBrowser(data) {
  const pane = byId("episode");
  const [showFilters, showList] = [addFilters(data.episodes), addList()];
  let drawn = {};
  byId("episodes").addEventListener("keydown", (event) => moveByStep(event, pane));

  function draw(id, fields) {
    const key = linkTo({ ...filtersOf(fields), episode: id, view: fields.view, with: fields.with });
    if (key === drawn.key) return drawn.view;
    const view = viewOf(id, fields, data, pane).then((made) => {
      if (drawn.view !== view) return null;
      const focused = pane.contains(document.activeElement) && document.activeElement;
      fill(refill(pane, made.content), { "data-id": id ?? "" }, []);
      if (focused) (byId(focused.id) ?? pane).focus({ preventScroll: true });
      return made;
    });
    drawn = { key, view };
    return view;
  }

  return async (fields, followedLink) => {
    const matches = matching(data.episodes, fields);
    const id = fields.episode ?? (matches.find((each) => each.held) ?? matches[0])?.id;
    showFilters(fields);
    showList(matches, id);
    const view = await draw(id, fields);
    if (!view) return;
    view.choose?.(fields.state);
    pane.querySelector(".target")?.classList.remove("target");
    const target = byId(`step-${fields.step}`);
    target?.classList.add("target");
    if (followedLink) scrollToView(fields, pane, target);
    else if (!target && byId("list").contains(document.activeElement)) byId("episodes").scrollIntoView();
  };
}
