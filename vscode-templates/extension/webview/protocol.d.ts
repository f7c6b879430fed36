// What the page is sent. docs/tensor-view.md describes the request.

export type Status = {
  state: "loading" | "stopped" | "lost" | "running" | "ended";
  frame?: string;
  error?: string;
};

export type Query = { slice: string; at: number[]; part: string; sections: string[] };

export type Axis = { start: number; step: number; count: number };
export type Page = { rows: Axis; columns: Axis; texts: string[][] };

export type HeatMap = Page & {
  block: [number, number];
  shades: number[][];
  marks: number[][];
  range: [string, string] | null;
  diverging: boolean;
};

export type Survey = {
  nans: number;
  infs: number;
  first: number[] | null;
  scanned: number;
  total: number;
};

export type Body = {
  dtype: string;
  shape: number[] | null;
  device: string;
  unreadable?: string;
  empty?: boolean;
  slice: Axis[];
  rows: number | null;
  columns: number | null;
  at: number[];
  table: Page;
  map: HeatMap;
  survey?: Survey;
};

declare global {
  function acquireVsCodeApi(): { postMessage(message: unknown): void };
}
