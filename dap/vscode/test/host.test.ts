// A host program under the real cuda-gdb, which needs no GPU for that.

import { DebugProtocol as P } from "@vscode/debugprotocol";
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import * as path from "node:path";
import { after, test, TestContext } from "node:test";
import { Client, lineOf, root, stateOf, until, values } from "./client";

const source = path.join(root, "dap/vscode/test/host.c");
const folder = realpathSync(mkdtempSync(path.join(tmpdir(), "warpdbg é ")));
const program = path.join(folder, "host");
const at = (marker: string) => lineOf(source, `// ${marker}`);
/** The squares of 0 to 4, and `pair.left`. */
const STATUS = 30 + 3;

execFileSync("cc", ["-g", "-o", program, source]);
after(() => rmSync(folder, { recursive: true }));

async function launch(t: TestContext, attributes: object = {}) {
  const client = new Client(t);
  await client.open({ program, ...attributes });
  return client;
}

async function spinning(t: TestContext) {
  const client = await launch(t, { args: ["spin"] });
  await client.configurationDoneRequest();
  await until("it spins", () => /spinning as \d+\n/.test(client.output));
  const pid = Number(/spinning as (\d+)/.exec(client.output)?.[1]);
  const gdb = Number(/PPid:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);
  return { client, pid, gdb };
}

test("Nsight's attributes reach the program", async (t) => {
  writeFileSync(path.join(folder, "env"), "# a comment\nFIRST='from file'\nSECOND=overridden\n");
  const client = await launch(t, {
    args: `"a b" '$(c)'`,
    cwd: folder,
    envFile: "env",
    environment: [{ name: "SECOND", value: "é" }],
    initCommands: ["echo hello from gdb"],
    stopAtEntry: true,
    breakOnLaunch: true,
    onAPIError: "stop",
  });
  assert.equal((await client.stopAfter("configurationDone")).reason, "entry");
  assert.equal((await client.top()).name, "main");
  assert.equal(await client.exitAfter("continue"), STATUS);
  assert.ok(client.output.includes("hello from gdb"));
  assert.ok(client.output.includes(`[a b][$(c)] in ${folder} with from file and é\n`), client.output);
});

test("an environment file can unset a variable, and miDebuggerPath names cuda-gdb", async (t) => {
  writeFileSync(path.join(folder, "unset"), "FIRST=set\nunset SECOND\n");
  process.env.SECOND = "inherited";
  const client = await launch(t, { envFile: path.join(folder, "unset") });
  delete process.env.SECOND;
  await client.exitAfter("configurationDone");
  assert.match(client.output, /with set and \(null\)/);
  await assert.rejects(launch(t, { miDebuggerPath: "/no/such/gdb" }), /no.such.gdb.*`debuggerPath`/);
});

test("typing while the program runs says how to give it input", async (t) => {
  const { client } = await spinning(t);
  await assert.rejects(client.evaluateRequest({ expression: "60", context: "repl" }), /`input TEXT`/);
});

test("it steps, and reads and sets variables", async (t) => {
  const client = await launch(t);
  await client.breakAt(source, { line: at("in loop"), condition: "i == 3" });
  await client.stopAfter("configurationDone");
  const locals = await client.scope("Locals");
  assert.deepEqual([locals.i.value, locals.total.value], ["3", "5"]);
  assert.match(locals.mode.value, /^<dead: not assigned/);
  assert.deepEqual(values(await client.children(locals.pointer)), ["3", "4"]);
  const { variablesReference } = locals.pair;
  const set = await client.setVariableRequest({ variablesReference, name: "left", value: "40" });
  assert.equal(set.body.value, "40");
  assert.equal((await client.read(locals.pointer.memoryReference, 0, 4)).bytes.readInt32LE(), 40);

  assert.equal((await client.stopAfter("stepIn")).reason, "step");
  assert.equal((await client.top()).line, at("in square"));
  await client.stopAfter("next");
  assert.equal(await client.value("area"), "9");
  const before = Number(await client.value("(long)$pc"));
  await client.stopAfter("next", { granularity: "instruction" });
  const moved = Number(await client.value("(long)$pc")) - before;
  assert.ok(moved > 0 && moved < 16, `one instruction is not ${moved} bytes`);
  await client.stopAfter("stepOut");
  assert.equal((await client.top()).name, "main");
  assert.equal(await client.exitAfter("continue"), 30 + 40);
});

test("hit counts, log points and function breakpoints survive a restart", async (t) => {
  const client = await launch(t);
  const [, bad] = await client.breakAt(
    source,
    { line: at("in loop"), logMessage: "i is {i}, total {total}" },
    { line: at("after loop"), hitCondition: "often" },
  );
  assert.match(bad.message ?? "", /no hit count/);
  const { body } = await client.setFunctionBreakpointsRequest({ breakpoints: [{ name: "square", hitCondition: "3" }] });
  for (const request of ["configurationDone", "restart"]) {
    client.output = "";
    const stop = await client.stopAfter(request);
    assert.deepEqual([stop.reason, stop.hitBreakpointIds], ["function breakpoint", [body.breakpoints[0].id]]);
    assert.equal(await client.value("side"), "2");
    assert.match(client.output, /i is 0, total 0\ni is 1, total 0\ni is 2, total 1\n/);
  }
  assert.equal(await client.exitAfter("continue"), STATUS);
});

test("a breakpoint is pending until its library is loaded", async (t) => {
  const client = await launch(t, { stopAtEntry: true });
  // `qsort` is in the C library, and the program has no stub for it.
  const [pending] = (await client.setFunctionBreakpointsRequest({ breakpoints: [{ name: "qsort" }] })).body.breakpoints;
  assert.deepEqual([pending.verified, pending.reason], [false, "pending"]);
  const { body } = await client.eventAfter<P.BreakpointEvent>("breakpoint", () => client.stopAfter("configurationDone"));
  assert.deepEqual(body.breakpoint, { id: pending.id, verified: true });
});

test("a running program takes breakpoints, and can be paused", async (t) => {
  const { client } = await spinning(t);
  const stops: string[] = [];
  client.on("stopped", (event: P.StoppedEvent) => stops.push(event.body.reason));
  const [{ id: threadId }] = (await client.threadsRequest()).body.threads;
  await assert.rejects(client.stackTraceRequest({ threadId }), { message: "notStopped" });
  await client.eventAfter("stopped", () => client.breakAt(source, { line: at("spinning") }));
  assert.equal((await client.top()).line, at("spinning"));
  await client.breakAt(source);
  await client.continueRequest({ threadId });
  await client.stopAfter("pause");
  assert.deepEqual(stops, ["breakpoint", "pause"]);
  await client.value("set var spinning = 0", "repl");
  const resume = () => client.exitAfter("evaluate", { expression: "continue", context: "repl" });
  await client.eventAfter("continued", async () => assert.equal(await resume(), STATUS));
});

test("a crash is an exception on its line", async (t) => {
  const client = await launch(t, { args: ["crash"] });
  assert.equal((await client.stopAfter("configurationDone")).reason, "exception");
  assert.equal((await client.top()).line, at("crashes"));
  assert.match((await client.exceptionInfoRequest({ threadId: client.threadId })).body.description ?? "", /SIGSEGV/);
});

test("the console types into the program", async (t) => {
  const client = await launch(t, { args: ["read"] });
  await client.configurationDoneRequest();
  assert.equal(await client.exitAfter("evaluate", { expression: "input 50", context: "repl" }), 53);
});

for (const kind of ["integrated", "external"]) {
  test(`the program runs in the client's ${kind} terminal`, async (t) => {
    const client = new Client(t);
    let [screen, closed] = ["", false];
    // Microsoft's client takes no requests, so this one is picked out of the stream.
    client.server.stdout.on("data", (data: Buffer) => {
      const request = /\{"type":"request".*?"seq":\d+\}/.exec(data.toString());
      if (request) {
        const { args, kind: asked } = (JSON.parse(request[0]) as P.RunInTerminalRequest).arguments;
        assert.equal(asked, kind);
        const line = args.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
        const terminal = spawn("script", ["-qc", line, "/dev/null"]);
        terminal.stdout.on("data", (shown: Buffer) => (screen += shown.toString()));
        terminal.on("exit", () => (closed = true));
        terminal.stdin.write("60\n");
      }
    });
    await client.open({ program, args: ["read"], console: `${kind}Terminal` });
    assert.equal(await client.exitAfter("configurationDone"), 63);
    await client.disconnectRequest();
    await until("the terminal is given back", () => closed);
    assert.ok(screen.includes("[read]") && !client.output.includes("[read]"));
  });
}

test("a process that was attached to runs on afterwards", async (t) => {
  const child = spawn(program, ["spin"]);
  t.after(() => child.kill("SIGKILL"));
  await once(child.stdout, "data");
  const client = new Client(t);
  await client.open({ processId: `${child.pid}` }, "attach");
  await client.breakAt(source, { line: at("spinning") });
  await client.stopAfter("configurationDone");
  await client.stopAfter("continue");
  assert.equal(await client.value("total"), "30");
  await client.disconnectRequest();
  await client.exitCode();
  assert.match(stateOf(child.pid ?? 0), /[RS]/);
});

const departures: Record<string, (client: Client) => unknown> = {
  disconnect: (client) => client.disconnectRequest(),
  terminate: async (client) => {
    await client.eventAfter("terminated", () => client.terminateRequest());
    await client.disconnectRequest();
  },
  "a closed pipe": (client) => client.server.stdin.end(),
  SIGTERM: (client) => client.server.kill("SIGTERM"),
};
for (const [name, leave] of Object.entries(departures)) {
  test(`${name} leaves no process behind`, async (t) => {
    const { client, pid, gdb } = await spinning(t);
    await leave(client);
    assert.equal(await client.exitCode(), 0);
    await until("both are gone", () => stateOf(pid) === "gone" && stateOf(gdb) === "gone");
  });
}

test("after cuda-gdb dies, a restart has the same breakpoints", async (t) => {
  const { client, pid, gdb } = await spinning(t);
  await client.breakAt(source, { line: at("after loop") });
  await client.eventAfter("stopped", () => process.kill(gdb, "SIGKILL"));
  assert.match(client.output, /cuda-gdb ended unexpectedly/);
  await client.stopAfter("restart");
  assert.equal((await client.top()).line, at("after loop"));
  assert.equal(stateOf(pid), "gone");
});

test("a long wait shows progress, and can be cancelled", async (t) => {
  const client = await launch(t, { stopAtEntry: true });
  await client.stopAfter("configurationDone");
  const slow = client.evaluateRequest({ expression: "gdb shell sleep 4", context: "repl" });
  const { body } = await client.eventAfter<P.ProgressStartEvent>("progressStart", () => {});
  await client.eventAfter("progressEnd", async () => {
    await client.send("cancel", { progressId: body.progressId });
    await assert.rejects(slow, { message: "cancelled" });
  });
  assert.equal(await client.value("argc"), "1");
});
