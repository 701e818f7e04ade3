// All that the page knows, and how it learns more. The charts' history is kept here, so a node keeps none.

import { Failure, get } from "./api.js";

/** @import { Graph, Node, NodeDetail, Overview, Pipeline, Release, Stored } from "./types.js" */
/** @typedef {{ time: number } & Pick<Pipeline, "rates" | "response">} Point */
/** @typedef {{ latest: Stored[] } | Failure | undefined} Latest */

const HISTORY = 10 * 60_000;
/** A node's journal is read when the node changes, and otherwise this often. */
const DETAIL_EVERY = 10_000;
/** So that a fleet of thousands costs no more than one of three. */
const DETAILS_AT_ONCE = 3;

/** What is known of the pipeline that is shown. */
export class Shown {
  /** @type {Graph | undefined} */ graph;
  /** @type {Release[]} */ releases = [];
  /** @type {string | undefined} */ sink;
  /** @type {Latest} */ results;
  /** @type {Latest} */ letters;
  isPaused = false;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /** Those whose results this gateway has. */
  get sinks() {
    const here = this.graph?.operators.filter((it) => it.kind === "sink" && it.layer === this.graph?.layer);
    return here?.map((it) => it.name) ?? [];
  }

  /** @param {Pipeline} pipeline */
  async refresh(pipeline) {
    /** @type {Graph | Failure} */
    const graph = await get("pipelines", this.name);
    if (!(graph instanceof Failure)) this.graph = graph;
    if (!this.sinks.includes(this.sink ?? "")) this.sink = this.sinks[0];
    await Promise.all([this.#readReleases(pipeline), this.isPaused || this.readEvents()]);
  }

  /** @param {Pipeline} pipeline */
  async #readReleases(pipeline) {
    if (this.releases.at(-1)?.release === pipeline.release) return;
    /** @type {{ releases: Release[] } | Failure} */
    const answer = await get("pipelines", this.name, "releases");
    if (!(answer instanceof Failure)) this.releases = answer.releases;
  }

  async readEvents() {
    const { name, sink } = this;
    /** @param {Latest} last @param {...string} path @returns {Promise<Latest>} */
    const read = async (last, ...path) => (last instanceof Failure && last.status === 403 ? last : get("pipelines", name, ...path));
    const [results, letters] = await Promise.all([sink ? read(this.results, "out", sink) : undefined, read(this.letters, "dead")]);
    if (sink === this.sink) [this.results, this.letters] = [results, letters];
  }
}

export class Watch {
  /** The last that came. @type {Overview | undefined} */ overview;
  /** Why no later one has. @type {Failure | undefined} */ failure;
  /** @type {Shown | undefined} */ shown;
  /** By pipeline. @type {Map<string, Point[]>} */ history = new Map();
  /** By node. @type {Map<string, { detail?: NodeDetail, read: number, state: string }>} */ details = new Map();

  get pipeline() {
    return this.overview?.pipelines.find((it) => it.name === this.shown?.name);
  }

  /** @param {string} wanted A pipeline's name, or nothing for the first. */
  async refresh(wanted) {
    /** @type {Overview | Failure} */
    const overview = await get();
    if (overview instanceof Failure) {
      this.failure = overview;
      return;
    }
    const pipeline = overview.pipelines.find((it) => !wanted || it.name === wanted);
    const shown = pipeline?.name === this.shown?.name ? this.shown : pipeline && new Shown(pipeline.name);
    await Promise.all([pipeline && shown?.refresh(pipeline), this.#readDetails(overview)]);
    this.#record(overview);
    [this.overview, this.shown, this.failure] = [overview, shown, undefined];
  }

  /** @param {Overview} overview */
  #record({ time, pipelines }) {
    /** @param {Pipeline} pipeline @returns {[string, Point[]]} */
    const extend = ({ name, rates, response }) => {
      const kept = (this.history.get(name) ?? []).filter((it) => it.time > time - HISTORY && it.time < time);
      return [name, [...kept, { time, rates, response }]];
    };
    this.history = new Map(pipelines.map(extend));
  }

  /** @param {Overview} overview */
  async #readDetails({ time, nodes }) {
    /** @param {Node} node */
    const state = (node) => [node.mode, node.upstream, ...node.placements.map((it) => it.host)].join();
    /** Those that have changed come first, and then those that have waited longest. @param {Node} node */
    const lastRead = (node) => {
      const known = this.details.get(node.name);
      return !known ? 1 : known.state === state(node) ? known.read : 0;
    };
    const due = nodes.filter((node) => node.is_present && lastRead(node) < time - DETAIL_EVERY);
    const reading = due.sort((a, b) => lastRead(a) - lastRead(b)).slice(0, DETAILS_AT_ONCE).map(async (node) => {
      /** @type {NodeDetail | Failure} */
      const answer = await get("nodes", node.name);
      const detail = answer instanceof Failure ? this.details.get(node.name)?.detail : answer;
      this.details.set(node.name, { detail, read: time, state: state(node) });
    });
    await Promise.all(reading);
  }
}
