// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Real labs, the real server and headless Chromium, for the tests, the benchmark and the README's picture.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";

import axe from "axe-core";
import { chromium } from "playwright-core";

const CNUAS = "/src/build/bin/cnuas";
const SCREENSHOTS = "/src/build/screenshots";
/** Every wait ends by then, as a command of the guest tests does. */
const DEADLINE_MS = 200_000;

export const LAPTOP = { width: 1366, height: 768 };
export const PROJECTOR = { width: 1920, height: 1080 };

/** A private folder for labs, a server and a browser. All of them end with this process at the latest. */
export class Stage {
  folder = mkdtempSync("/tmp/cnuas-");
  environment = { ...process.env, CNUAS_RUN_DIR: `${this.folder}/run`, CNUAS_LAB: "", CNUAS_API_TOKEN: "" };
  /** What the pages have thrown, and what they have tried to fetch from elsewhere. */
  faults = [];

  static async open() {
    const stage = new Stage();
    mkdirSync(stage.environment.CNUAS_RUN_DIR);
    const sweep = readFileSync("/src/tests/src/sweep.sh", "utf8");
    stage.sweeper = spawn("sh", ["-c", sweep, CNUAS, stage.folder], {
      env: stage.environment,
      detached: true,
      stdio: ["pipe", "ignore", "ignore"],
    });
    await stage.serve();
    stage.browser = await chromium.launch({
      executablePath: "/usr/bin/chromium",
      args: [
        "--disable-gpu",
        "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ],
      env: { ...process.env, HOME: stage.folder },
    });
    return stage;
  }

  async close() {
    await this.browser?.close();
    await this.endServer();
    this.sweeper.stdin.end();
    await once(this.sweeper, "exit");
    assert.deepEqual(this.faults, []);
  }

  /** Starts `cnuas api`, and sets `url`, `token` and `link`. */
  async serve({ port = 0, token = "" } = {}) {
    this.server = spawn(CNUAS, ["api", "--json", `--port=${port}`], {
      env: { ...this.environment, CNUAS_API_TOKEN: token },
      stdio: ["ignore", "pipe", "ignore"],
    });
    for await (const line of createInterface(this.server.stdout))
      return Object.assign(this, JSON.parse(line));
    assert.fail("cnuas api has printed no link");
  }

  async endServer() {
    if (this.server.kill()) await once(this.server, "exit");
  }

  /** Runs `cnuas` with the words of `line` and then `more`, and returns its output. */
  async cnuas(line, ...more) {
    const options = { env: this.environment, timeout: DEADLINE_MS, maxBuffer: 1 << 26 };
    return (await promisify(execFile)(CNUAS, [...line.split(" "), ...more], options)).stdout;
  }

  async json(line) {
    return JSON.parse(await this.cnuas(`--json ${line}`));
  }

  async startLab(text) {
    writeFileSync(`${this.folder}/lab.toml`, text);
    await this.cnuas("lab up --file", `${this.folder}/lab.toml`);
  }

  /** Opens `address` in a new window, which shares nothing with earlier ones. */
  async page({ address = this.link, viewport = LAPTOP, ...options } = {}) {
    const context = await this.browser.newContext({ viewport, ...options });
    context.setDefaultTimeout(DEADLINE_MS);
    context.on("weberror", (event) => this.faults.push(event.error().stack));
    context.on("request", (request) => {
      if (!/^(data:|blob:|http:\/\/(127\.0\.0\.1|rebound\.test):)/.test(request.url()))
        this.faults.push(request.url());
    });
    const page = await context.newPage();
    page.on("dialog", (dialog) => {
      if (dialog.type() !== "confirm") this.faults.push(`a dialog: ${dialog.message()}`);
      return dialog.accept();
    });
    await page.goto(address);
    return page;
  }
}

export function example(name) {
  return readFileSync(`/src/examples/${name}.toml`, "utf8");
}

export async function waitUntil(what, condition) {
  for (const start = Date.now(); !(await condition()); await pause(100)) {
    assert.ok(Date.now() - start < DEADLINE_MS, `waited in vain until ${what}`);
  }
}

export function button(page, name) {
  return page.getByRole("button", { name, exact: true });
}

/** Selects a node, or a link by the port at its upper end. */
export function select(page, id) {
  return page.getByLabel("Find a node or a link").selectOption(id);
}

/** Waits until the map shows a link in one of these states. */
export function linkShows(page, id, ...states) {
  const selector = states.map((state) => `[data-link="${id}"][data-state="${state}"]`).join();
  return page.locator(selector).waitFor({ state: "attached" });
}

/** Saves a screenshot in each theme for people to look at, and checks both against WCAG. */
export async function look(page, name) {
  mkdirSync(SCREENSHOTS, { recursive: true });
  await page.evaluate(axe.source);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.evaluate(
      () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))),
    );
    await page.screenshot({ path: `${SCREENSHOTS}/${name}-${colorScheme}.png` });
    const { violations } = await page.evaluate(() =>
      globalThis.axe.run({
        runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"],
        resultTypes: ["violations"],
      }),
    );
    const found = violations.flatMap(({ id, nodes }) =>
      nodes.map((it) => `${id}: ${it.html} ${it.failureSummary}`),
    );
    assert.deepEqual(found, [], `${name} in the ${colorScheme} theme`);
  }
}
