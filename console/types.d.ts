// What the console uses of the server's answers. `/openapi.json` describes them in full.

/** Its digits, if a number cannot hold it. */
export type Int = number | string;

export type Role = "read-only" | "deploy" | "admin";

export interface Tenant {
  name: string;
  settings: { read: string[]; write: string[]; quotas: Record<Quota, Int> };
  applications: number;
  usage: Record<"cpu_seconds" | "memory_bytes" | "state_bytes" | "output_bytes" | "log_lines", number>;
}

type Quota =
  | "applications"
  | "partitions"
  | "memory_bytes"
  | "call_millis"
  | "cpu_share"
  | "state_bytes"
  | "output_bytes_per_second"
  | "log_lines_per_second";

export interface Summary {
  name: string;
  version: number;
  state: string;
  reason: string | null;
}

export interface Status extends Summary {
  lag: Int | null;
  is_paused: boolean;
  nodes: NodeStatus[];
  stores: string[];
  tasks: Task[];
  standbys: Standby[];
}

export type Counts = Record<"read" | "written" | "late" | "failed", number>;

export interface NodeStatus {
  address: string | null;
  counts: Counts | null;
  counted_since: number | null;
  error: string | null;
  stranded_tasks: string[];
}

export interface Standby {
  id: string;
  node: string | null;
  lag: Int | null;
}

export interface Task extends Standby {
  state: string | null;
  clock: Int | null;
  version: number | null;
  migrating: boolean;
  restored: { done: number; total: number } | null;
  inputs: { topic: string; partition: number; offset: Int | null; end: Int | null }[];
}

export interface Activity {
  now: number;
  graph: Vertex[];
  records: Record<string, number>;
  nodes: NodeStatus[];
  dead_letters: string[];
  pulse: Beat[];
  reasons: string[];
}

export interface Vertex {
  id: string;
  kind: "source" | "step" | "sink";
  name: string;
  details: string[];
  is_counted: boolean;
  from: { id: string; is_repartition: boolean }[];
}

export type Beat = { second: number } & Record<"read" | "written" | "samples" | "latency_sum" | "latency_max", Int>;

/** An entry of a store, or a record of a topic. */
export interface Row {
  key?: string | null;
  key_base64?: string;
  /** JSON, as the server wrote it. */
  value?: string;
  value_base64?: string;
  headers?: Record<string, HeaderText> | [HeaderText, HeaderText][];
  window_start?: Int;
  window_end?: Int;
  timestamp: Int | null;
  partition: number;
  offset?: Int;
}

export type HeaderText = string | null | { base64: string };

export interface Line {
  time: number;
  level: string;
  step: string | null;
  partition: number | null;
  message: string;
}

export interface Capsule {
  id: string;
  version: number;
  at: number;
  failure: string;
}

export interface Version {
  version: number;
  at: number;
  by: string;
  cause: "deploy" | "reset" | { rollback: { to: number; failure: string | null } };
  components: Record<string, string>;
  changes: SettingChange[] | null;
}

export interface SettingChange {
  key: string;
  kind: "added" | "changed" | "removed";
  old: string | null;
  new: string | null;
}

/** What an application's page gives to each of its tabs. */
export interface App {
  name: string;
  /** Its route in the API. */
  path: string;
  /** The latest that the page has polled. */
  status: () => Promise<Status>;
}
