// The size curve. It is drawn at the width that it has, so that its labels stay legible on a phone.

const SERIES_HUES = [220, 28, 155, 330, 268, 52, 188, 95];
const DASHES = ["none", "7 4", "2 4", "10 4 2 4"];

/** Once the hues are used up, lines are dashed, and of other hues and tones. */
function seriesStyle(i) {
  const round = Math.floor(i / SERIES_HUES.length);
  const [hue, tone] = [SERIES_HUES[i % SERIES_HUES.length] + 17 * round, [0, -14, 12][round % 3]];
  return `--colour: hsl(${hue} 66% calc(var(--tone) + ${tone}%)); --dashes: ${DASHES[round % DASHES.length]}`;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** The first of 1, 2, 5, 10, 20... that reaches `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function showLegend({ sizes, lines }, point, isPinned) {
  const entries = lines.map(({ name, values }, i) => {
    const sample = shape("svg", { width: 24, height: 10, style: seriesStyle(i) }, shape("polyline", { points: "0,5 24,5" }));
    return element("span", "key", sample, `${name} `, element("b", "", values[point].toFixed(2)));
  });
  const size = `${isPinned ? "Pinned at" : "At"} ${number(sizes[point])} tokens`;
  byId("legend").replaceChildren(element("span", "muted", size), ...entries);
  Object.assign(byId("curve"), { ariaValueNow: sizes[point], ariaValueText: byId("legend").innerText });
}

/** `curve.stops` are the points whose values can be shown, and `curve.pinned` is an index into them. */
function drawCurve(curve, width) {
  const { sizes, lines, stops } = curve;
  const height = width < 600 ? 250 : 330;
  const [left, right, top, bottom] = [30, width - 14, 10, height - 42];
  const highest = Math.max(1, ...lines.flatMap((line) => line.values));
  const step = roundStep(highest / 6);
  const steps = Math.ceil(highest / step);
  const span = Math.log(sizes.at(-1) / sizes[0]) || 1;
  const x = (size) => left + ((right - left) * Math.log(size / sizes[0])) / span;
  const y = (value) => bottom - ((bottom - top) * value) / (steps * step);

  const chart = shape("svg", { width, height, role: "img", "aria-label": "Bytes per token by vocabulary size" });
  for (let i = 0; i <= steps; i++) {
    const level = y(i * step);
    chart.append(
      shape("line", { class: "grid", x1: left, x2: right, y1: level, y2: level }),
      shape("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, number(i * step)),
    );
  }
  const round = stops.map((point) => sizes[point]).filter((size) => size % 250 === 0);
  let labelled = -Infinity;
  for (const size of span > 3 ? round.filter((one) => one % 3) : round) {
    if (x(size) - labelled < 44) continue;
    labelled = x(size);
    const label = size < 1000 ? size : `${number(size / 1000)}k`;
    chart.append(shape("text", { x: labelled, y: bottom + 18, "text-anchor": "middle" }, label));
  }
  const caption = { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" };
  const cursor = shape("line", { class: "cursor", y1: top, y2: bottom });
  chart.append(shape("text", caption, "Vocabulary size (log scale)"), cursor);
  const dots = lines.map(({ values }, i) => {
    const points = values.map((value, point) => `${x(sizes[point])},${y(value)}`).join(" ");
    const dot = shape("circle", { r: 4 });
    chart.append(shape("g", { style: seriesStyle(i) }, shape("polyline", { points }), dot));
    return dot;
  });

  const stopAt = (stop = curve.pinned ?? stops.length - 1) => {
    const point = stops[stop];
    const across = x(sizes[point]);
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, across);
    dots.forEach((dot, i) => dot.setAttribute("transform", `translate(${across} ${y(lines[i].values[point])})`));
    showLegend(curve, point, stop === curve.pinned);
  };
  const nearest = (event) => {
    const distances = stops.map((point) => Math.abs(x(sizes[point]) + chart.getBoundingClientRect().left - event.clientX));
    return distances.indexOf(Math.min(...distances));
  };
  const pin = (stop) => stopAt((curve.pinned = stop));
  chart.onpointermove = (event) => curve.pinned === undefined && stopAt(nearest(event));
  chart.onclick = (event) => pin(nearest(event) === curve.pinned ? undefined : nearest(event));
  chart.onpointerleave = () => stopAt();
  byId("curve").onkeydown = (event) => {
    if (event.key === "Escape") pin(undefined);
    if (!(event.key in STEPS) || event.altKey) return;
    pin(clamp((curve.pinned ?? stops.length - 1) + STEPS[event.key], 0, stops.length - 1));
    event.preventDefault();
  };
  Object.assign(byId("curve"), { ariaValueMin: sizes[0], ariaValueMax: sizes.at(-1) });
  stopAt();
  byId("curve").replaceChildren(chart);
}

function startCurve(curve) {
  let drawnAt = 0;
  const draw = () => {
    if (byId("curve").clientWidth !== drawnAt) drawCurve(curve, (drawnAt = byId("curve").clientWidth));
  };
  addEventListener("resize", draw);
  draw();
}
