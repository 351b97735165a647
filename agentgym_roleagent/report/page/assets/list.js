// The list of episodes. It shows the page that has the open one.

const PAGE_SIZE = 50;

function listItem(each, isOpen, takesTab) {
  const facts = [...(each.name ? [each.name] : []), each.id, each.stageName, counted(each.steps, "step"), ...each.signs];
  const link = html(
    "a",
    { href: episodeLink(each), "data-id": each.id, "aria-current": isOpen, tabindex: takesTab ? 0 : -1 },
    outcomeTag(each),
    html("span", { class: "task" }, each.task || each.taskId),
    html("small", {}, facts.join(" · ")),
  );
  return html("li", {}, link);
}

/** Return a function that shows the episodes that pass the filters, with one of them open. */
function addList() {
  const list = byId("list");
  let [shown, start] = [[], 0];

  function open(place, options) {
    const now = address();
    go({ ...filtersOf(now), episode: shown[place].id, view: now.view }, options);
  }
  for (const [id, move] of [
    ["previous", -PAGE_SIZE],
    ["next", PAGE_SIZE],
  ]) {
    byId(id).addEventListener("click", () => {
      open(start + move);
      if (byId(id).disabled) list.querySelector("[tabindex='0']").focus();
    });
  }
  list.addEventListener("keydown", (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const place = shown.findIndex((each) => each.id === event.target.dataset.id) + move;
    if (!shown[place]) return;
    event.preventDefault();
    open(place, { replace: true });
  });

  return (matches, openId) => {
    shown = matches.filter((each) => each.held);
    const place = Math.max(
      shown.findIndex((each) => each.id === openId),
      0,
    );
    start = place - (place % PAGE_SIZE);
    const page = shown.slice(start, start + PAGE_SIZE);
    const [hadFocus, scrolled] = [list.contains(document.activeElement), list.scrollTop];
    refill(
      list,
      page.map((each) => listItem(each, each.id === openId, each === shown[place])),
    );
    const range = `${figure(start + 1)}–${figure(start + page.length)} of ${figure(shown.length)}`;
    const leftOut = matches.length - shown.length;
    refill(
      byId("count"),
      page.length ? range : leftOut ? "None is in this page" : "No episode matches",
      leftOut > 0 && html("small", {}, `${figure(leftOut)} left out for size`),
    );
    byId("previous").disabled = start === 0;
    byId("next").disabled = start + PAGE_SIZE >= shown.length;
    const link = list.querySelector("[tabindex='0']");
    if (!link) return;
    const inSight =
      link.offsetTop >= scrolled && link.offsetTop + link.offsetHeight <= scrolled + list.clientHeight;
    list.scrollTop = inSight ? scrolled : link.offsetTop - list.clientHeight / 2;
    if (hadFocus) link.focus({ preventScroll: true });
  };
}
