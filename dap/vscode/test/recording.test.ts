// The recording that `warpdbg demo` replays.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import * as path from "node:path";
import { test, TestContext } from "node:test";
import { Client, lineOf, samples, values } from "./client";

const source = path.join(samples, "demo.cu");

async function replay(t: TestContext) {
  const client = new Client(t);
  await client.open({ recording: path.join(samples, "demo.wdr") });
  await client.stopAfter("configurationDone");
  return client;
}

test("stepping back shows what stepping forwards showed", async (t) => {
  const client = await replay(t);
  assert.equal(client.capabilities.supportsStepBack, true);
  assert.equal(parseInt(await client.value("me")), 37);
  const look = async () => ({ line: (await client.top()).line, locals: values(await client.scope("Locals")) });
  const seen = [];
  while ((await client.top()).line < lineOf(source, "peak -= low")) {
    seen.push(await look());
    await client.stopAfter("next");
  }
  assert.ok(seen.length > 3);
  assert.equal(parseInt(await client.value("bucket")), (37 * 1000003 + 7) % 16);
  for (const earlier of seen.reverse()) {
    await client.stopAfter("stepBack");
    assert.deepEqual(await look(), earlier);
  }
  await assert.rejects(client.stepBackRequest({ threadId: client.threadId }), /no earlier stop/);
});

test("breakpoints stop both ways, and calls are entered and left", async (t) => {
  const client = await replay(t);
  const [early, call] = [lineOf(source, "int bucket"), lineOf(source, "total += clamp")];
  const set = await client.breakAt(source, { line: early }, { line: call, condition: "block 1 thread 5 if i == 2" });
  assert.deepEqual((await client.stopAfter("continue")).hitBreakpointIds, [set[0].id]);
  assert.deepEqual((await client.stopAfter("continue")).hitBreakpointIds, [set[1].id]);
  assert.equal(parseInt(await client.value("i")), 2);
  await client.stopAfter("stepIn");
  assert.equal((await client.top()).name, "clamp");
  await client.stopAfter("stepOut");
  assert.equal((await client.top()).name, "score");
  await client.breakAt(source, { line: early });
  assert.deepEqual((await client.stopAfter("reverseContinue")).hitBreakpointIds, [set[0].id]);
  assert.equal((await client.top()).line, early);
});

test("an instruction breakpoint stops at its address", async (t) => {
  const client = await replay(t);
  await client.stopAfter("next");
  const instructionReference = (await client.top()).instructionPointerReference;
  await client.send("setInstructionBreakpoints", { breakpoints: [{ instructionReference }] });
  await client.stopAfter("restart");
  assert.equal((await client.stopAfter("continue")).reason, "instruction breakpoint");
  assert.equal((await client.top()).instructionPointerReference, instructionReference);
});

test("the source comes out of the recording, and takes log points", async (t) => {
  const client = await replay(t);
  const embedded = (await client.top()).source ?? {};
  const { body } = await client.sourceRequest({ sourceReference: embedded.sourceReference ?? 0 });
  assert.equal(body.content, readFileSync(source, "utf8"));
  const point = { line: lineOf(source, "int bucket"), condition: "me == 33", logMessage: "got {ticket}" };
  await client.setBreakpointsRequest({ source: embedded, breakpoints: [point] });
  await client.stopAfter("continue");
  assert.match(client.output, new RegExp(`thread \\(1,0,0\\): got ${33 * 1000003 + 7}`));
});

test("breakpoints from an earlier replay stay beside new ones", async (t) => {
  const earlier = (await (await replay(t)).top()).source;
  const client = await replay(t);
  const [first, second] = [lineOf(source, "int bucket"), lineOf(source, "total += clamp")];
  await client.setBreakpointsRequest({ source: { ...earlier, path: "demo.cu" }, breakpoints: [{ line: first }] });
  await client.setBreakpointsRequest({ source: (await client.top()).source ?? {}, breakpoints: [{ line: second }] });
  for (const line of [first, second]) {
    await client.stopAfter("continue");
    assert.equal((await client.top()).line, line);
  }
});

test("a breakpoint that no recorded thread comes to is not verified", async (t) => {
  const client = await replay(t);
  const line = lineOf(source, "int bucket");
  const set = await client.breakAt(source, { line }, { line: 1 }, { line, condition: "block 0" });
  assert.deepEqual(set.map(({ verified }) => verified), [true, false, false]);
  assert.match(set[1].message ?? "", /recorded stop/);
});
