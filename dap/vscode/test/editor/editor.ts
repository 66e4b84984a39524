// VS Code in a browser, through code-server, with the packaged extension and a copy of `workspace`.

import { execFileSync, spawn } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import * as path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Browser, chromium, FrameLocator, Locator, Page } from "playwright-core";
import { binary, lineOf, root, until } from "../client";

const PATIENCE = 90_000;
const extension = path.join(root, "dap/vscode");
const sources = path.join(extension, "test/editor/workspace");

const onPath = (program: string) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();
// code-server needs the Node.js that has come with it. It gets no gallery, and so stays off the network.
const searched = [path.dirname(onPath("code-server")), path.dirname(binary), process.env.PATH];
// As if started from a terminal, it then keeps this PATH and asks no login shell.
const env = { ...process.env, PATH: searched.join(":"), VSCODE_CLI: "1", EXTENSIONS_GALLERY: "{}" };

export const marked = (file: string, marker: string) => lineOf(path.join(sources, file), marker);

function prepare(home: string): string[] {
  const settings = {
    "telemetry.telemetryLevel": "off",
    "workbench.startupEditor": "none",
    "workbench.colorTheme": "Default Dark Modern",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": true,
    "debug.openDebug": "openOnDebugBreak",
    // A view takes the focus back after a stop, which would close the picker.
    "workbench.quickOpen.closeOnFocusLost": false,
    "editor.minimap.enabled": false,
    "extensions.ignoreRecommendations": true,
  };
  mkdirSync(path.join(home, "User"));
  writeFileSync(path.join(home, "User/settings.json"), JSON.stringify(settings));
  cpSync(sources, path.join(home, "kernels"), { recursive: true });
  const folders = ["--config", path.join(home, "config.yaml"), "--user-data-dir", home, "--extensions-dir", path.join(home, "extensions")];
  execFileSync("code-server", [...folders, "--install-extension", path.join(extension, "warpdbg.vsix")], { env });
  return folders;
}

export class Editor {
  private constructor(
    readonly page: Page,
    readonly close: () => Promise<void>,
  ) {}

  static async open(): Promise<Editor> {
    const home = mkdtempSync(path.join(tmpdir(), "warpdbg-editor-"));
    const quiet = ["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust", "--disable-getting-started-override"];
    const flags = [...prepare(home), ...quiet, "--auth", "none", "--bind-addr", "127.0.0.1:0"];
    const server = spawn("code-server", flags, { detached: true, env });
    let browser: Browser | undefined;
    const close = async () => {
      await browser?.close();
      process.kill(-Number(server.pid), "SIGKILL");
      rmSync(home, { recursive: true, force: true, maxRetries: 5 });
    };
    try {
      let log = "";
      [server.stdout, server.stderr].forEach((stream) => stream.on("data", (chunk) => (log += String(chunk))));
      const address = () => /listening on (http:\S+)/.exec(log)?.[1];
      await until("code-server listens", () => address() !== undefined);
      browser = await chromium.launch({ executablePath: onPath("chromium"), args: ["--disable-gpu", "--disable-quic"] });
      const page = await browser.newPage({ viewport: { width: 1400, height: 860 } });
      page.setDefaultTimeout(PATIENCE);
      await page.goto(`${address()}?folder=${path.join(home, "kernels")}`);
      await page.getByRole("treeitem", { name: "roots.cu" }).waitFor();
      return new Editor(page, close);
    } catch (error) {
      await close();
      throw error;
    }
  }

  /** Waits for the picker to show some words, and accepts `typed` or else what it offers. */
  async answer(words: string, typed?: string): Promise<void> {
    const picker = this.page.locator(".quick-input-widget");
    await picker.getByText(words).first().waitFor();
    if (typed !== undefined) {
      await picker.locator("input").first().fill(typed);
    }
    await this.page.keyboard.press("Enter");
  }

  private async pick(typed: string, shown: string): Promise<void> {
    // A page in a view would take the key.
    await this.page.locator(".command-center").click();
    await this.page.locator(".quick-input-widget input").first().fill(typed);
    await this.page.locator(".quick-input-list .monaco-list-row", { hasText: shown }).first().click();
  }

  async command(title: string): Promise<void> {
    await this.pick(`>${title}`, title);
  }

  /** Ends any session, and opens only this file. */
  async start(file: string, line = 1): Promise<void> {
    await this.page.keyboard.press("Escape");
    const stop = this.page.locator(".debug-toolbar .codicon-debug-stop");
    if (await stop.isVisible()) {
      await stop.click();
      await stop.waitFor({ state: "hidden" });
    }
    await this.command("View: Close All Editors");
    await this.command("Remove All Breakpoints");
    await this.pick(`${file}:${line}`, file);
    await this.page.locator(".view-lines").getByText(readFileSync(path.join(sources, file), "utf8").match(/void (\w+)/)?.[1] ?? "").first().waitFor();
  }

  async expectFocus(label: string): Promise<void> {
    await this.page.locator(".statusbar-item", { hasText: label }).waitFor();
  }

  async expectLine(line: number): Promise<void> {
    await this.page.locator(".debug-call-stack .line-number", { hasText: new RegExp(`^${line}:`) }).first().waitFor();
  }

  variable(name: string): Locator {
    const label = this.page.locator(".name", { hasText: new RegExp(`^${name} ?[=:]?\\s*$`) });
    return this.page.locator(".debug-variables .monaco-list-row", { has: label }).first();
  }

  async chooseInMenu(row: Locator, item: string): Promise<void> {
    await row.click({ button: "right" });
    const entry = this.page.getByRole("menuitem", { name: item });
    await entry.hover();
    // A menu ignores a click that comes as it opens.
    await sleep(300);
    await entry.click();
  }

  problems(words: string): Locator {
    return this.page.locator(".markers-panel .monaco-list-row", { hasText: words });
  }

  /** The page of the view that was opened last. */
  view(): FrameLocator {
    return this.page.locator("iframe.webview").last().contentFrame().locator("#active-frame").contentFrame();
  }

  /** Saves a picture, if `WARPDBG_PICTURES` names a folder for them. */
  async picture(name: string): Promise<void> {
    if (process.env.WARPDBG_PICTURES) {
      await sleep(1000);
      await this.page.screenshot({ path: path.join(process.env.WARPDBG_PICTURES, `${name}.png`) });
    }
  }
}
