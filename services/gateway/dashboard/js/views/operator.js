// All that is known of the operator that was picked in the graph.

import { h } from "../dom.js";
import { bytes, duration, exact, rate } from "../format.js";

/** @import { Box } from "../wiring.js" */

/** @param {Box} box */
export function operator({ wired, live }) {
  const facts = {
    ...(live && {
      Received: exact(live.counts.received),
      "= Processed": exact(live.counts.processed),
      "+ Set aside": exact(live.counts.set_aside),
      "+ Waiting": exact(live.counts.waiting),
      Emitted: `${exact(live.counts.emitted)} (${rate(live.rates?.emitted)})`,
      Backlog: exact(live.backlog),
      "Longest response": live.response && duration(live.response.max),
      Memory: live.memory_bytes > 0 && bytes(live.memory_bytes),
      Restarts: exact(live.restarts),
    }),
    Home: wired.layer,
    Partitions: exact(wired.partitions),
    Key: wired.key,
  };
  return h("div.operator", { "data-key": "operator" },
    h("h3", {}, `${wired.name}@${wired.version}`, h("code", {}, wired.schema)),
    h("dl.facts", {}, Object.entries(facts).map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
  );
}
