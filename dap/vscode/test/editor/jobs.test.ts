// A newcomer's jobs, in a real editor with no launch.json. The answers are read off the files in `workspace`.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Editor, marked } from "./editor";

let editor: Editor;
before(async () => (editor = await Editor.open()));
after(() => editor.close());

function job(name: string, work: () => Promise<void>): void {
  test(name, () => work().finally(() => editor.picture(name.replace(/\W+/g, "-"))));
}

/** Runs `roots` alone with F5, up to a breakpoint on a marked line. */
async function stopInRoots(marker: string, side = 64): Promise<void> {
  await editor.start("roots.cu", marked("roots.cu", marker));
  await editor.page.keyboard.press("F9");
  await editor.page.keyboard.press("F5");
  await editor.answer("const float *in, float *out, int side");
  await editor.answer("Blocks, threads", "<<<3, 64>>>");
  await editor.answer("The arguments", `count:64 zeros:${side * side} ${side}`);
  await editor.expectLine(marked("roots.cu", marker));
}

job("F5 debugs the open file", async () => {
  await editor.start("racy.cu");
  await editor.page.keyboard.press("F5");
  await editor.expectFocus("block (0,0,0) thread (0,0,0), on the CPU");
  await editor.variable("me").getByText("dead").waitFor();
  await editor.command("Debug: Step Over");
  await editor.expectLine(marked("racy.cu", "writes the tile"));
  await editor.variable("me").locator(".value", { hasText: /^0$/ }).waitFor();
});

job("a compile error is a problem", async () => {
  await editor.start("broken.cu");
  await editor.page.keyboard.press("F5");
  await editor.page.getByRole("button", { name: "Cancel" }).click();
  await editor.page.locator(".squiggly-error").waitFor();
  await editor.command("Problems: Focus on Problems View");
  await editor.problems("missing").getByText(`Ln ${marked("broken.cu", "lacks a name")},`).waitFor();
});

job("a check lists both sides of a race", async () => {
  const [write, read] = ["writes the tile", "reads the tile"].map((marker) => marked("racy.cu", marker));
  const open = (line: number) => editor.problems(`Ln ${line},`).getByText("open this moment").first().click();
  await editor.start("racy.cu");
  await editor.command("warpdbg: Check for NaNs, Races and Overruns");
  await editor.expectFocus("on the CPU");
  for (const line of [write, read]) {
    await open(line);
    await editor.expectLine(line);
  }
  await editor.start("racy.cu");
  await open(write);
  await editor.expectLine(write);
});

job("explain finds a fault", async () => {
  await editor.start("wild.cu");
  await editor.command("warpdbg: Explain the Crash or Hang");
  await editor.expectFocus("thread (1,0,0)");
  await editor.command("Problems: Focus on Problems View");
  await editor.problems(`Ln ${marked("wild.cu", "stores far away")},`).first().waitFor();
});

job("the buffer view leads from a NaN to its origin", async () => {
  await stopInRoots("// stores");
  await editor.command("View: Toggle Panel Visibility");
  await editor.chooseInMenu(editor.variable("tile"), "Show as a Buffer");
  const view = editor.view();
  await view.getByText("4 × 16, computed on the CPU").waitFor();
  await view.locator(".counts").getByText("3 NaNs").waitFor();
  await view.getByTitle("tile[1][3] is 4", { exact: true }).waitFor();
  await view.getByTitle("tile[0][1] is").click();
  const steps = editor.page.getByRole("tree", { name: "Origin" }).getByRole("treeitem");
  await steps.filter({ hasText: "sqrt gives NaN" }).waitFor();
  await editor.picture("buffer");
  await steps.filter({ hasText: "minus 3" }).or(steps.filter({ hasText: "plus -3" })).click();
  await editor.expectFocus("thread (1,0,0)");
  await editor.expectLine(marked("roots.cu", "float shifted"));
});

job("the buffer view marks changes among 16 million elements", async () => {
  await stopInRoots("int late", 4096);
  await editor.chooseInMenu(editor.variable("out"), "Show as a Buffer");
  const view = editor.view();
  await view.getByText("16,777,216 elements").waitFor();
  await editor.command("Debug: Step Over");
  await editor.expectLine(marked("roots.cu", "= late"));
  await editor.command("Debug: Step Over");
  await view.locator(".counts").getByText("32 changed").waitFor();
  await view.getByRole("grid").press("Control+End");
  await view.locator("#cursor").and(view.getByTitle("out[16777215] is 1 (change)")).waitFor();
  await view.getByRole("grid").press("n");
  await view.locator("#cursor").and(view.getByTitle("out[0] is")).waitFor();
});

job("the warp view moves the focus", async () => {
  await stopInRoots("// stores");
  await editor.command("warpdbg: Show the Warp");
  const view = editor.view();
  const lane = (number: number) => view.locator("#lanes tr").nth(number + 1);
  await lane(7).getByTitle("4 (recomputed)", { exact: true }).waitFor();
  await lane(7).locator(".dead").waitFor();
  await lane(7).getByText("<b>bold</b>").waitFor();
  await lane(7).click();
  await editor.expectFocus("thread (7,0,0)");
  await lane(7).and(view.locator('[aria-current="true"]:focus')).waitFor();
  await editor.page.keyboard.press("ArrowDown");
  await editor.page.keyboard.press("Enter");
  await editor.expectFocus("thread (8,0,0)");
  await view.getByRole("button", { name: "1: line" }).click();
  await editor.expectFocus("thread (40,0,0)");
  await view.getByRole("button", { name: "block 2" }).click();
  await editor.expectFocus("block (2,0,0)");
  await editor.picture("warp");
  const brightness = async () => Number(/\d+/.exec(await view.locator("body").evaluate((it) => getComputedStyle(it).color))?.[0]);
  assert.ok((await brightness()) > 128);
  await editor.command("Preferences: Toggle between Light/Dark Themes");
  await view.locator("body.vscode-light").waitFor();
  assert.ok((await brightness()) < 128);
});
