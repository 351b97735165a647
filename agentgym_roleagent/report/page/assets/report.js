// Starts the report of one folder.

const data = await unpack("data");
for (const holder of document.querySelectorAll("[data-charts]")) {
  holder.append(...(data.charts[holder.dataset.charts] ?? []).map((chart) => drawChart(chart)));
}
await followAddress(byId("episodes") ? addBrowser(data) : () => {});
document.body.dataset.ready = "true";
