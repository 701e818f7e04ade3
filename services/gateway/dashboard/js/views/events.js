// The latest results and dead letters. All of their text is users'.

import { Failure } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { note, panel, sentence } from "./frame.js";

/** @import { Child } from "../dom.js" */
/** @import { Stored } from "../types.js" */
/** @import { Latest, Shown } from "../watch.js" */

/** @param {Shown} shown @param {number} now */
export function results({ sinks, sink, results, isPaused, graph }, now) {
  const tabs = sinks.map((name) =>
    h("button.tab", { "data-action": "sink", "data-key": name, "aria-pressed": String(name === sink) }, name),
  );
  const pause = h("button.tab", { "data-action": "pause", "data-key": "_pause" }, isPaused ? "Resume" : "Pause");
  const heading = (/** @type {Stored} */ { key, path }) => [key != null && h("b", {}, key), h("span.quiet", {}, users(path))];
  return panel("Results", [...tabs, pause],
    graph && !sink ? note(`This pipeline has no sink on the ${graph.layer} layer. A node's dashboard shows its own results.`)
      : list(results, "Results", "No results yet.", now, heading),
  );
}

/** @param {Shown} shown @param {number} now */
export function deadLetters({ letters }, now) {
  const heading = (/** @type {Stored} */ { operator, sender, reason }) =>
    [h("b", {}, operator), sender !== null && h("span.quiet", {}, `from ${sender}`), h("span.reason", {}, reason)];
  return panel("Dead letters", [], list(letters, "Dead letters", "Nothing has been set aside.", now, heading));
}

/** A path, less the ends of links. @param {string | null} path */
const users = (path) => path?.split(",").filter((hop) => !hop.startsWith("_")).join(" › ");

/** @param {Latest} answer @param {string} label @param {string} ifEmpty @param {number} now @param {(stored: Stored) => Child[]} heading */
function list(answer, label, ifEmpty, now, heading) {
  if (!answer) return note("Loading…");
  if (answer instanceof Failure) return note(sentence(answer.message));
  const items = answer.latest.map((stored) =>
    h("li", { "data-key": stored.number },
      h("time", {}, moment(stored.time, now)),
      h("div", {}, h("p", {}, heading(stored)), h("code", {}, coloured(stored.payload), stored.is_cut && "…")),
    ),
  );
  return items.length ? h("ol.events", { tabindex: 0, "aria-label": label }, items) : note(ifEmpty);
}

/** It is not parsed, since it need not be JSON, and long numbers would lose digits. @param {string} payload */
const coloured = (payload) =>
  payload.split(/("(?:[^"\\]|\\.)*":?)/).map((part, index) =>
    index % 2 ? h("span", { class: part.endsWith(":") ? "field" : "string" }, part) : part,
  );
