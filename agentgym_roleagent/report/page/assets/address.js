// What the page shows is in its address, after the #, so that links, reloading and Back all work.

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function linkTo(fields) {
  const given = Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
  return `#${new URLSearchParams(given)}`.replaceAll("%3A", ":");
}

/** For a control, which is no link. The page does not scroll. */
function go(fields, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(fields));
  dispatchEvent(new Event("addresschange"));
}

/** Call `show(fields, followedLink)` now, and whenever the address changes. */
async function followAddress(show) {
  async function follow(followedLink) {
    const fields = address();
    history.scrollRestoration = location.hash ? "manual" : "auto";
    for (const link of document.querySelectorAll("[data-section]")) {
      link.href = linkTo({ ...fields, section: link.dataset.section });
    }
    await show(fields, followedLink && !fields.section);
    if (followedLink && fields.section) reveal(byId(fields.section));
  }
  addEventListener("hashchange", () => follow(true));
  addEventListener("addresschange", () => follow(false));
  // A link to the address that is already shown changes no hash.
  addEventListener("click", (event) => {
    if (event.target.closest("a")?.getAttribute("href") === location.hash) follow(true);
  });
  await follow(true);
}

/** Scroll to it, and let the Tab key go on from there. */
function reveal(node) {
  if (!node) return;
  node.scrollIntoView();
  if (!node.hasAttribute("tabindex")) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}
