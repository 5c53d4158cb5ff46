/** What the Jupyter server sends. The Python side is `lab_topics.py` and its neighbours in `server/extension`. */

/** Decimal strings by slot name, with bytes for sizes. Absent is zero. */
export type Slots = Readonly<Record<string, string | undefined>>;

/** A notebook's `metadata.slots`. */
export type Choice = {
  preset?: string;
  slots?: Record<string, string>;
  environment?: string;
  group?: string;
  scaling_group?: string;
  /** By default, all. */
  mounts?: string[];
  /** By default, those of the kernelspec or the environment. */
  preload?: string[];
};

export type Size = Pick<Choice, 'preset' | 'slots'>;

export interface IMe {
  user: string;
  role: 'user' | 'domain-admin' | 'admin';
  default_preset: string;
  personal: boolean;
  /** Kernels can sleep at this site. */
  sleep: boolean;
  /** Kernels can have modules preloaded. */
  preload: boolean;
}

export interface IUsage {
  cpu?: number;
  mem?: number;
  gpu?: number;
  gpu_mem?: number;
  gpu_mem_limit?: number;
}

/** A module that was to be preloaded, or that a cell took some time to import. */
export interface IImport {
  name: string;
  preloaded: boolean;
  seconds: number;
  memory: number;
  /** Why it is not preloaded. The session's notices have that in words. */
  problem?: string;
}

export interface IKernel {
  agent: string;
  slots: Slots;
  cores: number[];
  devices: Record<string, string>;
  generation: number;
  progress?: { done: number; total: number };
  usage?: IUsage;
  imports?: IImport[];
  /** The bytes that its owner keeps on its machine, and their limit there. */
  disk?: { kernels: number; packages: number; snapshots: number; limit?: number };
}

export interface IEnding {
  at: string;
  text: string;
  /** `text` without the time left and the command. An older manager sends none. */
  short_text?: string;
  can_keep: boolean;
}

/** Something in a kernel that a snapshot cannot hold. */
export interface IUnsaved {
  name: string;
  what: string;
  /** The count of the cell that made it. */
  cell?: number | null;
}

/** A session's saved variables, or its attempt to save them. */
export interface ISnapshot {
  state: 'saving' | 'refused' | 'failed' | 'asleep' | 'waking' | 'woken' | 'kept' | 'discarded';
  reason: string;
  /** Bytes on disk; while it is being saved, those expected. */
  size: number;
  done: number;
  unsaved: IUnsaved[];
  more_unsaved: number;
  expires_at?: string;
  expires_soon: boolean;
  moving: boolean;
}

export interface ISession {
  id: string;
  version: number;
  name: string;
  user: string;
  kind: 'interactive' | 'batch';
  /** What it holds and is not using. Only the cluster view has this and `idle_since`. */
  unused?: ISession['slots'];
  idle_since?: string;
  status: string;
  reason: string;
  /** `reason` without `position` and `expected_start`. An older manager sends none. */
  short_reason?: string;
  /** `reason` in words for somebody other than its owner, where those differ. */
  third_person_reason?: string;
  /** While it waits: its owner's other sessions whose end would make room for it. */
  held_up_by?: { id: string; name: string }[];
  position?: number;
  expected_start?: string;
  preset?: string;
  agent?: string;
  slots: Slots;
  created_at: string;
  started_at?: string;
  ended_at?: string;
  kernels: IKernel[];
  /** A warning that it will be reclaimed. */
  ending?: IEnding;
  notices?: { id: string; text: string }[];
  can_sleep?: boolean;
  snapshot?: ISnapshot;
  /** The session whose snapshot it loads. */
  wakes?: string;
  /** For one's own: its notebook's path on this server, if that is here. */
  path?: string;
  /** It stands for an array, whose members are sessions. */
  array?: IArray;
}

/** How far an array has come. The five counts add up to `total`. */
export interface IArray {
  /** Of each member. */
  slots: Slots;
  total: number;
  waiting: number;
  running: number;
  succeeded: number;
  failed: number;
  cancelled: number;
}

export interface IJob extends ISession {
  state: 'waiting' | 'running' | 'succeeded' | 'failed' | 'cancelled' | 'ended';
  /** How often it has been put back in the queue. */
  attempt: number;
  can_retry: boolean;
  array_id?: string;
  array_index?: number;
  /** For a member: its index has had a later run. */
  superseded?: boolean;
  notebook?: string;
  /** Where it leaves its notebook: a path on this server, or else an absolute one. */
  output?: string;
  /** `output`, once this server can open it. */
  result?: string;
  log_file?: string;
  time_limit?: number;
}

/** Where one kernel of a job ran, and the most that it used. */
export interface IRun {
  attempt: number;
  agent: string;
  cpu_peak?: number;
  mem_peak?: number;
  gpu_peak?: number;
}

export interface IJobDetail {
  job: IJob;
  command?: string | null;
  cwd?: string | null;
  parameters: Record<string, unknown>;
  runs: IRun[];
}

export interface IMembers {
  members: IJob[];
  next: string | null;
}

/** What there is to ask before a notebook is run as a job. */
export interface IJobQuestions {
  choice: Choice;
  /** Each with its default as one would type it, or null if the notebook computes that. */
  parameters: { name: string; text: string | null }[];
}

/** What a person changed, as they typed it. */
export interface IJobAnswers {
  preset?: string;
  time_limit: string;
  parameters: Record<string, string>;
}

/** A notification from the manager. */
export interface INews {
  id: number;
  occasion: string;
  title: string;
  text: string;
  /** As it is now. */
  session?: IJob;
}

/** How the sending of a notification has gone. */
export interface IDelivery {
  id: number;
  tries: number;
  /** The channels that have not taken it. */
  unsent: string[];
}

export interface ISubscription {
  channels: string[];
  occasions: string[];
  /** The site's channels. */
  offered: string[];
}

export interface IDevice {
  id: string;
  model: string;
  outside: string;
  fault?: string;
  architecture?: string;
  compute_capability?: string;
  driver_version?: string;
  cuda_version?: string;
}

export interface IAgent {
  name: string;
  status: string;
  reason: string;
  scaling_group: string;
  capacity: Slots;
  cores: number[];
  down_cores: number[];
  devices: IDevice[];
  down_devices: string[];
  device_usage: Record<string, IUsage>;
}

export interface ICluster {
  agents: IAgent[];
  sessions: ISession[];
}

/** Whether a size could start. */
export interface IVerdict {
  slots: Slots;
  /** The cores that it would run on, where those are fewer than its CPUs. */
  cores?: number;
  verdict: 'now' | 'wait' | 'never';
  reason: string;
}

export interface IPreset extends IVerdict {
  name: string;
}

export interface IQuota {
  level: string;
  name: string;
  limit: Slots;
  used: Slots;
  remaining: Slots;
  max_sessions?: number;
  sessions: number;
}

export interface ICheck {
  /** Smallest first, and those with a GPU after the rest. */
  presets: IPreset[];
  custom?: IVerdict;
  quotas: IQuota[];
  environments: { name: string }[];
  default_environment?: string;
  /** The one that would be charged. */
  group?: string;
  groups: string[];
  scaling_groups: { name: string }[];
  mounts: { name: string; target: string; read_only: boolean }[];
}

/** One of this server's kernels, as its provisioner sees it. */
export interface ILink {
  session_id: string | null;
  /** The session whose snapshot it holds, until a new process has that. */
  asleep: string | null;
  choice: Choice;
  problem: string | null;
  /** Why it last lost its variables, until its owner has seen that or moved on. */
  death: string | null;
  last_exit: { cause: string; message: string } | null;
  /** What it had at that exit. */
  last_slots: Slots;
}

export interface ISuggestion {
  slots?: Slots;
  preset?: string;
  reason?: string;
}

/** Slot-hours by slot name, with sizes in GiB-hours. */
export interface IUsageRow {
  start: string;
  name: string;
  granted: Record<string, number>;
  used: Record<string, number>;
}
