// Tensors, ops and layers. An operand is the index of a tensor and that of its layout.
const nameOf = ([tensor]) => data.tensors[tensor][0];
const layoutOf = ([, layout]) => data.layouts[layout];
const typeOf = operand => data.tensors[operand[0]][1] + layoutOf(operand).shape;
const withoutNumbers = name => name.replace(/\d+/g, "*");

function opOf(row) {
  const [name, type, pass, layer] = data.ops[row.op];
  return {name, type, pass, layer};
}

// A row of a layer is an op, or the index of the instruction that is a step.
const isStep = row => typeof row === "number";
const contentOf = row => isStep(row) ? data.instructions[row] : row;
const operandsOf = content => [...content.in, ...content.out];
const rowsOfPass = groups => groups.flat().flatMap(layer => layer.rows.map(row => ({layer, row})));

// A table of columns {title, style}. The style is the classes of their cells.
function table(columns, rows) {
  const cells = (tag, contents) => contents.map((content, i) => el(tag + (columns[i].style ?? ""), content));
  return el("table",
    el("thead", el("tr", cells("th", columns.map(column => column.title)))),
    el("tbody", rows.map(row => el("tr", cells("td", row)))));
}

// Shows the first items, and more on request.
function paged(items, first, render) {
  const holder = el("div");
  const showUpTo = count => {
    const more = button(`Show more (${(items.length - count).toLocaleString("en")} left)`, () => {
      showUpTo(count + Math.max(count, 20));
      holder.querySelector(":scope > .tools > button")?.focus({preventScroll: true});
    });
    holder.replaceChildren(el("div", render(items.slice(0, count))), count < items.length ? el("div.tools", more) : "");
  };
  showUpTo(first);
  return holder;
}

const dialog = withAttributes(el("dialog"), {"aria-label": "Layout"});
dialog.addEventListener("mousedown", event => {
  const {left, right, top, bottom} = dialog.getBoundingClientRect();
  if (event.clientX < left || event.clientX > right || event.clientY < top || event.clientY > bottom) dialog.close();
});

// Draws a layout, and offers the others that the tensor takes.
function showLayout(operand) {
  const [tensor, layout] = operand;
  const used = data.instructions.flatMap(operandsOf).filter(([other]) => other === tensor);
  const layouts = [...new Set([...used, operand].map(([, index]) => index))];
  const frame = el("div");
  const choose = chosen => {
    frame.replaceChildren(picture(data.layouts[chosen]));
    tabs.forEach((tab, i) => tab.setAttribute("aria-pressed", layouts[i] === chosen));
  };
  const tabs = layouts.map(index => button(data.layouts[index].text, () => choose(index), "button.chip"));
  dialog.replaceChildren(
    el("header", el("div", el("b.name", nameOf(operand)), el("p.faint", typeOf(operand))),
      button("Close", () => dialog.close())),
    tabs.length > 1 ? el("div.tools", el("span.faint", "Its layouts in the step:"), tabs) : "", frame);
  choose(layout);
  dialog.showModal();
}

const chip = operand => withAttributes(button(layoutOf(operand).text, () => showLayout(operand), "button.chip"),
  {title: `Draw ${typeOf(operand)}`});
const operandView = operand => el("span.operand", el("span.name", nameOf(operand)), " ", chip(operand));
const arrow = () => el("span.operand.faint", "→");
const flowOf = op => [op.in.map(operandView), arrow(), op.out.map(operandView)];
const changeOf = step => [operandView(step.in[0]), arrow(), el("span.operand", chip(step.out[0]))];
const badgeOf = step => stepBadge(step.step, "bytes" in step);

function stepNote(step) {
  if (!("bytes" in step)) return "";
  return `${step.axes ? `over ${step.axes}, ` : ""}${formatBytes(step.bytes)}${"bucket" in step ? ", bucketed" : ""}`;
}

function rowView(row, place = "") {
  const content = contentOf(row);
  const where = place && el("div.faint", place);
  if (isStep(row)) {
    return el("div.row.step", el("div", badgeOf(content), where),
      el("div", changeOf(content), el("span.faint", stepNote(content))),
      el("div.number", "op" in content ? "in the op" : formatSeconds(content.seconds)));
  }
  const {name, type} = opOf(row);
  return el("div.row.op", withAttributes(el("div", el("b", el("bdi", type)), where), {title: name}),
    el("div", flowOf(row)), el("div.number", row.seconds === null ? "fused" : formatSeconds(row.seconds)));
}

// "1–3, 5"
function numberList(numbers) {
  const sorted = [...numbers].sort((a, b) => a - b);
  const firsts = sorted.filter((number, i) => sorted[i - 1] !== number - 1);
  const lasts = sorted.filter((number, i) => sorted[i + 1] !== number + 1);
  return firsts.map((first, i) => first === lasts[i] ? first : `${first}–${lasts[i]}`).join(", ");
}

// Its content is made when it is first opened.
function fold(title, note, makeContent, open) {
  const element = el("details", el("summary", el("b", title), el("span.faint", note)));
  const fillIn = () => element.children.length === 1 && element.append(el("div", makeContent()));
  element.addEventListener("toggle", fillIn);
  element.firstChild.addEventListener("click", fillIn);
  element.open = open;
  if (open) fillIn();
  return element;
}

function groupView(layers, title, open) {
  const {rows} = layers[0];
  const ops = rows.filter(row => !isStep(row));
  const sends = rows.filter(row => "bytes" in contentOf(row));
  const note = `${layers.length > 1 ? `${layers.length} alike, each ` : ""}${countOf(ops.length, "op")} in ` +
    `${formatSeconds(sum(ops, op => op.seconds ?? 0))}, ${countOf(sends.length, "collective")}`;
  return fold(title, note, () => {
    const holder = el("div");
    const show = layer => holder.replaceChildren(paged(layer.rows, 200, shown => shown.map(row => rowView(row))));
    show(layers[0]);
    if (layers.length === 1) return holder;
    const choice = el("select", layers.map(layer => el("option", layer.number)));
    choice.addEventListener("change", () => show(layers[choice.selectedIndex]));
    return [el("label.tools", "Names as in layer", choice), holder];
  }, open);
}

const passTitle = pass => data.trains ? ["Forward pass", "Backward pass", "Update"][pass] : "Program";

function passView(groups, pass) {
  if (groups.length === 0) return null;
  const all = rowsOfPass(groups).map(({row}) => row);
  const isShort = all.length <= 30 && groups.every(layers => layers.length === 1);
  const titleOf = (layers, index) => {
    const numbers = layers.map(layer => layer.number);
    if (numbers[0] >= 0) return `Layer${layers.length > 1 ? "s" : ""} ${numberList(numbers)}`;
    if (groups.length === 1) return "All ops";
    return `${index === 0 ? "Before" : index === groups.length - 1 ? "After" : "Between"} the layers`;
  };
  return [el("h3", passTitle(pass)), isShort ? groupView([{rows: all}], "All ops", true)
    : groups.map((layers, index) => groupView(layers, titleOf(layers, index), false))];
}

// Each is its layouts and its bytes. Those that differ only in numbers share a row, if they fold.
function tensorTable(tensors, folds) {
  const keyOf = ([operands]) => withoutNumbers(nameOf(operands[0])) + operands.map(operand => operand?.[1]);
  const groups = folds && tensors.length > 16 ? groupBy(tensors, keyOf) : tensors.map(tensor => [tensor]);
  const titles = tensors[0][0].length > 1 ? ["stored", "use", "grad", "state"] : [];
  const layoutView = (operand, i) => el("div", el("div.faint", titles[i]), operand ? chip(operand) : "none");
  return paged(groups, folds ? 16 : 8, shown => shown.map(([[operands, bytes], ...alike]) => el("div.row.tensor",
    el("div", el("span.name", nameOf(operands[0])), alike.length > 0 && ` ×${alike.length + 1}`,
      el("div.faint", typeOf(operands[0]))),
    el("div.layouts", operands.map(layoutView)),
    el("div.number", formatBytes(bytes)))));
}

const TENSOR_TABLES = ["Inputs", "Parameters", "Outputs"].map(title => [title, data.sources[title.toLowerCase()]]);

function foldedView() {
  const tables = TENSOR_TABLES.filter(([, tensors]) => tensors.length > 0).map(([title, tensors]) =>
    fold(title, `${countOf(tensors.length, "tensor")}, ${formatBytes(sum(tensors, ([, bytes]) => bytes))} per device`,
      () => tensorTable(tensors, true), title === "Parameters"));
  return el("div", el("h3", "Tensors"), tables, data.passes.map(passView));
}

const textOfOperands = operands =>
  operands.filter(Boolean).map(operand => `${nameOf(operand)} ${layoutOf(operand).text}`).join(" ");

// Every row, with the text in which a search looks.
function searchableRows() {
  return data.passes.flatMap((groups, pass) => rowsOfPass(groups).map(({layer, row}) => {
    const content = contentOf(row);
    const passName = data.trains ? PASSES[pass] : "";
    const place = [passName, layer.number >= 0 && `layer ${layer.number}`].filter(Boolean).join(", ");
    const title = isStep(row) ? content.step : `${opOf(row).type} ${opOf(row).name}`;
    return {row, place, text: `${title} ${textOfOperands(operandsOf(content))} ${passName}`.toLowerCase()};
  }));
}

// The tensors that have no row of their own, such as constants and values inside ops, each in its first layout.
function otherOperands() {
  const first = new Map();
  for (const operand of data.instructions.flatMap(operandsOf)) {
    if (!first.has(operand[0])) first.set(operand[0], operand);
  }
  const listed = [...data.passes.flatMap(rowsOfPass).flatMap(({row}) => operandsOf(contentOf(row))),
    ...TENSOR_TABLES.flatMap(([, tensors]) => tensors.map(([operands]) => operands[0]))];
  for (const [tensor] of listed) first.delete(tensor);
  return [...first.values()];
}

function layersSection() {
  const input = withAttributes(el("input"), {
    type: "search", "aria-label": "Search", placeholder: "Search tensors, ops, layouts and collectives",
  });
  const status = withAttributes(el("p.faint"), {role: "status"});
  const folded = withAttributes(foldedView(), {id: "folded"}), found = withAttributes(el("div"), {id: "found"});
  let index = null;
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    folded.hidden = words.length > 0;
    found.replaceChildren();
    status.textContent = "";
    if (words.length === 0) return;
    index ??= {rows: searchableRows(), others: otherOperands()};
    const matches = text => words.every(word => text.includes(word));
    const matchesOperands = operands => matches(textOfOperands(operands).toLowerCase());
    const results = [
      ...TENSOR_TABLES.map(([title, tensors]) =>
        [title, tensors.filter(([operands]) => matchesOperands(operands)), hits => tensorTable(hits, false)]),
      ["Ops and steps", index.rows.filter(({text}) => matches(text)),
        hits => paged(hits, 50, shown => shown.map(({row, place}) => rowView(row, place)))],
      ["Other tensors", index.others.filter(operand => matchesOperands([operand])),
        hits => paged(hits, 10, shown => shown.map(operandView))],
    ].filter(([, hits]) => hits.length > 0);
    status.textContent = countOf(sum(results, ([, hits]) => hits.length), "result");
    found.append(el("div", results.map(([title, hits, render]) => [el("h3", title), render(hits)])));
  });
  document.addEventListener("keydown", event => {
    if (event.key !== "/" || event.target === input || dialog.open) return;
    event.preventDefault();
    input.focus();
  });
  return section("layers", el("h2", "Layers"),
    el("p.faint", "Layers that run alike are folded into one. Choose any layout to see which rank holds what."),
    input, status, folded, found);
}
