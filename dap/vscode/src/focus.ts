// The focused block and thread in the status bar, and the picker behind it.

import * as vscode from "vscode";

/** The body of the `warpdbg/focus` event. A host thread has only a label. */
interface Focus {
  label: string;
  kernel?: string;
  warp?: number;
  lane?: number;
  grid_dim?: number[];
  block_dim?: number[];
}

function launchOf({ kernel, grid_dim, block_dim }: Focus): string | undefined {
  return kernel && `${kernel}<<<(${String(grid_dim)}), (${String(block_dim)})>>>`;
}

export class FocusBar implements vscode.DebugAdapterTrackerFactory, vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem("focus", vscode.StatusBarAlignment.Left);
  private readonly focuses = new Map<string, Focus>();

  constructor() {
    this.item.name = "CUDA focus";
    this.item.command = "warpdbg.changeFocus";
  }

  createDebugAdapterTracker(session: vscode.DebugSession): vscode.DebugAdapterTracker {
    const forget = () => {
      this.focuses.delete(session.id);
      this.draw();
    };
    return {
      onDidSendMessage: (message: { event?: string; command?: string; success?: boolean; body: Focus }) => {
        if (message.event === "warpdbg/focus") {
          this.focuses.set(session.id, message.body);
          this.draw();
        } else if (message.event === "continued" || (message.command === "continue" && message.success)) {
          forget();
        }
      },
      onWillStopSession: forget,
    };
  }

  private current(): Focus | undefined {
    return this.focuses.get(vscode.debug.activeDebugSession?.id ?? "");
  }

  draw(): void {
    const focus = this.current();
    if (!focus) {
      return this.item.hide();
    }
    const launch = launchOf(focus);
    this.item.text = `$(chip) ${focus.label}`;
    this.item.tooltip = launch ? `${launch}, warp ${focus.warp} lane ${focus.lane}` : "Choose a GPU thread";
    this.item.show();
  }

  /** Asks until the server accepts the answer, since it alone knows which threads exist. */
  async pick(): Promise<void> {
    const [session, focus] = [vscode.debug.activeDebugSession, this.current()];
    if (!session || !focus) {
      return;
    }
    let value = focus.kernel ? focus.label.replace(/, (rerun )?on the CPU/, "") : "block 0 thread 0";
    let prompt = "For example: block 1 thread 37, block 2,1, or warp 1 lane 5.";
    for (;;) {
      const to = await vscode.window.showInputBox({ title: launchOf(focus), value, prompt });
      if (to === undefined) {
        return;
      }
      try {
        await session.customRequest("warpdbg/focus", { to });
        return;
      } catch (error) {
        [value, prompt] = [to, (error as Error).message];
      }
    }
  }

  dispose(): void {
    this.item.dispose();
  }
}
