// Releases and the nodes' journals, as one timeline.

import { h } from "../dom.js";
import { moment } from "../format.js";
import { note, panel } from "./frame.js";

/** @import { Release } from "../types.js" */
/** @import { Watch } from "../watch.js" */
/** @typedef {{ time: number, tone: string, title: string, detail: string, mark?: string }} Happening `mark` is for charts. */

const SHOWN = 40;
const TROUBLE = ["refused", "throttled", "stopped", "alert"];

/** Those of the pipeline that is shown and of the nodes themselves, newest first. @param {Watch} watch @returns {Happening[]} */
export function happenings({ shown, details }) {
  const journals = [...details].flatMap(([node, { detail }]) => {
    // A move is in its host's journal too, as "hosting".
    const own = (detail?.journal ?? []).filter((it) => it.what !== "hosting" && (!it.pipeline || it.pipeline === shown?.name));
    return own.map(({ time, what, operator, from, to, reason }) => {
      if (what === "moved") {
        const title = `${operator} moved${from && ` from ${from}`} to ${to}`;
        return { time, tone: "move", title, detail: reason, mark: `${operator} → ${to}` };
      }
      const title = what === "refused" ? `${to} refused ${operator} of ${node}` : `${node}: ${what} ${operator} ${to && `to ${to}`}`;
      return { time, tone: TROUBLE.includes(what) ? "bad" : "plain", title, detail: reason };
    });
  });
  return [...(shown?.releases ?? []).map(release), ...journals].sort((a, b) => b.time - a.time);
}

/** @param {Release} release @returns {Happening} */
function release({ release, time, author, rollback_to, canary, changes }) {
  const verb = release === 1 ? "deployed" : rollback_to ? `rolled back to ${rollback_to}` : canary.length ? "tried as a canary" : "rolled out";
  const changed = changes.filter((it) => release > 1 && !it.operator.startsWith("_")).map(({ operator, old_version, new_version }) =>
    `${operator} ${!old_version ? "added" : !new_version ? "removed" : `v${old_version} → v${new_version}`}`,
  );
  const title = `Release ${release} ${verb}${author && ` by ${author}`}`;
  return { time, tone: "upgrade", title, detail: changed.join(", "), mark: `release ${release}` };
}

/** @param {Happening[]} all @param {number} now */
export function activity(all, now) {
  const items = all.slice(0, SHOWN).map(({ time, tone, title, detail }) =>
    h("li", { class: tone, "data-key": `${time} ${title}` },
      h("time", {}, moment(time, now)),
      h("div", {}, h("b", {}, title), detail && h("p", {}, detail)),
    ),
  );
  const list = h("ol.timeline", { tabindex: 0, "aria-label": "Activity" }, items);
  return panel("Activity", [], items.length ? list : note("Upgrades, moves and alerts will appear here."));
}
