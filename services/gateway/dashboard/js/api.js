// Reads from the gateway that served the page.

import { token } from "./session.js";

const FORMAT = 1;
/** Longer than the gateway waits for the manager. */
const PATIENCE = 25_000;

export class Failure extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @template T
 * @param {...string} path Below `/v1/monitor`.
 * @returns {Promise<T | Failure>}
 */
export async function get(...path) {
  // Relative, so that a proxy may put the gateway under a prefix.
  const url = ["../v1/monitor", ...path.map(encodeURIComponent)].join("/");
  const bearer = token();
  try {
    const headers = new Headers(bearer ? { Authorization: `Bearer ${bearer}` } : {});
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE) });
    const body = await response.json();
    if (!response.ok) return new Failure(response.status, String(body.error));
    return body.format === FORMAT ? body : new Failure(0, "the gateway is newer than this page; reload it");
  } catch {
    return new Failure(0, "the gateway does not answer");
  }
}
