// The panels of the buffer view and the warp view. Their pages are in `views`, and ask through here.

import * as vscode from "vscode";
import { ViewMessage, ViewRequest } from "./protocol";
import { activeSession, expressionOf, newerApi, runCommand, VariableRow } from "./server";

/** A stop is followed at once by the editor's choice of a frame, and one reading serves both. */
const SETTLING_MILLISECONDS = 120;

/** Answers a page's request, for the session and the frame that are selected. */
type Handler = (request: ViewRequest, session: vscode.DebugSession, frameId?: number) => Thenable<unknown>;

function page(webview: vscode.Webview, root: vscode.Uri, script: string): string {
  const uri = (file: string) => webview.asWebviewUri(vscode.Uri.joinPath(root, file)).toString();
  return `<!DOCTYPE html>
    <html lang="en">
    <head>
      <meta charset="UTF-8">
      <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${webview.cspSource}; script-src ${webview.cspSource};">
      <link rel="stylesheet" href="${uri("views/style.css")}">
    </head>
    <body><script type="module" src="${uri(`out/pages/views/${script}.js`)}"></script></body>
    </html>`;
}

function bufferHandler(view: number, expression: string): Handler {
  return async ({ name, arguments: given }, session, frameId) => {
    if (name === "origin") {
      return runCommand(`origin ${(given as { element: string }).element}`, session);
    }
    if (name === "compare") {
      const filters = { Arrays: ["npy", "npz", "safetensors"] };
      const chosen = await vscode.window.showOpenDialog({ title: `Compare ${expression} with`, filters });
      return chosen && runCommand(`diff ${expression} "${chosen[0].fsPath}"`, session);
    }
    return session.customRequest(`warpdbg/${name}`, { ...given, view, expression, frameId }) as Thenable<unknown>;
  };
}

const warpHandler: Handler = ({ name, arguments: given }, session, frameId) =>
  session.customRequest(`warpdbg/${name}`, { ...given, frameId });

export class Views implements vscode.DebugAdapterTrackerFactory, vscode.Disposable {
  /** The open panels, by their titles. */
  private readonly panels = new Map<string, vscode.WebviewPanel>();
  private lastBuffer = 0;
  private frameId?: number;
  /** The panel that has moved the focus. VS Code then gives the keyboard to the source. */
  private mover?: vscode.WebviewPanel;
  private refresh?: NodeJS.Timeout;
  private readonly listener = newerApi.onDidChangeActiveStackItem?.(() => {
    if (activeSession() && newerApi.activeStackItem?.frameId !== undefined) {
      this.announceStop(newerApi.activeStackItem.frameId);
    }
  });

  constructor(private readonly root: vscode.Uri) {}

  createDebugAdapterTracker(): vscode.DebugAdapterTracker {
    const moves = ["continue", "next", "stepIn", "stepOut", "stepBack", "reverseContinue"];
    return {
      onDidSendMessage: ({ event, command, success }: { event?: string; command?: string; success?: boolean }) => {
        if (event === "stopped" || event === "invalidated") {
          this.announceStop(event === "stopped" ? undefined : this.frameId);
        } else if (event === "continued" || (success && moves.includes(command ?? ""))) {
          this.announce("running");
        }
      },
      onWillStopSession: () => this.announce("ended"),
    };
  }

  private announce(state: "stopped" | "running" | "ended"): void {
    clearTimeout(this.refresh);
    if (state === "stopped" && this.mover) {
      [...this.panels.values()].find((panel) => panel === this.mover)?.reveal();
      this.mover = undefined;
    }
    this.panels.forEach(({ webview }) => void webview.postMessage({ state } satisfies ViewMessage));
  }

  private announceStop(frameId?: number): void {
    this.frameId = frameId;
    clearTimeout(this.refresh);
    this.refresh = setTimeout(() => this.announce("stopped"), SETTLING_MILLISECONDS);
  }

  /** Shows a panel. Returns it only if it is new. */
  private open(title: string, script: string, handle: Handler): vscode.WebviewPanel | undefined {
    if (this.panels.has(title)) {
      return void this.panels.get(title)?.reveal();
    }
    const column = [...this.panels.values()][0]?.viewColumn ?? vscode.ViewColumn.Beside;
    const options = { enableScripts: true, retainContextWhenHidden: true, localResourceRoots: [this.root] };
    const panel = vscode.window.createWebviewPanel(`warpdbg.${script}`, title, column, options);
    panel.webview.html = page(panel.webview, this.root, script);
    panel.webview.onDidReceiveMessage(async (request: ViewRequest) => {
      const answer: ViewMessage = { id: request.id };
      try {
        const session = activeSession();
        answer.error = session ? undefined : "No session is running.";
        answer.body = session && (await handle(request, session, this.frameId));
        this.mover = request.name === "focus" ? panel : this.mover;
      } catch (error) {
        answer.error = (error as Error).message;
      }
      if (this.panels.get(title) === panel) {
        await panel.webview.postMessage(answer);
      }
    });
    panel.onDidDispose(() => this.panels.delete(title));
    this.panels.set(title, panel);
    return panel;
  }

  async showBuffer(row?: VariableRow): Promise<void> {
    const expression = await expressionOf(row, "An array, a pointer, or a slice such as p[0..4096]");
    if (!expression) {
      return;
    }
    const view = ++this.lastBuffer;
    // A running program's server refuses this, and frees the buffer when the session ends.
    const close = () => activeSession()?.customRequest("warpdbg/bufferClosed", { view }).then(undefined, () => {});
    this.open(`Buffer ${expression}`, "buffer", bufferHandler(view, expression))?.onDidDispose(close);
  }

  showWarp(): void {
    this.open("Warp", "warp", warpHandler);
  }

  dispose(): void {
    clearTimeout(this.refresh);
    this.listener?.dispose();
    this.panels.forEach((panel) => void panel.dispose());
  }
}
