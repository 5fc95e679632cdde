// The memory chart and the timeline. They share one axis of time, and zoom together.
const PASSES = ["forward", "backward", "update"];
const GUTTER = 70, AXIS = 22, LANE = 30, LABEL = 84;
const duration = data.seconds || 1e-6;
const view = {from: 0, to: duration, listeners: []};

const redraw = () => view.listeners.forEach(listener => listener());
const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

function showTimes(from, to) {
  const length = clamp(to - from, Math.min(1e-6, duration), duration);
  view.from = clamp(from, 0, duration - length);
  view.to = view.from + length;
  redraw();
}

const zoom = (factor, pivot = (view.from + view.to) / 2) =>
  showTimes(pivot + (view.from - pivot) / factor, pivot + (view.to - pivot) / factor);
const pan = share => showTimes(view.from + share * (view.to - view.from), view.to + share * (view.to - view.from));
const showAround = (from, to, margin) => showTimes(from - margin * (to - from), to + margin * (to - from));

// The last of `count` ascending values that is at most `limit`, or else the first.
function lastUpTo(count, valueAt, limit) {
  let low = 0;
  for (let high = count; high - low > 1;) {
    const middle = (low + high) >> 1;
    if (valueAt(middle) <= limit) low = middle; else high = middle;
  }
  return low;
}

// 1, 2 or 5 times a power of ten.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map(factor => factor * power).find(step => step >= least);
}

class Chart {
  // `paint` draws the plot. `point` and `pick` take the time and the height under a pointer that moves or
  // clicks, and `step` takes -1 or 1 from the keyboard.
  constructor({label, height, paint, point, pick, step}) {
    Object.assign(this, {height, paint});
    this.canvas = withAttributes(el("canvas"), {tabindex: 0, role: "application", "aria-label": label});
    this.canvas.style.height = `${height + AXIS}px`;
    this.pen = this.canvas.getContext("2d");
    this.listenToPointer(point, pick ?? point);
    this.listenToKeys(step);
    view.listeners.push(() => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  xOf(time) { return GUTTER + (time - view.from) / (view.to - view.from) * (this.width - GUTTER); }
  timeAt(x) { return view.from + (x - GUTTER) / (this.width - GUTTER) * (view.to - view.from); }

  fill(name, x, y, width, height) {
    this.pen.fillStyle = colour(name);
    this.pen.fillRect(x, y, width, height);
  }

  write(name, text, x, y, align = "left") {
    Object.assign(this.pen, {fillStyle: colour(name), textAlign: align});
    this.pen.fillText(text, x, y);
  }

  draw() {
    const {canvas, pen} = this;
    this.width = canvas.clientWidth;
    if (this.width <= GUTTER) return;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = (this.height + AXIS) * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, {font: `11px ${getComputedStyle(canvas).fontFamily}`, textBaseline: "middle"});
    this.paint(this);
    this.drawAxis();
    if (!this.drag) return;
    pen.globalAlpha = 0.2;
    this.fill("accent", this.drag.from, 0, this.drag.to - this.drag.from, this.height);
  }

  drawAxis() {
    const step = roundStep((view.to - view.from) * 80 / (this.width - GUTTER));
    const [unit, scale] = view.to >= 1 ? ["s", 1] : view.to >= 1e-3 ? ["ms", 1e3] : ["µs", 1e6];
    const digits = Math.max(0, Math.ceil(-Math.log10(step * scale) - 1e-9));
    for (let tick = Math.ceil(view.from / step); tick * step <= view.to; ++tick) {
      const x = this.xOf(tick * step);
      this.fill("faint", x, this.height, 1, 4);
      const align = x > this.width - 30 ? "right" : "center";
      this.write("faint", `${(tick * step * scale).toFixed(digits)} ${unit}`, x, this.height + 14, align);
    }
  }

  listenToPointer(point, pick) {
    const {canvas} = this;
    const timeOf = event => clamp(this.timeAt(event.offsetX), view.from, view.to);
    const endDrag = () => {
      this.drag = null;
      this.draw();
    };
    canvas.addEventListener("pointerdown", event => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = {from: event.offsetX, to: event.offsetX};
    });
    canvas.addEventListener("pointermove", event => {
      if (!this.drag) return point(timeOf(event), event.offsetY);
      this.drag.to = event.offsetX;
      this.draw();
    });
    canvas.addEventListener("pointerup", event => {
      if (!this.drag) return;
      const {from, to} = this.drag;
      endDrag();
      if (Math.abs(to - from) < 5) return pick(timeOf(event), event.offsetY);
      showTimes(this.timeAt(Math.min(from, to)), this.timeAt(Math.max(from, to)));
    });
    canvas.addEventListener("pointercancel", endDrag);
    canvas.addEventListener("wheel", event => {
      const pans = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (!pans && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      if (pans) pan(event.deltaX / this.width); else zoom(Math.exp(-event.deltaY / 200), timeOf(event));
    }, {passive: false});
  }

  listenToKeys(step) {
    const actions = new Map([
      ["+", () => zoom(2)], ["=", () => zoom(2)], ["-", () => zoom(0.5)], ["0", () => showTimes(0, duration)],
      ["ArrowLeft", () => pan(-0.2)], ["ArrowRight", () => pan(0.2)], [",", () => step(-1)], [".", () => step(1)],
    ]);
    this.canvas.addEventListener("keydown", event => {
      if (!actions.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      actions.get(event.key)();
    });
  }
}

function zoomTools(...more) {
  const range = el("span.faint.range");
  const slider = withAttributes(el("input"), {type: "range", min: 0, max: 1000, "aria-label": "Move along the step"});
  const slack = () => duration - (view.to - view.from);
  slider.addEventListener("input", () => {
    const from = slider.value / 1000 * slack();
    showTimes(from, from + view.to - view.from);
  });
  const update = () => {
    slider.hidden = slack() < 1e-9 * duration;
    slider.value = slider.hidden ? 0 : 1000 * view.from / slack();
    range.textContent = slider.hidden ? "" : `${formatSeconds(view.to - view.from)} from ${formatSeconds(view.from)}`;
  };
  view.listeners.push(update);
  update();
  return el("div.tools",
    button("Zoom in", () => zoom(2)), button("Zoom out", () => zoom(0.5)), button("All", () => showTimes(0, duration)),
    more, range, slider);
}

// A sample of memory is the start, or an instruction's index plus one.
const totalAt = sample => sum(data.memory.series, series => series[sample]);
const timeOfSample = sample => sample === 0 ? 0 : data.instructions[sample - 1].at;

// Calls `show` with the sample under the pointer.
function memoryChart(show) {
  const {series, kinds, peak} = data.memory;
  const totals = series[0].map((_, sample) => totalAt(sample));
  const limit = data.totals.memory_limit;
  // A distant limit would flatten the curve.
  const showsLimit = limit <= 3 * totals[peak];
  const top = 1.12 * Math.max(totals[peak], showsLimit ? limit : 0, 1);
  const sampleAt = time => lastUpTo(totals.length, timeOfSample, time);
  let pointed = peak;

  // So that no spike is lost, a pixel shows the fullest of its samples.
  function fullestIn(from, to) {
    let fullest = sampleAt(from - 1e-12 * duration);
    for (let sample = fullest, last = sampleAt(to); sample <= last; ++sample) {
      if (totals[sample] > totals[fullest]) fullest = sample;
    }
    return fullest;
  }

  function paint(chart) {
    const {pen, width, height} = chart;
    const yOf = bytes => height * (1 - bytes / top);
    const unit = 1024 ** Math.floor(Math.log2(top) / 10);
    for (let bytes = 0, step = Math.max(1, roundStep(top / unit / 6) * unit); bytes < 0.96 * top; bytes += step) {
      chart.fill("rule", GUTTER, yOf(bytes) - 1, width, 1);
      chart.write("faint", formatBytes(Math.round(bytes)), GUTTER - 8, yOf(bytes), "right");
    }
    const columns = Array.from({length: width - GUTTER},
      (_, x) => fullestIn(chart.timeAt(GUTTER + x), chart.timeAt(GUTTER + x + 1)));
    for (let kind = kinds.length - 1; kind >= 0; --kind) {
      pen.fillStyle = colour(kinds[kind]);
      pen.beginPath();
      pen.moveTo(GUTTER, height);
      columns.forEach((sample, x) => {
        const y = yOf(sum(series.slice(0, kind + 1), below => below[sample]));
        pen.lineTo(GUTTER + x, y);
        pen.lineTo(GUTTER + x + 1, y);
      });
      pen.lineTo(width, height);
      pen.fill();
    }
    const peakX = chart.xOf(timeOfSample(peak)), peakY = yOf(totals[peak]), isLate = peakX > (width + GUTTER) / 2;
    for (let x = GUTTER; showsLimit && x < width; x += 8) chart.fill("bad", x, yOf(limit), 5, 1);
    chart.write(showsLimit ? "bad" : "faint", `limit ${formatBytes(limit)}${showsLimit ? "" : " ↑"}`,
      isLate ? GUTTER + 4 : width, showsLimit ? yOf(limit) - 9 : 8, isLate ? "left" : "right");
    if (peakX >= GUTTER && peakX <= width) {
      chart.fill("ink", peakX - 3, peakY - 3, 6, 6);
      // It keeps away from the limit's label, which is on the other side.
      const left = isLate ? Math.min(peakX, width - LABEL) : Math.max(peakX - LABEL, GUTTER);
      chart.write("ink", `peak ${formatBytes(totals[peak])}`, left + LABEL / 2, peakY - 12, "center");
    }
    const x = chart.xOf(timeOfSample(pointed));
    if (x >= GUTTER) chart.fill("ink", x - 0.5, yOf(totals[pointed]), 1, height);
    pen.clearRect(GUTTER, height, width, AXIS);
  }

  function pointAt(sample) {
    pointed = sample;
    show(sample);
    chart.draw();
  }

  const chart = new Chart({
    label: "Memory over the step", height: 230, paint,
    point: time => pointAt(fullestIn(time, time + (view.to - view.from) / chart.width)),
    step: by => pointAt(clamp(pointed + by, 0, totals.length - 1)),
  });
  return chart.canvas;
}

// Each lane has bars: a span of time, the instruction that it is for, and a colour.
function timelineLanes() {
  const kernels = [], links = new Map();
  data.instructions.forEach(({kernel, link, pass}, index) => {
    if (kernel && kernel[1] > kernel[0]) kernels.push({from: kernel[0], to: kernel[1], index, colour: PASSES[pass]});
    if (!link) return;
    if (!links.has(link[2])) links.set(link[2], []);
    links.get(link[2]).push({from: link[0], to: link[1], index, colour: "communication"});
  });
  // A more urgent collective interrupts another, and is drawn over it.
  const linkLanes = [...links].sort(([a], [b]) => a - b).map(([level, bars]) =>
    ({name: data.levels[level], bars: bars.sort((a, b) => a.from - b.from)}));
  const waits = data.waits.map(([from, to, index]) => ({from, to, index, colour: "exposed"}));
  return [{name: "compute", bars: kernels}, ...linkLanes, {name: "exposed", bars: waits, marks: true}];
}

// Bars that touch are filled as one, since many that share a pixel would come out pale.
function joined(bars) {
  const runs = [];
  for (const bar of bars) {
    const run = runs.at(-1);
    if (run?.colour === bar.colour && bar.from <= run.to + 1e-9 * duration) run.to = Math.max(run.to, bar.to);
    else runs.push({...bar});
  }
  return runs;
}

// Calls `show` with the bar under the pointer or else the selected one, and labels wide bars by `labelOf`.
function timelineChart(show, labelOf) {
  const lanes = timelineLanes().map(lane => ({...lane, runs: joined(lane.bars)}));
  const inOrder = lanes.slice(0, -1).flatMap(lane => lane.bars).sort((a, b) => a.from - b.from);
  let selected = null;

  function paintLane(chart, {name, bars, runs, marks}, y) {
    const {pen, width} = chart;
    const colours = new Map([...PASSES, "communication", "exposed", "card"].map(one => [one, colour(one)]));
    chart.write("faint", name, GUTTER - 8, y + LANE / 2, "right");
    chart.fill("page", GUTTER, y + 2, width, LANE - 4);
    const placed = spans => spans.filter(bar => bar.to >= view.from && bar.from <= view.to).map(bar => {
      const x = Math.max(GUTTER, chart.xOf(bar.from));
      return {bar, x, size: Math.min(width, chart.xOf(bar.to)) - x};
    });
    for (const {bar, x, size} of placed(runs)) {
      pen.fillStyle = colours.get(bar.colour);
      // A wait that is thinner than a pixel still gets a short mark.
      if (marks && size < 1) pen.fillRect(x, y + LANE - 10, 1, 8);
      pen.fillRect(x, y + 2, size, LANE - 4);
    }
    const shown = placed(bars);
    for (const [index, {bar, x, size}] of shown.entries()) {
      if (size < 8) continue;
      pen.fillStyle = colours.get(bar.colour);
      pen.fillRect(x, y + 2, size, LANE - 4);
      pen.fillStyle = colours.get("card");
      pen.fillRect(x - 0.5, y + 2, 1, LANE - 4);
      pen.fillRect(x + size - 0.5, y + 2, 1, LANE - 4);
      if (size < 36) continue;
      pen.save();
      pen.beginPath();
      pen.rect(x, y, Math.min(size, (shown[index + 1]?.x ?? width) - x) - 4, LANE);
      pen.clip();
      Object.assign(pen, {fillStyle: bar.colour === "communication" ? "#1c2330" : "#fff", textAlign: "left"});
      pen.fillText(labelOf(bar), x + 4, y + LANE / 2);
      pen.restore();
    }
    if (!bars.includes(selected) || selected.to < view.from) return;
    const x = Math.max(GUTTER, chart.xOf(selected.from));
    Object.assign(pen, {strokeStyle: colour("ink"), lineWidth: 2});
    pen.strokeRect(x, y + 2, Math.min(width + 2, chart.xOf(selected.to)) - x, LANE - 4);
  }

  function barAt(time, y) {
    const bars = lanes[Math.floor(y / LANE)]?.bars ?? [];
    const within = slack => bars.findLast(bar => bar.from - slack <= time && time <= bar.to + slack);
    return within(0) ?? within(3 * (view.to - view.from) / chart.width);
  }

  function select(bar) {
    selected = bar;
    show(bar);
    if (bar && (bar.to < view.from || bar.from > view.to)) showTimes(bar.from, bar.from + view.to - view.from);
    chart.draw();
  }

  const chart = new Chart({
    label: "Timeline of compute and communication", height: lanes.length * LANE,
    paint: () => lanes.forEach((lane, index) => paintLane(chart, lane, index * LANE)),
    point: (time, y) => show(barAt(time, y) ?? selected),
    pick: (time, y) => select(barAt(time, y)),
    step: by => select(inOrder[clamp(inOrder.includes(selected) ? inOrder.indexOf(selected) + by
      : inOrder.findIndex(bar => bar.from >= (selected?.from ?? view.from)), 0, inOrder.length - 1)]),
  });
  chart.canvas.addEventListener("pointerleave", () => show(selected));
  return {canvas: chart.canvas, lanes, select};
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
