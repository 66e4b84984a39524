// Dumps of kernels/samples. Expected values come from the kernels' own arithmetic.

import assert from "node:assert/strict";
import * as path from "node:path";
import { test, TestContext } from "node:test";
import { Client, lineOf, openDump, root, samples, values } from "./client";

const net = path.join(samples, "net.cu");
const me = 64 + 37;

async function focused(t: TestContext, dump: string) {
  const { client } = await openDump(t, dump);
  await client.stopAfter("warpdbg/focus", { to: "block 1 thread 37" });
  return client;
}

test("locals, hovers, watches and inline values agree on live, spilled and dead", async (t) => {
  const client = await focused(t, "net_spill.line31");
  assert.equal((await client.top()).source?.path, net);
  const locals = await client.scope("Locals");
  const numbers = ["me", "early", "mid", "wide"].map((name) => parseFloat(locals[name].value));
  assert.deepEqual(numbers, [me, 3 * me + 1000, 3 * me + 1007, me / 2]);
  assert.ok(values(locals).some((value) => /^[\d.]+$/.test(value)));
  assert.ok(values(locals).some((value) => /^[\d.]+ \(spilled\)$/.test(value)));
  assert.match(locals.late.value, /^<dead: not assigned/);
  for (const { name, value } of Object.values(locals)) {
    assert.equal(await client.value(name, "hover"), value);
    assert.equal(await client.value(name, "watch"), value);
  }
  const inline = await client.customRequest("warpdbg/inlineValues", { frameId: (await client.top()).id });
  const shown = (inline.body as { values: { line: number; text: string }[] }).values;
  for (const [name, marker] of [["late", "int late"], ["wide", "double wide"]]) {
    const expected = { line: lineOf(net, marker), text: `${name} = ${locals[name].value}` };
    assert.deepEqual(shown.find(({ text }) => text.startsWith(name)), expected);
  }
});

test("one thread row follows the focus, and old references go stale", async (t) => {
  const { client } = await openDump(t, "net_G.line31");
  const [frame, reference] = [await client.top(), await client.scopeReference("Locals")];
  const event = await client.eventAfter("warpdbg/focus", () =>
    client.stopAfter("warpdbg/focus", { to: "block 1 thread 37" }),
  );
  assert.deepEqual((event.body as { thread: number[] }).thread, [37, 0, 0]);
  assert.deepEqual((await client.customRequest("warpdbg/focus")).body, event.body);
  const names = (await client.threadsRequest()).body.threads.map(({ name }) => name);
  assert.deepEqual(names, ["block (1,0,0) thread (37,0,0)"]);
  await client.scope("Locals");
  await assert.rejects(client.scopesRequest({ frameId: frame.id }), /no frame/);
  await assert.rejects(client.children({ variablesReference: reference }), /no variable reference/);
  await assert.rejects(client.customRequest("warpdbg/focus", { to: "block 9" }), /outside the grid/);
});

test("scopes show the warp, shared memory, globals and registers", async (t) => {
  const client = await focused(t, "net_G.line31");
  const { scopes } = (await client.scopesRequest({ frameId: (await client.top()).id })).body;
  assert.deepEqual(scopes.map(({ name }) => name), ["Locals", "Warp", "Shared memory", "Globals", "Registers"]);
  const warp = await client.scope("Warp");
  assert.deepEqual(values(await client.children(warp.me)), Array.from({ length: 32 }, (_, i) => `${96 + i}`));
  assert.equal(warp.n.value, "256 in every lane");
  const lane0 = Object.values(await client.children(warp.hist))[0];
  assert.deepEqual(values(await client.children(lane0)), ["96", "97", "98", "99"]);
  assert.deepEqual(Object.keys(await client.scope("Shared memory")), ["tile"]);
  assert.equal((await client.scope("Globals")).gain.value, "{1, 2, 3, 4}");
  const register = /R\d+$/.exec((await client.scope("Locals")).me.type ?? "")?.[0];
  assert.equal(Number((await client.scope("Registers"))[`$${register}`].value), me);
});

test("arrays are paged, pointers are followed and memory is read", async (t) => {
  const client = await focused(t, "net_G.line31");
  const { tile, np } = await client.scope("Locals");
  const mid = (thread: number) => 3 * (64 + thread) + 1007;
  assert.equal(tile.indexedVariables, 64);
  const page = await client.children(tile, { filter: "indexed", start: 62, count: 10 });
  assert.deepEqual(Object.keys(page), ["[62]", "[63]"]);
  assert.deepEqual(values(page), [`${mid(62)}`, `${mid(63)}`]);
  assert.equal(await client.value(page["[63]"].evaluateName ?? ""), `${mid(63)}`);
  assert.deepEqual(await client.children(tile, { filter: "named" }), {});
  assert.equal((await client.children(np)).floor.value, "0.11");
  const slice = await client.evaluate("np->weights[8..64]");
  assert.deepEqual(values(await client.children(slice, { start: 2, count: 1 })), ["2.5"]);
  assert.deepEqual(Object.keys(await client.children(slice, { start: 2, count: 1 })), ["[10]"]);

  assert.equal((await client.read(tile.memoryReference, 8, 4)).bytes.readFloatLE(), mid(2));
  assert.equal((await client.read(np.memoryReference, 0, 4)).bytes.readInt32LE(), 8);
  assert.deepEqual(await client.read("0x10", 0, 16), { bytes: Buffer.alloc(0), missing: 16 });
});

test("a caller keeps its own variables, in its warp too", async (t) => {
  const { client } = await openDump(t, "net_G.line12");
  assert.deepEqual((await client.frames()).map(({ name }) => name), ["scale", "propagate"]);
  assert.match((await client.scope("Locals")).r.value, /^<dead: not assigned/);
  const caller = await client.scope("Locals", 1);
  assert.equal(Number.parseInt(caller.early.value), 3 * Number.parseInt(caller.me.value) + 1000);
  const lanes = values(await client.children((await client.scope("Warp", 1)).me));
  assert.ok(lanes.includes(caller.me.value));
  await client.evaluateRequest({ expression: "print early", context: "repl", frameId: (await client.frames())[1].id });
  assert.match(client.output, new RegExp(`early\\W+${Number.parseInt(caller.early.value)}`));
  assert.equal(((await client.customRequest("warpdbg/focus")).body as { function: string }).function, "scale");
});

test("disassembly is centred on the PC and padded outside the function", async (t) => {
  const { client } = await openDump(t, "net_G.line31");
  const { instructionPointerReference: memoryReference = "", line } = await client.top();
  const { body } = await client.disassembleRequest({ memoryReference, instructionOffset: -2000, instructionCount: 2003 });
  const instructions = body?.instructions ?? [];
  assert.equal(instructions.length, 2003);
  assert.equal(instructions[0].presentationHint, "invalid");
  assert.deepEqual([instructions[2000].address, instructions[2000].line], [memoryReference, line]);
  assert.ok(instructions.some(({ instruction }) => /\/\/.*R\d+ = me\b/.test(instruction)));
});

test("a fault stops on the guilty thread, with the explanation", async (t) => {
  const { client, stop } = await openDump(t, "crash_G.store");
  assert.equal(stop.reason, "exception");
  assert.equal((await client.threadsRequest()).body.threads[0].name, "block (1,0,0) thread (6,0,0)");
  assert.equal((await client.top()).line, lineOf(path.join(samples, "crash.cu"), "void bump"));
  assert.equal((await client.scope("Locals", 1)).me.value, "70");
  const { body } = await client.exceptionInfoRequest({ threadId: client.threadId });
  assert.equal(body.exceptionId, "illegal-address");
  assert.match(body.details?.stackTrace ?? "", /cells/);
});

test("the console runs commands, prefers variables, and completes both", async (t) => {
  const client = await focused(t, "net_G.line31");
  assert.equal(await client.value("n", "repl"), "256");
  assert.equal(await client.value("gain[1] + 1", "repl"), "3");
  await client.value("threads where me > 250", "repl");
  assert.match(client.output, /5 threads/);
  await client.eventAfter("stopped", () => client.value("focus thread 2", "repl"));
  assert.equal(await client.value("me"), "66");
  await assert.rejects(client.value("lnes me", "repl"), /did you mean 'lanes'/);
  const complete = async (text: string) =>
    (await client.completionsRequest({ text, column: text.length + 1 })).body.targets.map(({ label }) => label);
  assert.deepEqual(await complete("lan"), ["lanes"]);
  const { targets } = (await client.completionsRequest({ text: "why ear", column: 8 })).body;
  assert.deepEqual(targets, [{ label: "early", start: 5, length: 3 }]);
});

test("completions are those of the frame that is named", async (t) => {
  const client = await focused(t, "net_G.line12");
  const { stackFrames } = (await client.stackTraceRequest({ threadId: client.threadId })).body;
  const complete = async (text: string, level: number) => {
    const { body } = await client.completionsRequest({ text, column: text.length + 1, frameId: stackFrames[level].id });
    return body.targets.map(({ label }) => label);
  };
  assert.deepEqual(await complete("p ear", 0), []);
  assert.deepEqual(await complete("p ear", 1), ["early"]);
  assert.deepEqual(await complete("p gai", 0), ["gain"]);
  assert.deepEqual(await complete("info cuda k", 0), ["kernels"]);
});

test("a dump cannot be moved or changed, and says so", async (t) => {
  const client = await focused(t, "net_G.line31");
  assert.deepEqual(client.capabilities, { supportsStepBack: false, supportsSetVariable: false });
  const variablesReference = await client.scopeReference("Locals");
  await assert.rejects(client.nextRequest({ threadId: client.threadId }), /a dump cannot/);
  await assert.rejects(client.setVariableRequest({ variablesReference, name: "me", value: "1" }), /a dump cannot/);
  assert.equal((await client.breakAt(net, { line: 1 }))[0].verified, false);
  assert.equal((await client.children({ variablesReference })).me.value, `${me}`);
});

test("a missing source file is named in its frame", async (t) => {
  const { client } = await openDump(t, "jit_cupy", []);
  const frame = await client.top();
  assert.match(frame.name, /not found/);
  // VS Code shows no variables for a frame without a source.
  const { body } = await client.sourceRequest({ sourceReference: frame.source?.sourceReference ?? 0 });
  assert.match(body.content, /not found.*`sourceDirs`/);
  assert.doesNotMatch(client.output, /--source-dir/);
});

test("sources are found in the workspace's subfolders", async (t) => {
  const client = new Client(t, root);
  await client.open({ coreFile: "tests/fixtures/net_G.line31.nvcudmp.gz" });
  await client.stopAfter("configurationDone");
  assert.equal((await client.top()).source?.path, net);
});

test("the console keeps the frame that it has gone to", async (t) => {
  const client = await focused(t, "net_G.line12");
  const frameId = (await client.top()).id;
  const ask = async (expression: string, context = "repl") =>
    (await client.evaluateRequest({ expression, context, frameId })).body.result;
  await ask("up");
  assert.equal(await ask("me"), `${me}`);
  await assert.rejects(ask("me", "watch"), /no variable 'me' here/);
  await ask("down");
  assert.equal(await ask("k"), "0");
});

test("a new focus ends the stop before it, so that its label goes", async (t) => {
  const { client } = await openDump(t, "net_G.line31");
  const seen: string[] = [];
  ["continued", "warpdbg/focus", "stopped"].forEach((name) => client.on(name, () => seen.push(name)));
  await client.stopAfter("warpdbg/focus", { to: "block 2, thread 51" });
  assert.deepEqual(seen, ["continued", "warpdbg/focus", "stopped"]);
  assert.equal(await client.value("me"), `${2 * 64 + 51}`);
});

test("a hang points at its barrier, and a fault at its instruction", async (t) => {
  const hang = (await openDump(t, "crash_G.hang")).client;
  await hang.stopAfter("warpdbg/focus", { to: "block 0 thread 40" });
  const barrier = lineOf(path.join(samples, "crash.cu"), "__syncthreads");
  assert.equal((await hang.top()).line, barrier);
  const bare = (await openDump(t, "crash_O3.hang", [])).client;
  await bare.stopAfter("warpdbg/focus", { to: "block 0 thread 40" });
  assert.equal((await bare.top()).name, `stall (crash.cu:${barrier}, not found)`);
  const { client } = await openDump(t, "crash_O3.store");
  const memoryReference = (await client.top()).instructionPointerReference ?? "";
  const { body } = await client.disassembleRequest({ memoryReference, instructionOffset: -50, instructionCount: 100 });
  const marked = body?.instructions.filter(({ instruction }) => instruction.includes("faulted"));
  assert.match(marked?.map(({ instruction }) => instruction).join("\n") ?? "", /^(LDG|STG).*$/);
});

test("a failed restart leaves the session as it was", async (t) => {
  const client = await focused(t, "net_G.line31");
  const program = path.join(root, "tests/fixtures/net_G.line31.nvcudmp.gz");
  await client.stopAfter("restart", { arguments: { program } });
  assert.match(client.output, /Not restarted.*attribute `coreFile`/);
  assert.equal(await client.value("me"), `${me}`);
});

test("a menu's command is no variable's name", async (t) => {
  const { client } = await openDump(t, "reruns_O3.symbols");
  await client.customRequest("warpdbg/command", { line: "origin" });
  assert.match(client.output, /byte 148 of shifts is 99999/);
  assert.doesNotMatch(client.output, /--twin/);
  await client.stopAfter("warpdbg/command", { line: "rerun" });
  assert.equal(client.capabilities.supportsStepBack, true);
  await client.customRequest("warpdbg/command", { line: "origin arg0" });
  assert.match(client.output, /an argument of the launch/);
});
