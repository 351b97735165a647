// What the page shows is in its address, after the #, so that links, reloading and Back all work.

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function linkTo(fields) {
  const given = Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
  return `#${new URLSearchParams(given)}`.replaceAll("%3A", ":");
}

/** Each entry of the history keeps the reader's place, for Back to return to. */
function notePlace() {
  history.replaceState({ scrollY }, "");
}

/** For a control, which is no link. The page does not scroll. */
function go(fields, { replace = false } = {}) {
  if (!replace) notePlace();
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(fields));
  dispatchEvent(new Event("addresschange"));
}

/** Call `show(fields, followedLink)` now, and whenever the address changes. */
async function followAddress(show) {
  history.scrollRestoration = "manual";
  let [following, shown] = [0, location.hash];
  async function follow(followedLink, place) {
    const fields = address();
    following++;
    shown = location.hash;
    for (const link of document.querySelectorAll("[data-section]")) {
      link.href = linkTo({ ...fields, section: link.dataset.section });
    }
    await show(fields, followedLink && !place && !fields.section);
    if (place) scrollTo({ top: place.scrollY, behavior: "instant" });
    else if (followedLink && fields.section) reveal(byId(fields.section));
    following--;
  }
  addEventListener("hashchange", () => follow(true, history.state));
  // A scroll can end after a link was followed, and before its page is shown.
  addEventListener("scrollend", () => following || shown !== location.hash || notePlace());
  addEventListener("addresschange", () => follow(false));
  // A link to the address that is already shown changes no hash.
  addEventListener("click", (event) => {
    const link = event.target.closest("a");
    if (link) notePlace();
    if (link?.getAttribute("href") === location.hash) follow(true);
  });
  await follow(true, history.state);
}

/** Scroll to it, and let the Tab key go on from there. */
function reveal(node) {
  if (!node) return;
  node.scrollIntoView();
  if (!node.hasAttribute("tabindex")) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}
