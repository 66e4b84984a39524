// Each variable's value, at the end of the line that last named it.

import * as vscode from "vscode";

interface InlineValues {
  values: { line: number; text: string }[];
}

/** Any provider turns VS Code's own inline values off, so ours lasts only as long as its session. */
export function showInlineValues(session: vscode.DebugSession): vscode.DebugAdapterTracker {
  const provider = vscode.languages.registerInlineValuesProvider(["cuda-cpp", "cpp", "c"], {
    async provideInlineValues(document, _viewport, { frameId }) {
      // At the first stop, VS Code may not have told us yet which session is active.
      if ((vscode.debug.activeDebugSession ?? session).id !== session.id) {
        return [];
      }
      const answer = (await session.customRequest("warpdbg/inlineValues", { frameId })) as InlineValues;
      return answer.values
        .filter(({ line }) => line <= document.lineCount)
        .map(({ line, text }) => new vscode.InlineValueText(document.lineAt(line - 1).range, text));
    },
  });
  const dispose = () => void provider.dispose();
  return { onWillStopSession: dispose, onExit: dispose };
}
