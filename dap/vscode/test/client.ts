// Microsoft's client, talking to the real binary, with what the tests ask most often.

import { DebugClient } from "@vscode/debugadapter-testsupport";
import { DebugProtocol as P } from "@vscode/debugprotocol";
import assert from "node:assert/strict";
import { ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import * as path from "node:path";
import { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

export const root = path.resolve(__dirname, "../../../..");
export const samples = path.join(root, "kernels/samples");
export const binary = process.env.WARPDBG ?? path.join(root, "target/debug/warpdbg");
const PATIENCE = 60_000;

export function lineOf(file: string, marker: string): number {
  const index = readFileSync(file, "utf8").split("\n").findIndex((line) => line.includes(marker));
  assert.notEqual(index, -1, `${file} has no '${marker}'`);
  return index + 1;
}

export async function until(what: string, holds: () => boolean): Promise<void> {
  for (const started = Date.now(); !holds(); await sleep(10)) {
    assert.ok(Date.now() - started < PATIENCE, `gave up waiting until ${what}`);
  }
}

/** The letter that Linux gives a process's state, or `gone`. */
export function stateOf(pid: number): string {
  try {
    return /\) ([^Z])/.exec(readFileSync(`/proc/${pid}/stat`, "utf8"))?.[1] ?? "gone";
  } catch {
    return "gone";
  }
}

export class Client extends DebugClient {
  readonly server: ChildProcessWithoutNullStreams;
  output = "";
  threadId = 0;
  capabilities: P.Capabilities = {};

  constructor(t: TestContext, cwd?: string) {
    super(binary, "dap", "warpdbg");
    this.server = spawn(binary, ["dap"], { cwd });
    this.defaultTimeout = PATIENCE;
    this.connect(this.server.stdout, this.server.stdin);
    this.server.stderr.pipe(process.stderr);
    // Writing to a server that has left is part of some tests.
    this.server.stdin.on("error", () => {});
    this.on("output", (event: P.OutputEvent) => (this.output += event.body.output));
    this.on("stopped", (event: P.StoppedEvent) => (this.threadId = event.body.threadId ?? 0));
    this.on("capabilities", (event: P.CapabilitiesEvent) => (this.capabilities = event.body.capabilities));
    t.after(async () => {
      this.server.stdin.end();
      assert.equal(await this.exitCode(), 0);
    });
  }

  async exitCode(): Promise<number | null> {
    await until("the server exits", () => (this.server.exitCode ?? this.server.signalCode) !== null);
    return this.server.exitCode;
  }

  /** Everything up to, but without, `configurationDone`. */
  async open(attributes: object, request = "launch"): Promise<void> {
    await this.initializeRequest({
      adapterID: "warpdbg",
      supportsMemoryReferences: true,
      supportsProgressReporting: true,
      supportsRunInTerminalRequest: true,
    });
    await this.eventAfter("initialized", () => this.send(request, attributes));
  }

  /** Unlike `waitForEvent`, it leaves no timer behind to keep the test process alive. */
  async eventAfter<E extends P.Event>(name: string, act: () => unknown): Promise<E> {
    let seen: E | undefined;
    this.once(name, (event: E) => (seen = event));
    await act();
    await until(`'${name}' is sent`, () => seen !== undefined);
    return seen as E;
  }

  async stopAfter(command: string, more: object = {}): Promise<P.StoppedEvent["body"]> {
    const send = () => this.send(command, { threadId: this.threadId, ...more });
    return (await this.eventAfter<P.StoppedEvent>("stopped", send)).body;
  }

  async exitAfter(command: string, more: object = {}): Promise<number> {
    const send = () => this.eventAfter("terminated", () => this.send(command, more));
    return (await this.eventAfter<P.ExitedEvent>("exited", send)).body.exitCode;
  }

  async breakAt(file: string, ...breakpoints: P.SourceBreakpoint[]): Promise<P.Breakpoint[]> {
    return (await this.setBreakpointsRequest({ source: { path: file }, breakpoints })).body.breakpoints;
  }

  async frames(): Promise<P.StackFrame[]> {
    return (await this.stackTraceRequest({ threadId: this.threadId })).body.stackFrames;
  }

  async top(): Promise<P.StackFrame> {
    return (await this.frames())[0];
  }

  async scopeReference(name: string, level = 0): Promise<number> {
    const frameId = (await this.frames())[level].id;
    const scope = (await this.scopesRequest({ frameId })).body.scopes.find((s) => s.name === name);
    assert.ok(scope, `no scope ${name}`);
    return scope.variablesReference;
  }

  async scope(name: string, level = 0): Promise<Record<string, P.Variable>> {
    return this.children({ variablesReference: await this.scopeReference(name, level) });
  }

  async children(of: { variablesReference: number }, page: object = {}): Promise<Record<string, P.Variable>> {
    const { body } = await this.variablesRequest({ variablesReference: of.variablesReference, ...page });
    return Object.fromEntries(body.variables.map((variable) => [variable.name, variable]));
  }

  async evaluate(expression: string, context = "watch"): Promise<P.EvaluateResponse["body"]> {
    return (await this.evaluateRequest({ expression, context, frameId: (await this.top()).id })).body;
  }

  async read(memoryReference: string | undefined, offset: number, count: number) {
    const response = await this.send("readMemory", { memoryReference, offset, count });
    const body = response.body as P.ReadMemoryResponse["body"];
    return { bytes: Buffer.from(body?.data ?? "", "base64"), missing: body?.unreadableBytes };
  }

  async value(expression: string, context = "watch"): Promise<string> {
    return (await this.evaluate(expression, context)).result;
  }
}

export async function openDump(t: TestContext, name: string, sourceDirs = [samples]) {
  const client = new Client(t);
  await client.open({ coreFile: path.join(root, `tests/fixtures/${name}.nvcudmp.gz`), sourceDirs });
  return { client, stop: await client.stopAfter("configurationDone") };
}

export function values(variables: Record<string, P.Variable>): string[] {
  return Object.values(variables).map((variable) => variable.value);
}
