// Finds the warpdbg program, and sends commands to a session.

import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import * as vscode from "vscode";

export function programFor(folder?: vscode.Uri): string {
  // VS Code fills these in for launch.json, but not for settings.
  return vscode.workspace
    .getConfiguration("warpdbg", folder)
    .get<string>("path", "warpdbg")
    .replaceAll("${workspaceFolder}", () => folder?.fsPath ?? ".")
    .replace(/^~(?=\/)|\$\{userHome\}/g, homedir);
}

/** Runs warpdbg to its end, and returns what it has printed. */
export async function runProgram(folder: vscode.Uri | undefined, words: string[], input = ""): Promise<string> {
  const running = promisify(execFile)(programFor(folder), words, { cwd: folder?.fsPath });
  // The failure to start is reported below.
  running.child.stdin?.on("error", () => {}).end(input);
  const { stdout } = await running.catch((error: Error) => {
    throw new Error(`Cannot run warpdbg (${error.message}). Put it on PATH, or set warpdbg.path.`);
  });
  return stdout;
}

export function activeSession(): vscode.DebugSession | undefined {
  const session = vscode.debug.activeDebugSession;
  return session?.type === "warpdbg" ? session : undefined;
}

/** The parts of the debug API that came with VS Code 1.90. */
export const newerApi = vscode.debug as {
  activeStackItem?: { frameId?: number };
  onDidChangeActiveStackItem?: vscode.Event<unknown>;
};

/** Runs one of warpdbg's commands in the selected frame. Its answer goes to the debug console. */
export async function runCommand(line: string, session = activeSession()): Promise<void> {
  const frameId = session === activeSession() ? newerApi.activeStackItem?.frameId : undefined;
  try {
    await session?.customRequest("warpdbg/command", { line, frameId });
  } catch (error) {
    void vscode.window.showWarningMessage((error as Error).message);
  }
}

/** The row that the Variables view passes to a command of its menu. */
export interface VariableRow {
  variable?: { evaluateName?: string };
}

export async function expressionOf(row: VariableRow | undefined, prompt: string): Promise<string | undefined> {
  return row?.variable?.evaluateName ?? vscode.window.showInputBox({ prompt });
}
