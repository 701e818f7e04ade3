// The nodes by layer, each with its context, its work and its policies.

import { classNames, h } from "../dom.js";
import { amount, bytes, counted, duration, percent } from "../format.js";
import { LAYERS } from "../wiring.js";
import { panel } from "./frame.js";

/** @import { Context, Node } from "../types.js" */
/** @import { Watch } from "../watch.js" */

const SHOWN_OF_A_LAYER = 12;

/** @param {Node[]} all @param {Watch["details"]} details @param {string} search */
export function nodes(all, details, search) {
  /** @param {Node} node */
  const urgency = (node) => Number(!node.is_present || node.problems.length > 0 || node.mode !== "normal");
  const layers = LAYERS.map((layer) => {
    const own = all.filter((node) => node.layer === layer && node.name.includes(search)).sort((a, b) => urgency(b) - urgency(a));
    const more = own.length - SHOWN_OF_A_LAYER;
    return own.length > 0 && h("div.layer", { class: layer, "data-key": layer },
      h("h3", {}, layer),
      h("div.cards", {},
        own.slice(0, SHOWN_OF_A_LAYER).map((node) => card(node, details.get(node.name)?.detail?.policies)),
        more > 0 && h("p.quiet", {}, `${counted(more, "more node")}; search by name`),
      ),
    );
  });
  const finder = (all.length > SHOWN_OF_A_LAYER || search !== "") && h("input", { type: "search", placeholder: "Name", "aria-label": "Find a node" });
  return panel("Nodes", [finder, h("span.quiet", {}, `${all.filter((it) => it.is_present).length} of ${all.length} present`)], layers);
}

/** @param {Node} node @param {string | null | undefined} policies In words. */
function card({ name, is_present, mode, upstream, context, placements, problems }, policies) {
  const state = !is_present ? h("span.pill.bad", {}, "absent") : mode !== "normal" ? h("span.pill.move", {}, mode)
    : upstream && h("span.quiet", {}, `linked to ${upstream}`);
  const work = placements.map(({ pipeline, operator, home, host }) => {
    const [mood, text] = !host ? ["bad", `${operator}, not running`] : home !== name ? ["move", `${operator} of ${home}`]
      : host !== name ? ["away", `${operator} → ${host}`] : ["", operator];
    return h("li", { class: mood, title: `In the pipeline ${pipeline}` }, text);
  });
  // The first line says how the file combines them.
  const rules = policies?.split(/\n\d+\. /).slice(1) ?? [];
  return h("article.node", { "data-key": name, class: classNames((!is_present || problems.length > 0) && "troubled") },
    h("header", {}, h("b", {}, name), state),
    is_present && [
      context && situation(context),
      work.length > 0 && h("ul.work", {}, work),
      rules.length > 0 && h("details", {},
        h("summary", {}, rules.length === 1 ? "1 policy" : `${rules.length} policies`),
        h("ol", {}, rules.map((rule) => h("li", {}, rule))),
      ),
    ],
  );
}

/** @param {Context} context */
function situation({ cpu, memory_bytes, memory_capacity, battery, speed, location, measures }) {
  /** @param {string} name @param {number} share @param {string} text */
  const gauge = (name, share, text) =>
    h("div.gauge", {}, h("span", {}, name), h("b", {}, text), h("i", { style: `--share: ${percent(Math.min(1, share))}` }));
  const facts = [
    measures?.response && `responds in ${duration(measures.response.mean)}`,
    measures?.latency && `${duration(measures.latency.mean)} to its host`,
    speed !== null && `${amount(speed * 3.6)} km/h`,
    location && `at ${location.latitude.toFixed(3)}, ${location.longitude.toFixed(3)}`,
  ].filter(Boolean);
  return h("div", {},
    h("div.gauges", {},
      gauge("CPU", cpu, percent(cpu)),
      gauge("Memory", memory_bytes / (memory_capacity || Infinity), bytes(memory_bytes)),
      battery !== null && gauge("Battery", battery, percent(battery)),
    ),
    facts.length > 0 && h("p.quiet", {}, facts.join(" · ")),
  );
}
