// Findings, faults and compile errors in the Problems list.

import * as vscode from "vscode";
import { Marker, Problem, Problems } from "./protocol";
import { runCommand } from "./server";

export function locationOf({ path, line }: Marker): vscode.Location {
  const file = vscode.Uri.file(path);
  const document = vscode.workspace.textDocuments.find(({ uri }) => uri.fsPath === file.fsPath);
  const text = document && line <= document.lineCount ? document.lineAt(line - 1) : undefined;
  const indentation = text?.firstNonWhitespaceCharacterIndex ?? 0;
  return new vscode.Location(file, new vscode.Range(line - 1, indentation, line - 1, Number.MAX_SAFE_INTEGER));
}

function diagnosticOf(problem: Problem): vscode.Diagnostic {
  const diagnostic = new vscode.Diagnostic(locationOf(problem).range, problem.message);
  diagnostic.source = "warpdbg";
  diagnostic.relatedInformation = problem.related?.map(
    (marker) => new vscode.DiagnosticRelatedInformation(locationOf(marker), marker.message),
  );
  if (problem.command) {
    const query = JSON.stringify([problem.command]);
    diagnostic.code = { value: "open this moment", target: vscode.Uri.parse("command:warpdbg.openFinding").with({ query }) };
  }
  return diagnostic;
}

/** Says how a check has ended, where the list alone would look like an all-clear or like nothing. */
function announce({ problems, findings, unchecked = [] }: Problems): void {
  if (problems.length > 0) {
    void vscode.commands.executeCommand("workbench.panel.markers.view.focus", { preserveFocus: true });
  } else if (findings) {
    void vscode.window.showWarningMessage("The check's findings have no source line. The debug console has them.");
  } else if (unchecked.length > 0) {
    void vscode.window.showWarningMessage(`The check found nothing, but is not complete. ${unchecked.join(" ")}`);
  } else if (findings === 0) {
    void vscode.window.showInformationMessage("The check found nothing.");
  }
}

export class ProblemList implements vscode.DebugAdapterTrackerFactory, vscode.Disposable {
  private readonly collection = vscode.languages.createDiagnosticCollection("warpdbg");
  private problems: Problem[] = [];
  /** The session that has found the problems. */
  private source?: { session: vscode.DebugSession; hasEnded: boolean };

  createDebugAdapterTracker(session: vscode.DebugSession): vscode.DebugAdapterTracker {
    const source = { session, hasEnded: false };
    return {
      onDidSendMessage: ({ event, body }: { event?: string; body: Problems }) => {
        if (event === "warpdbg/problems") {
          this.source = source;
          this.show(body.problems);
          if (body.findings !== undefined) {
            announce(body);
          }
        }
      },
      onWillStopSession: () => {
        source.hasEnded = true;
        // Only a check from the start numbers its findings alike the next time.
        if (this.source === source && session.configuration.job !== "check") {
          this.show(this.problems.map((problem) => ({ ...problem, command: undefined })));
        }
      },
    };
  }

  private show(problems: Problem[]): void {
    this.problems = problems;
    this.collection.clear();
    this.collection.set(problems.map((problem) => [vscode.Uri.file(problem.path), [diagnosticOf(problem)]] as const));
  }

  /** Goes to a finding's moment. If its session has ended, the program is checked again. */
  async open(command: string): Promise<void> {
    if (!this.source) {
      return;
    }
    const { session, hasEnded } = this.source;
    if (hasEnded) {
      const finding = command.replace("finding ", "");
      await vscode.debug.startDebugging(session.workspaceFolder, { ...session.configuration, finding });
    } else {
      await runCommand(command, session);
    }
  }

  dispose(): void {
    this.collection.dispose();
  }
}
