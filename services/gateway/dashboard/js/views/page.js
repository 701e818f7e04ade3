// Puts the views together.

import { classNames, h } from "../dom.js";
import { amount, duration } from "../format.js";
import { wire } from "../wiring.js";
import { activity, happenings } from "./activity.js";
import { chart, linear, logarithmic } from "./chart.js";
import { deadLetters, results } from "./events.js";
import { noPipeline, note, outage, panel } from "./frame.js";
import { graph } from "./graph.js";
import { nodes } from "./nodes.js";
import { operator } from "./operator.js";
import { problems, problemsOf, summary, upgrade } from "./summary.js";

/** @import { Watch } from "../watch.js" */
/** @typedef {{ wanted: string, search: string, selected?: string, cursor?: number }} Choices What the user has picked. */

/** As in page.css: a panel's padding and border, the gap between two, and the least room for them side by side. */
const [INSET, GAP, TWO_COLUMNS] = [34, 14, 860];

/** @type {Parameters<typeof chart>[0][]} */
const CHARTS = [
  {
    title: "Events a second",
    show: amount,
    scale: linear,
    series: [
      { name: "in", tone: "first", read: (it) => it.rates?.received },
      { name: "out", tone: "second", read: (it) => it.rates?.emitted },
      { name: "set aside", tone: "bad", read: (it) => it.rates?.set_aside },
    ],
  },
  {
    title: "Response time",
    show: duration,
    scale: logarithmic,
    series: [
      { name: "mean", tone: "first", read: (it) => it.response?.mean },
      { name: "longest", tone: "second", read: (it) => it.response?.max },
    ],
  },
];

/** @param {Watch} watch @param {Choices} choices @param {number} room The page's width, less its margins. */
export function page(watch, { wanted, search, selected, cursor }, room) {
  const { overview, pipeline, shown, failure } = watch;
  if (!overview) return [outage(watch) ?? note("Connecting…")];
  const all = happenings(watch);
  const fleet = h("div.pair.wide", { "data-key": "fleet" }, nodes(overview.nodes, watch.details, search), activity(all, overview.time));
  /** @param {Element[]} parts */
  const around = (...parts) => [outage(watch), h("div.stack", { class: classNames(failure && "stale") }, problems(problemsOf(overview)), parts)];
  if (!pipeline || !shown) return around(noPipeline(wanted), fleet);

  const wiring = shown.graph && wire(shown.graph, pipeline, overview.nodes);
  const picked = wiring?.boxes.find((box) => box.wired.name === selected);
  const width = Math.floor(room < TWO_COLUMNS ? room : (room - GAP) / 2) - INSET;
  const data = { points: watch.history.get(pipeline.name) ?? [], happenings: all, cursor, width };
  return around(
    summary(pipeline),
    panel("Pipeline", [upgrade(pipeline, shown.graph?.draining ?? null)],
      wiring ? graph(wiring, overview.nodes.map((it) => it.layer), room - INSET, selected) : note("Loading…"),
      picked && operator(picked),
    ),
    h("div.pair", { "data-key": "charts" }, CHARTS.map((kind) => chart(kind, data))),
    fleet,
    h("div.pair", { "data-key": "events" }, results(shown, overview.time), deadLetters(shown, overview.time)),
  );
}
