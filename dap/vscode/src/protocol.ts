// The bodies of warpdbg's additions to the protocol, which docs/vscode.md lists.

/** A line of a file, with something to say about it. */
export interface Marker {
  path: string;
  line: number;
  message: string;
}

export interface Problem extends Marker {
  related?: Marker[];
  /** The command that goes to its moment. */
  command?: string;
}

export interface Problems {
  problems: Problem[];
  /** After a check: how many findings it has, and what it has left out. */
  findings?: number;
  unchecked?: string[];
}

export interface OriginStep {
  text: string;
  place?: Marker;
  command: string;
}

export interface Origin {
  subject: string;
  steps: OriginStep[];
}

export interface BufferSummary {
  rows: number;
  columns: number;
  shape: number[];
  isRecomputed: boolean;
  nans: number;
  infinities: number;
  differences: number;
  changes: number;
}

/** Each row of `marks` has a letter for each cell: N for NaN, I for infinity, X for a difference, C for a change. */
export interface BufferElements {
  elements: { name?: string; text?: string }[][];
  marks: string[];
}

export interface BufferPatches {
  /** Each patch's mean, from 0 at `low` to 255 at `high`, or -1 if it has no finite element. */
  levels: number[][];
  marks: string[];
  patchSize: [number, number];
  low?: number;
  high?: number;
}

export interface Warp {
  gridDim: number[];
  blockDim: number[];
  /** Blocks are given by their ranks, in which x counts fastest. */
  block: number;
  warp: number;
  lane: number;
  residentBlocks: number[];
  warps: { warp: number; line?: number; isDiverged: boolean }[];
  lanes: { lane: number; thread: number[]; line?: number; isDiverged: boolean; hasExited: boolean }[];
  variables: { name: string; cells: { text?: string; details: string; state: string; isOutlier: boolean }[] }[];
}

/** What a view's page sends to the extension. */
export interface ViewRequest {
  id: number;
  name: string;
  arguments: object;
}

/** What the extension sends to a view's page: an answer, or the state of the session. */
export type ViewMessage = { id: number; body?: unknown; error?: string } | { state: "stopped" | "running" | "ended" };
