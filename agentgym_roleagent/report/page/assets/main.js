const data = await unpack("data");
for (const holder of document.querySelectorAll("[data-charts]")) {
  holder.append(...(data.charts[holder.dataset.charts] ?? []).map(drawChart));
}
if (byId("episodes")) await startBrowser(data.episodes, data.stages);
document.body.dataset.ready = "true";
