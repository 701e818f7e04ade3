// What the gateway answers under /v1/monitor. Times are in milliseconds, and rates in events a second.

export type Layer = "device" | "fog" | "cloud";
export type Span = { mean: number; max: number };
export type Rates = { received: number; emitted: number; set_aside: number };

export interface Overview {
  time: number;
  node: string;
  pipelines: Pipeline[];
  nodes: Node[];
}

export interface Pipeline {
  name: string;
  release: number;
  phase: string;
  rates: Rates | null;
  response: Span | null;
  backlog: number;
  operators: Operator[];
  holders: Record<string, { release: number; versions: string[]; reason: string }>;
  problems: string[];
  problem_records: Problem[];
}

export interface Problem {
  kind: string;
  since: number;
  count: number;
  remedy: string;
}

export interface Operator {
  name: string;
  kind: string;
  versions: number[];
  counts: { received: number; processed: number; set_aside: number; waiting: number; emitted: number };
  is_silent: boolean;
  rates: Rates | null;
  backlog: number;
  response: Span | null;
  restarts: number;
  memory_bytes: number;
  hosts: string[];
  offloaded_to: string[];
}

export interface Node {
  name: string;
  layer: Layer;
  is_present: boolean;
  upstream: string;
  mode: string;
  context: Context | null;
  placements: { pipeline: string; operator: string; home: string; host: string }[];
  problems: string[];
  problem_records: Problem[];
}

export interface Context {
  cpu: number;
  memory_bytes: number;
  memory_capacity: number;
  battery: number | null;
  speed: number | null;
  location: { latitude: number; longitude: number } | null;
  measures: { response: Span | null; latency: Span | null } | null;
}

export interface NodeDetail {
  policies: string | null;
  journal: { time: number; what: string; pipeline: string; operator: string; from: string; to: string; reason: string }[];
}

export interface Graph {
  layer: Layer;
  /** The release that is draining. */
  draining: number | null;
  operators: Wired[];
}

export interface Wired {
  name: string;
  kind: string;
  layer: Layer;
  version: number;
  from: string[];
  partitions: number;
  schema: string;
  key: string | null;
  is_removed: boolean;
  /** Known only on the gateway's own layer, and while a release drains. */
  has_drained: boolean | null;
}

export interface Release {
  release: number;
  time: number;
  author: string;
  rollback_to: number;
  canary: string[];
  changes: { operator: string; old_version: number; new_version: number }[];
}

/** A result, which has a key, or a dead letter, which has an operator and a reason. */
export interface Stored {
  number: number;
  time: number;
  key?: string | null;
  operator?: string | null;
  node: string | null;
  sender: string | null;
  path: string | null;
  reason: string | null;
  payload: string;
  is_cut: boolean;
}
