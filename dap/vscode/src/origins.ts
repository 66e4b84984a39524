// The steps of the last origin, in the Run and Debug side bar. Each leads to its moment.

import * as vscode from "vscode";
import { locationOf } from "./problems";
import { Origin, OriginStep } from "./protocol";
import { runCommand } from "./server";

export class OriginTree implements vscode.TreeDataProvider<OriginStep>, vscode.Disposable {
  private readonly changes = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.changes.event;
  private readonly view = vscode.window.createTreeView("warpdbg.origin", { treeDataProvider: this });
  private steps: OriginStep[] = [];
  private session?: vscode.DebugSession;
  /** The step that the kernel has gone back to. Those before it in the list lie in its future. */
  private reached = 0;
  private readonly listeners = [
    vscode.debug.onDidReceiveDebugSessionCustomEvent(({ event, body, session }) => {
      if (event === "warpdbg/origin") {
        void this.show(body as Origin, session);
      }
    }),
    vscode.debug.onDidTerminateDebugSession((session) => session === this.session && this.show()),
  ];

  private async show(origin?: Origin, session?: vscode.DebugSession): Promise<void> {
    [this.steps, this.session, this.reached] = [origin?.steps ?? [], session, 0];
    this.view.message = origin?.subject;
    this.changes.fire();
    await vscode.commands.executeCommand("setContext", "warpdbg.hasOrigin", origin !== undefined);
    if (origin) {
      await vscode.commands.executeCommand("warpdbg.origin.focus", { preserveFocus: true });
    }
  }

  getChildren(parent?: OriginStep): OriginStep[] {
    return parent ? [] : this.steps;
  }

  getTreeItem(step: OriginStep): vscode.TreeItem {
    const command = { command: "warpdbg.openStep", title: "Go to this moment", arguments: [this.steps.indexOf(step)] };
    return { label: step.text, tooltip: step.text, iconPath: new vscode.ThemeIcon("history"), command };
  }

  async open(index: number): Promise<void> {
    const { command, place } = this.steps[index];
    if (index >= this.reached) {
      this.reached = index;
      await runCommand(command, this.session);
    } else if (place) {
      const { uri, range } = locationOf(place);
      await vscode.window.showTextDocument(uri, { selection: range, viewColumn: vscode.ViewColumn.One });
    }
  }

  dispose(): void {
    vscode.Disposable.from(this.view, this.changes, ...this.listeners).dispose();
  }
}
