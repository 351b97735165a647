// Starts a comparison: its curves, and the tasks on which two arms differ.

const data = await unpack("data");
byId("chart")?.append(...data.charts.map((chart) => drawChart(chart, byId("chart").clientWidth)));

const shareOf = ([wins, tries]) => wins / tries;

function tasksWonBy(winner, loser) {
  const lead = (number) => shareOf(winner.wins[number]) - shareOf(loser.wins[number]);
  const numbers = [...data.tasks.keys()]
    .filter((number) => lead(number) > 0)
    .sort((a, b) => lead(b) - lead(a));
  const result = (arm, number) => {
    // Of several tries in one folder, the link opens one that made the difference.
    const outcome = arm.filters.iteration === undefined ? (arm === winner ? "Won" : "Lost") : null;
    const toTask = linkTo({ q: data.tasks[number][0], ...arm.filters, outcome });
    const link = ([name, report]) => html("a", { href: report + toTask }, name);
    return html(
      "td",
      {},
      arm.wins[number].join(" of "),
      html("small", { class: "links" }, arm.reports.map(link)),
    );
  };
  const line = (number) => {
    const [id, description] = data.tasks[number];
    const task = html("th", { scope: "row" }, description, html("small", {}, id));
    return html("tr", {}, task, result(winner, number), result(loser, number));
  };
  const header = ["Task", ...[winner, loser].map(({ name, judge }) => `${name}, judge ${judge}`)];
  const head = html(
    "thead",
    {},
    html(
      "tr",
      {},
      header.map((each) => html("th", { scope: "col" }, each)),
    ),
  );
  return html(
    "div",
    { class: "card tasks" },
    html(
      "h3",
      {},
      `${winner.name} does better on ${counted(numbers.length, "task")} of ${figure(data.tasks.length)}`,
    ),
    numbers.length > 0 && html("table", {}, head, html("tbody", {}, numbers.map(line))),
  );
}

const menus = { arm: byId("arm"), against: byId("against") };
for (const [key, menu] of Object.entries(menus)) {
  fill(
    menu,
    {},
    data.arms.map(({ name }) => html("option", { value: name }, name)),
  );
  menu.addEventListener("input", () => go({ ...address(), section: "tasks", [key]: menu.value }));
}
await followAddress((fields) => {
  const named = (name) => data.arms.find((each) => each.name === name);
  const against = named(fields.against) ?? named(data.baseline);
  const arm = named(fields.arm) ?? data.arms.find((each) => each !== against) ?? against;
  [menus.arm.value, menus.against.value] = [arm.name, against.name];
  let content = [tasksWonBy(arm, against), tasksWonBy(against, arm)];
  if (arm === against)
    content = html("p", {}, "It takes two different arms to set their tasks side by side.");
  if (!data.tasks.length) content = html("p", {}, "No task was played by every arm.");
  refill(byId("differing"), content);
});
document.body.dataset.ready = "true";
