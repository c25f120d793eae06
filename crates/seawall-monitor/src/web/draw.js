// Charts, tables and rings as elements. Text only ever enters as a text node.

/** @typedef {Record<string, number | undefined>} Figures */
/** @typedef {[time: number, figures: Figures]} Point */
/** @typedef {(value: number) => string} Format */
/** @typedef {Node | string} Content */
/** @typedef {[label: string, figure: string, colour: string]} Line */
/** @typedef {{title: string, unit?: string, format: Format, stacked?: boolean, lines: Line[]}} Chart */
/** @typedef {{name: string, shares: {node: string, share: number, up: boolean}[], owners: number[]}} Ring */

const PALETTE = ["blue", "teal", "violet", "amber", "pink", "green", "slate"];

/** @type {(tag: string, className: string, ...content: Content[]) => HTMLElement} */
function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), className ? { className } : {});
  made.append(...content);
  return made;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...content: Content[]) => SVGElement} */
function shape(tag, attributes, ...content) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.append(...content);
  return made;
}

/** @type {(className: string, style: Partial<CSSStyleDeclaration>) => HTMLElement} */
function patch(className, style) {
  const made = element("span", className);
  Object.assign(made.style, style);
  return made;
}

/** @type {(colour: string) => HTMLElement} */
const swatch = (colour) => patch("swatch", { background: `var(--${colour})` });

/** @type {(title: string, remark: string, ...content: Content[]) => HTMLElement} */
function card(title, remark, ...content) {
  return element("div", "card", element("h2", "", title, element("small", "", remark)), ...content);
}

/** @type {(headings: string[], rows: Content[][]) => HTMLElement} */
function table(headings, rows) {
  /** @type {(tag: string, cells: Content[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", "", row("th", headings), ...rows.map((cells) => row("td", cells)));
}

/**
 * The top of an axis whose middle is a round number too.
 * @type {(highest: number) => number}
 */
function ceiling(highest) {
  const power = 10 ** Math.floor(Math.log10(highest));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= highest) ?? 10);
}

/** @type {(chart: Chart, history: Point[]) => HTMLElement} */
function drawChart({ title, unit, format, stacked, lines }, history) {
  const [left, right, top, bottom] = [50, 414, 8, 118];
  const end = history[history.length - 1][0];
  const minutes = [1, 2, 4, 10].find((length) => end - history[0][0] <= length * 60e3) ?? 10;
  const points = history.filter(([time]) => end - time <= minutes * 60e3);

  let floor = points.map(() => 0);
  const bands = lines.map(([, figure, colour]) => {
    const base = floor;
    const heights = points.map(([, figures], at) => base[at] + (figures[figure] ?? (stacked ? 0 : NaN)));
    floor = stacked ? heights : floor;
    return { base, heights, colour: `var(--${colour})` };
  });
  const highest = Math.max(0, ...bands.flatMap(({ heights }) => heights.filter((height) => height > 0)));
  const scale = ceiling(highest || 2);
  /** @type {(heights: number[]) => string[]} */
  const place = (heights) =>
    heights.map((height, at) => {
      const x = right - ((end - points[at][0]) / (minutes * 60e3)) * (right - left);
      return Number.isNaN(height) ? "" : `${x.toFixed(1)},${(bottom - (height / scale) * (bottom - top)).toFixed(1)}`;
    });

  const svg = shape("svg", { class: "chart", viewBox: "0 0 420 138", role: "img", "aria-label": title });
  for (const part of [0, 0.5, 1]) {
    const y = bottom - part * (bottom - top);
    svg.append(
      shape("line", { x1: left, x2: right, y1: y, y2: y }),
      shape("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, format(part * scale)),
    );
  }
  svg.append(
    shape("text", { x: left, y: 133 }, `${minutes} min ago`),
    shape("text", { x: right, y: 133, "text-anchor": "end" }, "now"),
  );
  // The first line matters most, so it is drawn over the others.
  for (const { base, heights, colour } of bands.reverse()) {
    const spots = place(heights);
    if (stacked) {
      svg.append(shape("polygon", { points: [...spots, ...place(base).reverse()].join(" "), fill: colour, opacity: 0.85 }));
    } else {
      // A second with no figure is a gap, and a figure between two gaps is a dot.
      const d = spots.map((spot, at) => spot && (spots[at - 1] ? `L${spot}` : `M${spot}h0`)).join("");
      const pen = { "stroke-width": 1.8, "stroke-linecap": "round", "stroke-linejoin": "round" };
      svg.append(shape("path", { d, fill: "none", stroke: colour, ...pen }));
    }
  }

  const now = points[points.length - 1][1];
  const legend = lines.map(([label, figure, colour]) => {
    const value = now[figure];
    return element("span", "", swatch(colour), `${label} `, element("b", "", value === undefined ? "–" : format(value)));
  });
  return card(title, unit ?? "", svg, element("div", "legend", ...legend));
}

/** @type {(ring: Ring, percent: Format) => HTMLElement} */
function drawRing({ name, shares, owners }, percent) {
  /** @type {(at: number) => string} */
  const colour = (at) => (shares[at].up ? PALETTE[at % PALETTE.length] : "red");
  /** @type {(owner: number, from: number, length: number, r: number, width: number) => SVGElement} */
  const arc = (owner, from, length, r, width) =>
    shape("circle", {
      r,
      pathLength: 1,
      fill: "none",
      stroke: `var(--${colour(owner)})`,
      "stroke-width": width,
      "stroke-dasharray": `${length} 2`,
      transform: `rotate(${from * 360 - 90})`,
    });

  const svg = shape("svg", { class: "ring", viewBox: "-100 -100 200 200", role: "img", "aria-label": name });
  svg.append(...owners.map((owner, at) => arc(owner, at / owners.length, 1 / owners.length, 92, 10)));
  let reached = 0;
  shares.forEach(({ share }, at) => {
    svg.append(arc(at, reached, Math.max(share - (shares.length > 1 ? 0.005 : 0), 0.001), 68, 24));
    reached += share;
  });
  svg.append(shape("text", { y: 5 }, `${shares.filter(({ up }) => up).length} of ${shares.length} up`));

  const rows = shares.map(({ node, share, up }, at) => [
    element("span", "", swatch(colour(at)), node),
    percent(share),
    element("span", up ? "" : "bad", up ? "up" : "down"),
  ]);
  const remark = owners.length > 0 ? "outside, who owns each hash; inside, the shares" : "each node's share of the keys";
  return card(name, remark, element("div", "pool", svg, table(["node", "share", "state"], rows)));
}
