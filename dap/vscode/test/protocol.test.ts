// What a broken or careless client may send.

import assert from "node:assert/strict";
import * as path from "node:path";
import { test } from "node:test";
import { Client, openDump, samples } from "./client";

test("bad requests get errors, and the server goes on", async (t) => {
  const client = new Client(t);
  for (const body of ["{not json", "[]", '{"type":"request"}', "[".repeat(10_000)]) {
    const write = () => client.server.stdin.write(`Content-Length: ${body.length}\r\n\r\n${body}`);
    await client.eventAfter("output", write);
  }
  assert.equal(client.output.match(/cannot read a message/g)?.length, 4);
  await assert.rejects(client.send("levitate"), /no request 'levitate'/);
  await assert.rejects(client.send("stackTrace", { threadId: "one" }), /bad arguments/);
  await assert.rejects(client.send("continue"), /nothing is being debugged/);
  await assert.rejects(client.send("launch", {}), /`program`/);
  await assert.rejects(client.send("launch", { program: "./no such" }), /no such/);
  await assert.rejects(client.send("launch", { coreFile: path.join(samples, "net.cu") }), /not a GPU core dump/);
  await assert.rejects(client.send("attach", { processId: -1 }), /not a process id/);
  assert.equal((await client.initializeRequest()).body?.supportsLogPoints, true);
});

test("a stream that has lost its framing ends the server cleanly", async (t) => {
  for (const bytes of ["hello\r\n", "Content-Length: 99999999999\r\n\r\n", "Content-Length: x\r\n\r\n"]) {
    const client = new Client(t);
    await client.eventAfter("output", () => client.server.stdin.write(bytes));
    assert.equal(await client.exitCode(), 0);
  }
});

test("extreme numbers are refused or bounded", async (t) => {
  const { client } = await openDump(t, "net_G.line31");
  const { tile } = await client.scope("Locals");
  const huge = Number.MAX_SAFE_INTEGER;
  assert.deepEqual(await client.children(tile, { start: huge, count: huge }), {});
  await assert.rejects(client.children({ variablesReference: -huge }), /no variable reference/);
  await assert.rejects(client.sourceRequest({ sourceReference: 0 }), /no source/);
  await assert.rejects(client.send("readMemory", { memoryReference: "0x0", offset: -1, count: 1 }), /memory reference/);
  const read = await client.send("readMemory", { memoryReference: "0xffffffffffffffff", count: huge });
  assert.equal((read.body as { data: string }).data, "");
  const { body } = await client.completionsRequest({ text: "é😀", column: 3 });
  assert.ok(Array.isArray(body.targets));
  await assert.rejects(client.send("launch", { program: "true" }), /already has its program/);
});

test("lines can be counted from 0", async (t) => {
  const lineWith = async (linesStartAt1: boolean) => {
    const client = new Client(t);
    await client.initializeRequest({ adapterID: "warpdbg", linesStartAt1 });
    await client.send("launch", { recording: path.join(samples, "demo.wdr") });
    await client.stopAfter("configurationDone");
    return (await client.top()).line;
  };
  assert.equal(await lineWith(false), (await lineWith(true)) - 1);
});
