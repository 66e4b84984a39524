// Asks how to launch one kernel of a file that has no `main`.

import * as vscode from "vscode";

/** One kernel in the answer of `warpdbg __outline`. */
export interface Kernel {
  name: string;
  firstLine: number;
  lastLine: number;
  isTemplate: boolean;
  parameters: string[];
  /** Arguments to start from. */
  arguments: string[];
}

interface Answers {
  name: string;
  shape: string;
  args: string;
}

const SIZE = String.raw`(\d+|\(\d+(?:,\d+){0,2}\))`;
const SHAPE = new RegExp(`^(?:<<<)?${SIZE},${SIZE}(?:,(\\d+))?(?:>>>)?$`);

function shapeOf(text: string): { grid: number[]; block: number[]; shared: number } | undefined {
  const found = SHAPE.exec(text.replace(/\s/g, ""));
  const sides = (size: string) => size.replace(/[()]/g, "").split(",").map(Number);
  return found ? { grid: sides(found[1]), block: sides(found[2]), shared: Number(found[3] ?? 0) } : undefined;
}

/** Returns the attributes of a launch, or nothing if the user gives up. The answers are offered again next time. */
export async function askForLaunch(file: string, kernel: Kernel, memory: vscode.Memento): Promise<object | undefined> {
  const title = `${kernel.name}(${kernel.parameters.join(", ")})`;
  const key = `${file}: ${title}`;
  const first = { name: `${kernel.name}<float>`, shape: "<<<1, 32>>>", args: kernel.arguments.join(" ") };
  const last = memory.get<Answers>(key, first);
  const ask = (options: vscode.InputBoxOptions) => vscode.window.showInputBox({ title, ignoreFocusOut: true, ...options });
  const name = kernel.isTemplate ? await ask({ value: last.name, prompt: "The template's instance" }) : kernel.name;
  if (name === undefined) {
    return undefined;
  }
  const shape = await ask({
    value: last.shape,
    prompt: "Blocks, threads, and any bytes of dynamic shared memory",
    validateInput: (text) => (shapeOf(text) ? undefined : "Write <<<4, 64>>>, or <<<(4, 4), (16, 16), 1024>>>."),
  });
  if (shape === undefined) {
    return undefined;
  }
  const prompt = "The arguments: numbers, zeros:N, count:N, random:N or FILE.npy";
  const args = kernel.parameters.length > 0 ? await ask({ value: last.args, prompt }) : "";
  if (args === undefined) {
    return undefined;
  }
  await memory.update(key, { name, shape, args });
  return { program: file, kernel: name, args, ...shapeOf(shape) };
}
