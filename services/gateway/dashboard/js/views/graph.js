// The pipeline as a graph. Each layer is a lane, and a rule rises into its host's lane when it is offloaded. On a phone
// it flows downwards, with no lanes.

import { classNames, h, svg } from "../dom.js";
import { amount, duration, names, rate } from "../format.js";
import { layOut } from "../layout.js";
import { LAYERS } from "../wiring.js";

/** @import { Box, Edge } from "../wiring.js" */
/** @import { Spot } from "../layout.js" */
/** @import { Layer } from "../types.js" */

const PHONE = 600;
const HEIGHT = 80;
const GUEST_HEIGHT = 28;
/** The backlog that an operator or a link has in good health. */
const IN_FLIGHT = 20;
/** Where the lanes have their names. */
const GUTTER = 44;

/**
 * @param {{ boxes: Box[], edges: Edge[] }} wiring
 * @param {Layer[]} layers Those that have nodes.
 * @param {number} room In pixels.
 * @param {string | undefined} selected
 */
export function graph({ boxes, edges }, layers, room, selected) {
  const isUpright = room < PHONE;
  const used = boxes.flatMap((it) => [it.layer, it.wired.layer, it.partlyOn ?? it.layer]);
  // Work can only move up, so an empty lane is shown only above one that is in use.
  const lanes = LAYERS.filter((it, index) => used.includes(it) || (layers.includes(it) && used.some((low) => LAYERS.indexOf(low) > index)));
  // Two side by side fit even a small phone.
  const column = Math.min(180, Math.floor(room / 2) - 12);
  const placed = boxes.map(({ wired: { name }, layer }) => (isUpright ? { name, lane: "", size: column } : { name, lane: layer, size: HEIGHT + 12 }));
  const guests = boxes.flatMap(({ wired: { name }, partlyOn, live }) =>
    partlyOn && live && !isUpright ? [{ name: `${name} on ${names(live.offloaded_to)}`, lane: partlyOn, size: GUEST_HEIGHT + 8, beside: name }] : [],
  );
  const layout = layOut([...placed, ...guests], edges, isUpright ? [""] : lanes);

  const pitch = isUpright ? HEIGHT + 36 : Math.max(164, (room - GUTTER) / layout.ranks);
  const boxWidth = isUpright ? column - 8 : Math.min(184, pitch - 30);
  const [length, boxLength] = [pitch * layout.ranks, isUpright ? HEIGHT : boxWidth];
  const [width, height] = isUpright ? [layout.breadth, length] : [Math.floor(GUTTER + length), layout.breadth];
  /** @param {Spot} spot @param {number} [onward] @returns {[number, number]} */
  const point = ({ rank, across }, onward = 0) => {
    const along = Math.round((rank + 0.5) * pitch + onward);
    return isUpright ? [across, along] : [GUTTER + along, across];
  };

  const drawn = layout.routes.map(({ edge, way }) => {
    const bends = way.slice(1).map((to, index) => {
      const from = way[index] ?? to;
      const points = [point(from, boxLength / 2), point(from, pitch / 2), point(to, -pitch / 2), point(to, -boxLength / 2)];
      return { points, middle: point({ rank: from.rank + 0.5, across: (from.across + to.across) / 2 }) };
    });
    const path = bends.map(({ points: [start, ...rest] }, index) => `${index ? "L" : "M"}${start}C${rest.join(" ")}`);
    return { edge, path: path.join(""), middle: bends.at(-1)?.middle ?? [0, 0] };
  });
  /** @param {string} name */
  const centre = (name) => point(layout.spots.get(name) ?? { rank: 0, across: 0 });
  /** @param {string} name @param {number} tall */
  const style = (name, tall) => {
    const [x, y] = centre(name);
    return `translate: ${Math.round(x - boxWidth / 2)}px ${y - tall / 2}px; width: ${boxWidth}px; height: ${tall}px`;
  };
  const bands = layout.lanes.filter((it) => it.name).map(({ name, start, size }) =>
    h("div.lane", { "data-key": name, class: name, style: `top: ${start}px; height: ${size}px` }, h("span", {}, name)),
  );
  return h("div.scroller", {},
    h("div.graph", { style: `width: ${width}px; height: ${height}px` },
      bands,
      svg("svg", { width, height, "aria-hidden": "true" },
        drawn.map(({ edge, path }) => line(edge, path)),
        guests.map(({ name, beside }) => svg("path.tether", { d: `M${centre(beside)}L${centre(name)}` })),
      ),
      drawn.map(({ edge, middle }) => badge(edge, middle)),
      guests.map(({ name }) => h("span.guest", { "data-key": name, title: name, style: style(name, GUEST_HEIGHT) }, name)),
      boxes.map((box) => card(box, style(box.wired.name, HEIGHT), box.wired.name === selected)),
    ),
  );
}

/** @param {Edge} edge @param {string} d */
function line({ from, to, rate }, d) {
  const pace = rate >= 1000 ? "fast" : rate >= 30 ? "steady" : "slow";
  return svg("g", { "data-key": `${from} ${to}` }, svg("path.edge", { d }), rate > 0 && svg("path.flow", { d, class: pace }));
}

/** @param {Edge} edge @param {number[]} middle */
function badge({ from, to, buffered, hasMarker }, [x, y]) {
  const place = { "data-key": `${from} ${to}`, style: `left: ${x}px; top: ${y}px` };
  if (hasMarker) return h("span.on-edge.marker", { ...place, title: `The marker has passed ${from}, and not yet ${to}` });
  return buffered > IN_FLIGHT && h("span.on-edge.buffered", { ...place, title: "Messages that wait to cross the link" }, amount(buffered));
}

/** @param {Box} box @param {string} style @param {boolean} isSelected */
function card({ wired, live, layer, isInSight, awaitsMarker }, style, isSelected) {
  const versions = [...new Set([...(live?.versions ?? []), wired.version])].sort((a, b) => a - b).slice(-2);
  const chips = versions.map((it) =>
    h("span.version", { "data-key": it, class: classNames((it < wired.version || wired.is_removed) && "old") }, `v${it}`),
  );
  const [mood, place] = !live ? ["idle", isInSight ? `no ${wired.layer}` : "out of sight"]
    : live.is_silent ? ["bad", "does not answer"]
    : live.offloaded_to.length ? ["moved", `${live.hosts.length > live.offloaded_to.length ? "partly " : ""}on ${names(live.offloaded_to)}`]
    : ["", names(live.hosts)];
  const backlog = live?.backlog ?? 0;
  const attributes = {
    "data-key": wired.name,
    "data-action": "select",
    "aria-pressed": String(isSelected),
    title: `${wired.kind} ${wired.name}${awaitsMarker ? ", waiting for the marker" : ""}`,
    class: classNames(layer, mood, awaitsMarker && "awaits"),
    style,
  };
  return h("button.box", attributes,
    h("span.row", {}, h("span.glyph", { class: wired.kind }), h("b", {}, wired.name)),
    h("span.row", {},
      h("span.rate", {}, rate(live?.rates?.received)),
      backlog > IN_FLIGHT ? h("span.lag", {}, `${amount(backlog)} behind`) : live?.response && h("span.quiet", {}, duration(live.response.mean)),
    ),
    h("span.row", {}, h("span.place", {}, place), chips),
  );
}
