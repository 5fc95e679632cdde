// The page of a redistribution: the layout at the start, and after each step.
const stage = (layout, ...words) => el("section.stage", el("div", words), picture(layout));

function stepStage(step, index) {
  const communicates = step.received_bytes > 0;
  return stage(step.layout,
    el("h2", `${index + 1}. `, stepBadge(step.kind, communicates), communicates && step.axes && ` over ${step.axes}`),
    el("p"), el("p", step.effect),
    el("p.faint", formatSeconds(step.seconds),
      communicates && `; the busiest device receives ${formatBytes(step.received_bytes)}`));
}

document.title = `${data.from.text} to ${data.to} · shardplan`;
document.body.append(el("main",
  section("verdict",
    el("h1", `${data.from.text} → ${data.to}`),
    el("p.faint", `${data.dtype}${data.from.shape}`, data.steps.length === 0 && ": the layouts are the same"),
    el("dl.tiles",
      tile("time", "Time", formatSeconds(data.seconds)),
      tile("steps", "Steps", data.steps.length, countOf(data.collectives, "collective")),
      tile("received", "Received", formatBytes(data.received_bytes), "by each step's busiest device"),
      tile("peak", "Largest buffer", formatBytes(data.peak_bytes)))),
  stage(data.from, el("h2", "At the start")),
  data.steps.map(stepStage)));
