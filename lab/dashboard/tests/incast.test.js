// SPDX-License-Identifier: GPL-2.0-only OR MIT

// A lecture's first minutes, on the incast example. Each test goes on from the one before.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { Stage, button, linkShows, look, waitUntil } from "./harness.js";

const TO_RECEIVER = "switch:0";
let stage, page;

before(async () => {
  stage = await Stage.open();
  page = await stage.page();
});
after(() => stage.close());

async function receiversPort() {
  const [{ counters }] = await stage.json("switch ports vm-a");
  return { bytes: counters.tx_bytes, drops: counters.drops.buffer_full };
}

test("with no lab, the page offers the examples and starts one", async () => {
  await button(page, "Start incast").waitFor();
  assert.ok(!page.url().includes(stage.token), "an audience could read the token");
  await look(page, "home");
  await button(page, "Start incast").click();
  await page.getByRole("progressbar").waitFor();
  await page.screenshot({ path: "/src/build/screenshots/starting.png" });
  await linkShows(page, TO_RECEIVER, "idle");
  assert.deepEqual(
    (await stage.json("vm list")).map((it) => it.state),
    ["up", "up", "up", "up"],
  );
});

test("an incast drops frames, and the failures say why", async () => {
  await button(page, "Start traffic").click();
  await linkShows(page, TO_RECEIVER, "drops");
  assert.ok((await receiversPort()).drops > 0);
  await waitUntil("the page has the remedy of cnuas explain", async () => {
    const [entries, shown] = [await stage.json("explain"), await page.locator(".failures").innerText()];
    return entries.some((it) => it.port === TO_RECEIVER && shown.includes(it.remedy.replaceAll("`", "")));
  });
  await look(page, "incast");
});

test("PFC from the page stops the drops", async () => {
  await button(page, "PFC everywhere off").click();
  await page.getByRole("button", { name: "PFC everywhere on", pressed: true }).waitFor();
  await linkShows(page, "switch:1", "paused");
  await linkShows(page, TO_RECEIVER, "busy");
  const first = await receiversPort();
  await waitUntil(
    "100 MB more have arrived",
    async () => (await receiversPort()).bytes > first.bytes + 100e6,
  );
  assert.equal((await receiversPort()).drops, first.drops);
  await page.locator(".totals > div", { hasText: /^Drops\/s0$/ }).waitFor();
  await look(page, "incast-with-pfc");
});

test("a link can be shaped, broken and captured", async () => {
  await page.locator(`[data-link="${TO_RECEIVER}"] .label`).click();
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    button(page, "Download a capture").click(),
  ]);
  const capture = readFileSync(await download.path());
  assert.equal(capture.readUInt32LE(0), 0x0a0d0d0a, "pcapng's first block");
  assert.ok(capture.length > 100_000);

  await page.getByLabel("rate").fill("fast");
  await button(page, "Shape").click();
  await page
    .getByRole("alert")
    .filter({ hasText: /^rate: "fast" is not a rate.*like 10Gbit$/ })
    .waitFor();
  await look(page, "link");
  await page.getByLabel("rate").fill(" 200 Mbit ");
  await button(page, "Shape").click();
  const settings = async () => (await stage.json("switch ports vm-a"))[0].settings;
  await waitUntil("the link is shaped", async () => (await settings()).shaping.rate === "200Mbit");
  await page.getByRole("alert").waitFor({ state: "detached" });
  await page.getByLabel("loss").fill("1%");
  await button(page, "Break").click();
  await waitUntil("the link loses frames", async () => (await settings()).fault?.loss === "1%");
  await linkShows(page, TO_RECEIVER, "drops");
});

test("a guest shows its adapter, queue pairs and console", async () => {
  await page.getByRole("group", { name: "guest vm-a" }).click();
  const panel = page.getByRole("tabpanel");
  await panel.getByText("received_bytes").waitFor();
  await look(page, "guest");
  await page.getByRole("tab", { name: "Queue pairs" }).click();
  await panel
    .getByRole("cell", { name: "RTR" })
    .or(panel.getByRole("cell", { name: "RTS" }))
    .first()
    .waitFor();
  await look(page, "queue-pairs");
  await button(page, "Stop traffic").click();
  await linkShows(page, TO_RECEIVER, "idle");
  await page.getByRole("tab", { name: "Console" }).click();
  await stage.cnuas("vm exec vm-a -- sh -c", "echo a line for the console >/dev/console");
  await panel.getByText("a line for the console").waitFor();
  await look(page, "console");
});

test("the keyboard alone reaches a terminal, runs a command in it, and leaves it", async () => {
  await button(page, "Close").click();
  const tabTo = (name) =>
    waitUntil(`Tab has reached ${name}`, async () => {
      await page.keyboard.press("Tab");
      return (
        name ===
        (await page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent))
      );
    });
  await tabTo("guest vm-b");
  await page.keyboard.press("Enter");
  await tabTo("Terminal");
  await page.keyboard.press("Enter");
  await page.getByText("root@vm-b").first().waitFor();
  await page.keyboard.type("ibv_devinfo | grep state; echo $((6 * 7)) >/tmp/answer; echo written$?\n");
  await page.getByText("PORT_ACTIVE").waitFor();
  await page.getByText("written0").waitFor();
  assert.equal(await stage.cnuas("vm exec vm-b -- cat /tmp/answer"), "42\n");
  await look(page, "terminal");
  await page.keyboard.type("exit 3\n");
  await page.getByText("The shell has ended: exit 3").waitFor();
  await page.keyboard.press("Shift+Tab");
  assert.equal(await page.locator(".terminal-holder :focus").count(), 0);
});

test("the page stops the lab", async () => {
  await button(page, "Stop lab").click();
  await button(page, "Start incast").waitFor();
  assert.deepEqual(await stage.json("lab list"), []);
});
