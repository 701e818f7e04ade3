// Numbers and times, short enough to take in at a glance.

const UNKNOWN = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clockFormat = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const dayFormat = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

/** @param {number} value */
export const exact = (value) => Math.round(value).toLocaleString("en");

/** @param {number | null | undefined} value */
export function amount(value) {
  if (value == null) return UNKNOWN;
  return value >= 10_000 ? compact.format(value) : value >= 10 ? exact(value) : String(Number(value.toFixed(1)));
}

/** @param {number | null | undefined} value */
export const rate = (value) => (value == null ? UNKNOWN : `${amount(value)}/s`);

/** @param {number | null | undefined} millis */
export const duration = (millis) =>
  millis == null ? UNKNOWN : millis < 1000 ? `${amount(millis)} ms` : `${amount(millis / 1000)} s`;

/** @param {number} count */
export const bytes = (count) => (count < 1e9 ? `${amount(count / 1e6)} MB` : `${amount(count / 1e9)} GB`);

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** @param {number} time Another node's, so it may be beyond any date. */
export const clock = (time) => (Number.isNaN(new Date(time).getTime()) ? UNKNOWN : clockFormat.format(time));

/** The time of day or, if that was not within the last day, the date. @param {number} time @param {number} now */
export const moment = (time, now) => (time > 0 && now - time > 86_400_000 ? dayFormat.format(time) : clock(time));

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string[]} nodes */
export const names = (nodes) => (nodes.length > 2 ? counted(nodes.length, "node") : nodes.join(", "));
