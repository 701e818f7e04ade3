// Places a graph on a grid: ranks along the flow, and lanes across it. It knows nothing of pixels along the flow, or of
// which way that runs.

/**
 * @typedef {{ rank: number, across: number }} Spot `across` is its centre.
 * @typedef {Spot & { lane: string, size: number, after: Spot[] }} Slot
 */

/** The room that an edge takes where it passes a rank, so that it runs behind no box. */
const PASSAGE = 26;
const MARGIN = 12;
const EMPTY_LANE = 52;

/**
 * @template {{ from: string, to: string }} E
 * @param {{ name: string, lane: string, size: number, beside?: string }[]} boxes `size` is the room that one takes
 *   across the flow. It has the rank of the box that it is `beside`, or else the next after those that feed it.
 * @param {E[]} edges Where there is a cycle, as between two releases, it is cut.
 * @param {string[]} laneNames
 */
export function layOut(boxes, edges, laneNames) {
  /** @type {Map<string, Slot>} */
  const spots = new Map();
  /** @param {string} name @returns {number} */
  const rank = (name) => {
    const known = spots.get(name);
    if (known) return known.rank;
    const { lane = "", size = 0, beside = "" } = boxes.find((it) => it.name === name) ?? {};
    const slot = { rank: 0, across: 0, lane, size, after: [] };
    spots.set(name, slot);
    slot.rank = beside ? rank(beside) : Math.max(0, ...edges.filter((it) => it.to === name).map((it) => rank(it.from) + 1));
    return slot.rank;
  };
  const ranks = 1 + Math.max(0, ...boxes.map((it) => rank(it.name)));

  const slots = [...spots.values()];
  const routes = edges.flatMap((edge) => {
    const [from, to] = [spots.get(edge.from), spots.get(edge.to)];
    if (!from || !to) return [];
    /** @type {Slot[]} */
    const way = [from];
    for (let passed = from.rank + 1; passed < to.rank; passed++) {
      way.push({ rank: passed, across: 0, lane: from.lane, size: PASSAGE, after: way.slice(-1) });
    }
    slots.push(...way.slice(1));
    to.after.push(...way.slice(-1));
    return [{ edge, way: [...way, to] }];
  });

  /** @param {string} lane @param {number} rank */
  const cell = (lane, rank) => slots.filter((it) => it.lane === lane && it.rank === rank);
  let end = 0;
  const lanes = laneNames.map((name) => {
    const widest = Math.max(...Array.from({ length: ranks }, (_, rank) => total(cell(name, rank))));
    const lane = { name, start: end, size: widest ? widest + 2 * MARGIN : EMPTY_LANE };
    end += lane.size;
    return lane;
  });
  for (let rank = 0; rank < ranks; rank++) {
    for (const lane of lanes) {
      // Each goes opposite what feeds it, which undoes most crossings.
      const own = cell(lane.name, rank).sort((a, b) => pull(a) - pull(b));
      let next = lane.start + (lane.size - total(own)) / 2;
      for (const slot of own) [slot.across, next] = [next + slot.size / 2, next + slot.size];
    }
  }
  return { spots, routes, lanes, ranks, breadth: end };
}

/** @param {Slot[]} slots */
const total = (slots) => slots.reduce((sum, slot) => sum + slot.size, 0);

/** What nothing feeds goes last. @param {Slot} slot */
const pull = ({ after }) => (after.length ? after.reduce((sum, spot) => sum + spot.across / after.length, 0) : Number.MAX_VALUE);
