// A pipeline as its file has it: the two ends of each link become one edge, and the dead letters are left out.

/** @import { Graph, Layer, Node, Operator, Pipeline, Wired } from "./types.js" */

/**
 * @typedef {object} Box
 * @property {Wired} wired
 * @property {Operator | undefined} live Absent while no node that is present has it.
 * @property {Layer} layer Where it runs, which is above its home once all of its work has moved.
 * @property {Layer | undefined} partlyOn Where some of its work has moved, while the rest is at home.
 * @property {boolean} isInSight Only the cloud sees other layers.
 * @property {boolean} awaitsMarker
 *
 * @typedef {object} Edge
 * @property {string} from
 * @property {string} to
 * @property {number} rate
 * @property {number} buffered Messages that wait to cross its link.
 * @property {boolean} hasMarker Whether the draining release has left `from`, and not yet `to`.
 */

/** From the top down. @type {Layer[]} */
export const LAYERS = ["cloud", "fog", "device"];

/** @param {Graph} graph @param {Pipeline} pipeline @param {Node[]} nodes @returns {{ boxes: Box[], edges: Edge[] }} */
export function wire(graph, pipeline, nodes) {
  const live = new Map(pipeline.operators.map((it) => [it.name, it]));
  const layers = new Map(nodes.map((it) => [it.name, it.layer]));
  const holding = new Set(Object.entries(pipeline.holders).map(([node, hold]) => hold.release < pipeline.release && layers.get(node)));

  /** @param {Wired} wired @returns {Box} */
  const box = (wired) => {
    const own = live.get(wired.name);
    const hasLeft = own?.hosts.every((host) => own.offloaded_to.includes(host));
    const above = LAYERS.find((layer) => own?.offloaded_to.some((host) => (layers.get(host) ?? host) === layer));
    const awaitsMarker = wired.has_drained === null ? holding.has(wired.layer) : !wired.has_drained;
    const [layer, partlyOn] = hasLeft ? [above ?? wired.layer] : [wired.layer, above === wired.layer ? undefined : above];
    return { wired, live: own, layer, partlyOn, isInSight: graph.layer === "cloud" || graph.layer === wired.layer, awaitsMarker };
  };
  const all = new Map(graph.operators.map((it) => [it.name, box(it)]));

  /** @param {string} name @returns {{ producer: Box, buffered: number }[]} */
  const behind = (name) => {
    const found = all.get(name);
    if (!found || isUsers(found)) return found ? [{ producer: found, buffered: 0 }] : [];
    return found.wired.from.flatMap(behind).map((it) => ({ ...it, buffered: it.buffered + (found.live?.backlog ?? 0) }));
  };
  const boxes = [...all.values()].filter(isUsers);
  const edges = boxes.flatMap((reader) =>
    reader.wired.from.flatMap(behind).map(({ producer, buffered }) => ({
      from: producer.wired.name,
      to: reader.wired.name,
      rate: producer.live?.rates?.emitted ?? 0,
      buffered,
      hasMarker: reader.awaitsMarker && !producer.awaitsMarker,
    })),
  );
  return { boxes, edges };
}

/** @param {Box} box */
const isUsers = (box) => !box.wired.name.startsWith("_");
