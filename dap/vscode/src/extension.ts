// Wires VS Code to `warpdbg dap`. Whatever has to be decided is decided there.

import * as vscode from "vscode";
import { FocusBar } from "./focus";
import { showInlineValues } from "./inlineValues";
import { OriginTree } from "./origins";
import { ProblemList } from "./problems";
import { pickProcess } from "./processes";
import { activeSession, expressionOf, programFor, runCommand, runProgram, VariableRow } from "./server";
import { Targets } from "./targets";
import { Views } from "./views";

export function activate(context: vscode.ExtensionContext): void {
  const [bar, problems, origins] = [new FocusBar(), new ProblemList(), new OriginTree()];
  const [targets, views] = [new Targets(context.workspaceState), new Views(context.extensionUri)];
  const answer = (job: "check" | "explain") => (activeSession() ? runInConsole(job) : targets.start({ job }));
  const commands = {
    changeFocus: () => bar.pick(),
    pickProcess,
    debug: () => targets.start({}, true),
    explain: () => answer("explain"),
    check: () => answer("check"),
    openFinding: (command: string) => problems.open(command),
    rerun: () => runInConsole("rerun"),
    rerunOff: () => runInConsole("rerun off"),
    twin: chooseTwin,
    origin: showOrigin,
    openStep: (index: number) => origins.open(index),
    showBuffer: (row?: VariableRow) => views.showBuffer(row),
    showWarp: () => views.showWarp(),
  };
  context.subscriptions.push(
    bar,
    problems,
    origins,
    views,
    vscode.debug.onDidChangeActiveDebugSession(() => bar.draw()),
    vscode.debug.registerDebugAdapterDescriptorFactory("warpdbg", { createDebugAdapterDescriptor }),
    vscode.debug.registerDebugConfigurationProvider("warpdbg", targets),
    ...[{ createDebugAdapterTracker: showInlineValues }, bar, problems, views].map((factory) =>
      vscode.debug.registerDebugAdapterTrackerFactory("warpdbg", factory),
    ),
    ...Object.entries(commands).map(([name, run]) => vscode.commands.registerCommand(`warpdbg.${name}`, run)),
  );
}

async function runInConsole(line: string): Promise<void> {
  await vscode.commands.executeCommand("workbench.panel.repl.view.focus");
  await runCommand(line);
}

async function chooseTwin(): Promise<void> {
  const chosen = await vscode.window.showOpenDialog({ title: "A -G build of the same source, or the .cu file" });
  if (chosen) {
    await runInConsole(`twin "${chosen[0].fsPath}"`);
  }
}

async function showOrigin(row?: VariableRow): Promise<void> {
  const expression = await expressionOf(row, "An expression, or nothing for the bad address of a fault");
  if (expression !== undefined) {
    await runCommand(`origin ${expression}`);
  }
}

async function createDebugAdapterDescriptor(session: vscode.DebugSession) {
  const folder = session.workspaceFolder?.uri;
  // VS Code ends the session without a word if the program is missing.
  await runProgram(folder, ["--version"]);
  return new vscode.DebugAdapterExecutable(programFor(folder), ["dap"], { cwd: folder?.fsPath });
}
