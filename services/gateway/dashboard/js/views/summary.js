// What someone on call looks at first: what is wrong, and the pipeline's few main figures.

import { h } from "../dom.js";
import { amount, counted, duration, moment } from "../format.js";

/** @import { Overview, Pipeline } from "../types.js" */

const SHOWN_PROBLEMS = 8;

/** Those of every pipeline and every node. @param {Overview} overview */
export const problemsOf = ({ time, pipelines, nodes }) =>
  [...pipelines, ...nodes].flatMap(({ name, problems, problem_records }) =>
    problem_records.map(({ since, remedy }, index) => ({ name, text: problems[index], since: since > 0 && moment(since, time), remedy })));

/** @param {ReturnType<typeof problemsOf>} all */
export function problems(all) {
  const more = all.length - SHOWN_PROBLEMS;
  return all.length > 0 && h("section.notice.bad.problems", { "data-key": "problems" },
    h("h2", {}, counted(all.length, "problem")),
    h("ul", {},
      all.slice(0, SHOWN_PROBLEMS).map(({ name, text, since, remedy }) => h("li", {},
        h("b", {}, `${name}:`), ` ${text}`,
        h("p.quiet", {}, since && `Since ${since}. `, remedy.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part))),
      )),
      more > 0 && h("li", {}, `and ${more} more, which `, h("code", {}, "garoa top"), " lists"),
    ),
  );
}

/** @param {Pipeline} pipeline */
export function summary({ name, release, phase, rates, response, backlog, operators, problems }) {
  const setAside = operators.reduce((sum, it) => sum + it.counts.set_aside, 0);
  const [time = "", unit = ""] = duration(response?.mean).split(" ");
  /** @param {string} label @param {string} value @param {string} unit */
  const figure = (label, value, unit) => h("div", {}, h("dt", {}, label), h("dd", {}, value, h("small", {}, unit)));
  return h("section.summary", { "data-key": "summary" },
    h("div.title", {},
      h("h1", {}, name),
      h("p", {},
        h("span.pill", { class: problems.length ? "bad" : phase === "running" ? "good" : "upgrade" }, phase),
        h("span.release", {}, `release ${release}`),
      ),
    ),
    h("dl.figures", {},
      figure("Events in", amount(rates?.received), "/s"),
      figure("Results out", amount(rates?.emitted), "/s"),
      figure("Response", time, unit),
      figure("Backlog", amount(backlog), ""),
      figure("Set aside", amount(setAside), ""),
    ),
  );
}

/** What an upgrade is waiting for. @param {Pipeline} pipeline @param {number | null} draining */
export function upgrade({ holders }, draining) {
  const holds = Object.entries(holders).map(([node, { release, reason }]) => `${node} holds release ${release}${reason && ` (${reason})`}`);
  const parts = [draining !== null && `Release ${draining} is draining`, holds.length > 3 ? `${holds.length} nodes hold a release` : holds.join(", ")];
  return parts.some(Boolean) && h("span.draining", {}, h("span.marker"), parts.filter(Boolean).join(" · "));
}
