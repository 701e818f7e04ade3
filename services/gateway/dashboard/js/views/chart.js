// A line chart of the last minutes, with upgrades and moves marked. The pointer or the arrow keys pick a moment.

import { h, svg } from "../dom.js";
import { clock } from "../format.js";
import { panel } from "./frame.js";

/** @import { Point } from "../watch.js" */
/** @import { Happening } from "./activity.js" */
/** @typedef {{ name: string, tone: string, read: (point: Point) => number | undefined }} Series */
/** @typedef {(highest: number) => { levels: number[], share: (value: number) => number }} Scale */

const [HEIGHT, TOP, BOTTOM, LEFT] = [176, 24, 22, 54];
const SHORTEST = 30_000;
/** Points that are further apart are not joined, since nobody knows what lay between. */
const GAP = 15_000;

/**
 * @param {{ title: string, series: Series[], show: (value?: number) => string, scale: Scale }} kind The first series
 *   is filled.
 * @param {{ points: Point[], happenings: Happening[], cursor: number | undefined, width: number }} data
 */
export function chart({ title, series, show, scale }, { points, happenings, cursor, width }) {
  const end = points.at(-1)?.time ?? 0;
  const start = Math.min(end - SHORTEST, points[0]?.time ?? end);
  const { levels, share } = scale(Math.max(1, ...series.flatMap(({ read }) => points.map((point) => read(point) ?? 0))));
  /** @param {number} time */
  const x = (time) => Math.round(LEFT + ((time - start) / (end - start)) * (width - LEFT - 6));
  /** @param {number} value */
  const y = (value) => Math.round(10 * (HEIGHT - BOTTOM - share(value) * (HEIGHT - BOTTOM - TOP))) / 10;
  const picked = points.find((point) => point.time === cursor);
  const current = picked ?? points.at(-1);

  const grid = levels.flatMap((value) => [
    svg("line.grid", { x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
    svg("text.level", { x: LEFT - 8, y: y(value) + 4 }, show(value)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, index) => {
    const time = start + ((end - start) * index) / 2;
    return svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, clock(time));
  });
  const lines = series.map(({ tone, read }, index) => {
    const own = runs(points, read).map((run) => ({ run, d: run.map(([time, value]) => `${x(time)},${y(value)}`).join("L") }));
    const area = own.map(({ run, d }) => `M${d}V${y(0)}H${x(run[0]?.[0] ?? 0)}Z`).join("");
    const value = current && read(current);
    return svg("g", { class: tone },
      index === 0 && svg("path.area", { d: area }),
      svg("path.line", { d: own.map(({ d }) => `M${d}h0`).join("") }),
      current && value !== undefined && svg("circle", { cx: x(current.time), cy: y(value), r: 3 }),
    );
  });
  let taken = Infinity;
  const marks = happenings.filter((it) => it.mark && it.time >= start).map(({ time, tone, mark = "", title }) => {
    const [at, reach] = [x(Math.min(time, end)), 6.5 * mark.length + 10];
    // The newest comes first, and keeps its label.
    const hasRoom = at <= taken;
    if (hasRoom) taken = at - reach;
    return svg("g.mark", { class: tone },
      svg("title", {}, title),
      svg("line", { x1: at, x2: at, y1: hasRoom ? 4 : TOP, y2: y(0) }),
      hasRoom && svg("text", { x: at - 5, y: 13 }, mark),
    );
  });

  const readings = series.map(({ name, tone, read }) => ({ name, tone, text: show(current && read(current)) }));
  const legend = readings.map(({ name, tone, text }) => h("span.legend", { class: tone }, `${name} `, h("b", {}, text)));
  const attributes = {
    width, height: HEIGHT, tabindex: 0, role: "img",
    "aria-label": `${title} at ${clock(current?.time ?? end)}: ${readings.map((it) => `${it.name} ${it.text}`).join(", ")}`,
    "data-start": start - (LEFT * (end - start)) / (width - LEFT - 6),
    "data-millis-per-pixel": (end - start) / (width - LEFT - 6),
  };
  return panel(title, [picked && h("span.quiet", {}, clock(picked.time)), ...legend],
    svg("svg.chart", attributes,
      grid, times, lines.reverse(), marks,
      picked && svg("line.cursor", { x1: x(picked.time), x2: x(picked.time), y1: TOP, y2: y(0) }),
    ),
  );
}

/** The time of the point that is nearest to the pointer. @param {SVGSVGElement} chart @param {number} clientX @param {Point[]} points */
export function timeAt(chart, clientX, points) {
  const time = Number(chart.dataset.start) + (clientX - chart.getBoundingClientRect().left) * Number(chart.dataset.millisPerPixel);
  return points.map((it) => it.time).sort((a, b) => Math.abs(a - time) - Math.abs(b - time))[0];
}

/** @type {Scale} */
export function linear(highest) {
  const power = 10 ** Math.floor(Math.log10(highest));
  const top = power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= highest) ?? 10);
  return { levels: [0, top / 2, top], share: (value) => value / top };
}

/** From 1 up, so that one spike does not flatten all the rest. @type {Scale} */
export function logarithmic(highest) {
  const decades = Math.max(2, Math.ceil(Math.log10(highest)));
  const levels = Array.from({ length: decades + 1 }, (_, power) => 10 ** power);
  return { levels, share: (value) => Math.log10(Math.max(1, value)) / decades };
}

/** The stretches without a gap, as times and values. @param {Point[]} points @param {Series["read"]} read */
function runs(points, read) {
  /** @type {[number, number][][]} */
  const found = [];
  let last = -Infinity;
  for (const point of points) {
    const value = read(point);
    if (value === undefined) continue;
    if (point.time - last > GAP) found.push([]);
    found.at(-1)?.push([point.time, value]);
    last = point.time;
  }
  return found;
}
