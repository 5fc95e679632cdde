// The page of a plan, section by section.
const {totals} = data;
const fits = totals.peak_bytes <= totals.memory_limit;
const exposed = Math.max(0, totals.step_seconds - totals.compute_seconds);
const spaced = kind => kind.replace("_", " ");

function painted(element, name) {
  element.style.background = `var(--${name})`;
  return element;
}

// A bar of [colour, amount] parts.
const meter = (parts, whole) => el("div.meter", parts.map(([name, amount]) => {
  const part = painted(el("span"), name);
  part.style.width = `${whole > 0 ? 100 * amount / whole : 0}%`;
  return part;
}));
const keyed = (name, ...words) => el("span.whole", painted(el("span.swatch"), name), words);
const fitView = one => el(one.fits ? "span.good.fit" : "span.bad.fit", one.fits ? "fits" : "does not fit");
const figure = text => el("b", text);

function againstRecipes() {
  const [best] = totals.recipes.filter(recipe => recipe.fits).sort((a, b) => a.step_seconds - b.step_seconds);
  if (!best) return tile("against", "Against recipes", "none fits", "only this plan does");
  return tile("against", "Against recipes", `${best.ratio.toFixed(2)}×`,
    `as fast as ${best.name}, the best that fits`);
}

// The first is the plan itself.
function comparison(id, title, alternatives, details) {
  const slowest = Math.max(...alternatives.map(one => one.step_seconds));
  const element = table(
    [{title}, {title: "", style: ".share.wide"}, {title: "step time", style: ".number"},
      {title: "ratio", style: ".number"}, {title: "peak memory", style: ".number"}, {title: ""},
      ...details.map(key => ({title: key, style: ".optional"}))],
    alternatives.map((one, index) => [
      el(details.length > 0 ? "span.whole" : "span.name", one.name),
      meter([[index === 0 ? "accent" : "temporaries", one.step_seconds]], slowest),
      formatSeconds(one.step_seconds), `${one.ratio.toFixed(2)}×`, formatBytes(one.peak_bytes), fitView(one),
      details.map(key => one[key]),
    ].flat()));
  element.tBodies[0].rows[0].className = "chosen";
  element.classList.add(id);
  return element;
}

function verdictSection() {
  const recipes = totals.recipes ?? [];
  const file = data.origin.split("/").slice(-2).join("/") || "a graph";
  document.title = `${file} · shardplan`;
  const settings = [
    `${totals.mesh} (${countOf(totals.devices, "device")}, ${totals.cluster})`,
    totals.for && `made for ${totals.for}`,
    totals.recipe && `recipe ${totals.recipe}`, totals.recompute && `recompute ${totals.recompute}`,
    totals.microbatches > 1 && `${totals.microbatches} microbatches`,
  ];
  return section("verdict",
    el("h1", el(fits ? "span.good" : "span.bad", fits ? "It fits" : "It does not fit"),
      ", and a step takes ", el("span.whole", formatSeconds(totals.step_seconds))),
    el("p.faint", data.trains ? "Training plan for " : "Plan for ",
      withAttributes(el("bdi", file), {title: data.origin}), " on ", settings.filter(Boolean).join(" · ")),
    el("dl.tiles",
      tile("step", "Step time", formatSeconds(totals.step_seconds),
        meter([["forward", totals.compute_seconds], ["exposed", exposed]], totals.step_seconds),
        `${formatSeconds(totals.compute_seconds)} compute, ${formatSeconds(exposed)} exposed`),
      tile("peak", "Peak memory", formatBytes(totals.peak_bytes),
        meter(data.memory.kinds.map(kind => [kind, totals.memory[kind]]),
          Math.max(totals.memory_limit, totals.peak_bytes)),
        `of ${formatBytes(totals.memory_limit)} per device`),
      tile("gap", "Gap", percent(totals.gap, 1), data.gap_text),
      recipes.length > 0 && againstRecipes(),
      tile("received", "Received", formatBytes(totals.received_bytes),
        `per device, in ${countOf(totals.collectives, "collective")}`)),
    recipes.length > 0 && comparison("recipes", "each at its best",
      [{...totals, name: "this plan", ratio: 1, fits}, ...recipes], ["mesh", "recompute"]),
    totals.explanations.map(({subject, alternatives}) =>
      [el("h3", "Layouts for ", el("span.name", subject)), comparison("explanation", "", alternatives, [])]),
    totals.assumptions.length > 0 && el("p.faint.assumed", `Assumed: ${totals.assumptions.join(", ")}.`));
}

const lastMicrobatch = () =>
  totals.microbatches > 1 && ` It shows the last of ${totals.microbatches} microbatches, and the update.`;
const titleOf = instruction => "op" in instruction
  ? `${opOf(instruction).type} ${opOf(instruction).name}` : `${instruction.step} ${nameOf(instruction.in[0])}`;

function placeOf(instruction) {
  const layer = "op" in instruction ? opOf(instruction).layer : -1;
  return data.trains ? ` (${PASSES[instruction.pass]}${layer >= 0 ? `, layer ${layer}` : ""})` : "";
}

function liveAtPeak() {
  const {live, kinds} = data.memory;
  const keyOf = ([operand, kind, bytes]) => [withoutNumbers(nameOf(operand)), operand[1], kind, bytes].join();
  const groups = groupBy(live, keyOf)
    .map(({0: [operand, kind, bytes], length: count}) => ({operand, kind: kinds[kind], count, bytes: count * bytes}))
    .sort((a, b) => b.bytes - a.bytes);
  return withAttributes(paged(groups, 6, shown => table(
    [{title: "tensor"}, {title: "type", style: ".optional.whole"}, {title: "kind", style: ".optional"},
      {title: "", style: ".share"}, {title: "per device", style: ".number"}],
    shown.map(({operand, kind, count, bytes}) => [
      [operandView(operand), count > 1 && el("span.whole", `×${count}`)], el("span.faint", typeOf(operand)),
      keyed(kind, spaced(kind)), meter([[kind, bytes]], totals.peak_bytes), formatBytes(bytes),
    ]))), {id: "live"});
}

function memorySection() {
  const {series, kinds, peak} = data.memory;
  const readout = el("div.readout");
  const show = sample => {
    const instruction = data.instructions[sample - 1];
    readout.replaceChildren(
      el("div", figure(formatBytes(totalAt(sample))), sample === peak && ", the peak,",
        ` at ${formatSeconds(timeOfSample(sample))}`,
        instruction && [", in ", el("span.name", titleOf(instruction)), placeOf(instruction)]),
      el("div.legend", kinds.map((kind, i) =>
        series[i].some(Boolean) && keyed(kind, `${spaced(kind)} `, figure(formatBytes(series[i][sample]))))));
  };
  show(peak);
  return section("memory", el("h2", "Memory over the step"),
    el("p.faint", "Live tensors on the fullest device. A framework's allocator reserves more.", lastMicrobatch()),
    memoryChart(show), readout, el("h3", "Live at the peak"), liveAtPeak());
}

// The span of a layer in the middle of the forward pass.
function middleLayer() {
  const kernels = data.instructions.filter(one => one.pass === 0 && "op" in one && opOf(one).layer >= 0);
  const layers = groupBy(kernels, one => opOf(one).layer);
  const middle = layers[layers.length >> 1];
  return layers.length > 2 && [middle[0].kernel[0], middle.at(-1).kernel[1]];
}

function timelineSection(explain) {
  const readout = withAttributes(el("div.readout"), {"aria-live": "polite"});
  const isSending = bar => bar.colour === "communication" || bar.colour === "exposed";
  const labelOf = bar => {
    const instruction = data.instructions[bar.index];
    return isSending(bar) ? `${instruction.step} ${nameOf(instruction.in[0])}` : titleOf(instruction);
  };
  let shown;
  const show = (bar = null) => {
    if (bar === shown) return;
    shown = bar;
    if (!bar) {
      readout.replaceChildren(el("span.faint", "Click a bar for its details, and drag across a chart to zoom. " +
        "Keys: + and − zoom, ← and → move, comma and full stop select, and 0 shows all."));
      return;
    }
    const instruction = data.instructions[bar.index];
    readout.replaceChildren(
      el("div", bar.colour === "exposed" && "Compute waits ", figure(formatSeconds(bar.to - bar.from)),
        bar.colour === "exposed" ? " for " : " in ", el("span.name", labelOf(bar)), placeOf(instruction),
        isSending(bar) && el("span.faint", " ", stepNote(instruction))),
      el("div", "op" in instruction ? flowOf(instruction) : changeOf(instruction),
        "collective" in instruction && button("Why?", () => explain(instruction.collective))));
  };
  show();
  const {canvas, lanes, select} = timelineChart(show, labelOf);
  const longest = lanes.at(-1).bars.reduce((a, b) => a && a.to - a.from >= b.to - b.from ? a : b, null);
  const layer = middleLayer();
  return section("timeline", el("h2", "Compute and communication"),
    el("p.faint", totals.communication_seconds > 0
      ? `Of ${formatSeconds(totals.communication_seconds)} of communication, ${formatSeconds(exposed)} is exposed: ` +
        `compute waits for ${percent(exposed, totals.step_seconds)} of the step.`
      : "Nothing is sent.", lastMicrobatch()),
    zoomTools(
      layer && button("One layer", () => showAround(...layer, 0.05)),
      longest && button("Longest wait", () => {
        showAround(longest.from, longest.to, 4);
        select(longest);
      })),
    canvas,
    el("div.legend", data.trains ? PASSES.map(pass => keyed(pass, pass)) : keyed("forward", "compute"),
      keyed("communication", "communication, by level of links"), keyed("exposed", "exposed")),
    readout);
}

// Sets the names that a sentence quotes apart.
const withNames = text =>
  text.split(/(?<=^|[ (])('.*?')(?=$|[ ,.)])/s).map((part, i) => i % 2 ? el("code", part) : part);

function collectiveView(one, longest) {
  const step = data.instructions[one.first];
  return withAttributes(el("div.collective",
    el("div",
      el("div", badgeOf(step), " of ", withNames(one.subject), step.axes && ` over ${step.axes}`),
      el("div.change", el("span.operand", chip(step.in[0])), arrow(), el("span.operand", chip(step.out[0])),
        el("span.faint", typeOf(step.in[0]), data.trains && ` · ${PASSES[step.pass]}`)),
      el("ul", [one.cause, one.need, one.effect].map(text => el("li", withNames(text))))),
    el("div",
      el("div", figure(formatSeconds(one.seconds)),
        el("span.faint", one.count > 1 && ` for all ${one.count.toLocaleString("en")}`)),
      meter([["exposed", one.exposed], ["communication", one.seconds - one.exposed]], longest),
      el("div.faint", one.exposed > 0 ? `${formatSeconds(one.exposed)} exposed` : "all hidden",
        `, ${formatBytes(one.bytes)}`))),
  {id: `collective-${one.first}`, tabindex: -1});
}

// The section, and a function that goes to one collective.
function collectivesSection() {
  const list = el("div");
  const longest = data.collectives.reduce((most, one) => Math.max(most, one.seconds), 0);
  const orders = [["exposed", "Most exposed"], ["seconds", "Most time"], ["bytes", "Most bytes"]];
  const sortBy = (key, wanted) => {
    const sorted = [...data.collectives].sort((a, b) => b[key] - a[key] || b.seconds - a.seconds);
    const count = Math.max(5, sorted.indexOf(wanted) + 1);
    list.replaceChildren(paged(sorted, count, shown => shown.map(one => collectiveView(one, longest))));
    tabs.forEach((tab, i) => tab.setAttribute("aria-pressed", orders[i][0] === key));
  };
  const tabs = orders.map(([key, label]) => button(label, () => sortBy(key)));
  sortBy("exposed");
  const explain = index => {
    sortBy("exposed", data.collectives[index]);
    document.getElementById(`collective-${data.collectives[index].first}`).focus();
  };
  const recipe = totals.recipe ? `follow the recipe ${totals.recipe}, or ` : "";
  const element = section("collectives", el("h2", "Costliest collectives"),
    data.collectives.length === 0 ? el("p.faint", "This plan has none.")
      : [el("p.faint", `Those of equal layers are added up. Layouts that no pin fixes ${recipe}are the search's choice.`),
        el("div.tools", tabs), list]);
  return {element, explain};
}

// A link would leave the page where a notebook has put it in a frame, so this scrolls by itself.
function link(label) {
  const id = label.toLowerCase();
  const element = withAttributes(el("a", label), {href: `#${id}`});
  element.addEventListener("click", event => {
    event.preventDefault();
    const target = withAttributes(document.getElementById(id), {tabindex: -1});
    target.scrollIntoView();
    target.focus({preventScroll: true});
  });
  return element;
}

const collectives = collectivesSection();
document.body.append(
  el("nav", el("div", el("b", "shardplan"), ["Verdict", "Memory", "Timeline", "Collectives", "Layers"].map(link))),
  el("main",
    verdictSection(), memorySection(), timelineSection(collectives.explain), collectives.element, layersSection()),
  dialog);
