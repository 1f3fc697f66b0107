// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Labs of several switches, live and in virtual time.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { PROJECTOR, Stage, button, example, linkShows, look, select, waitUntil } from "./harness.js";

let stage, page;

before(async () => (stage = await Stage.open()));
afterEach(async () => {
  await page?.close();
  await stage.cnuas("lab down");
});
after(() => stage.close());

async function bytesSentBy(name) {
  const ports = await stage.json(`switch ports ${name}:all`);
  return ports.reduce((sum, it) => sum + it.counters.tx_bytes, 0);
}

test("traffic moves to the other spine when a cable is pulled, and comes back", async () => {
  await stage.startLab(example("leaf-spine").replace("format = 1", '$&\ncable = { rate = "500Mbit" }'));
  page = await stage.page({ viewport: PROJECTOR });
  await page.getByLabel("Pattern").selectOption("permutation");
  await button(page, "Start traffic").click();
  const carries = (id) => linkShows(page, id, "busy", "drops");
  await Promise.all(["spine1:8", "spine1:9", "spine2:8", "spine2:9"].map(carries));

  await select(page, "spine1:8");
  await button(page, "Pull the cable").click();
  await linkShows(page, "spine1:8", "down");
  await linkShows(page, "spine1:9", "idle");
  const [first, other] = [await bytesSentBy("spine1"), await bytesSentBy("spine2")];
  await waitUntil(
    "spine2 has carried 100 MB more",
    async () => (await bytesSentBy("spine2")) > other + 100e6,
  );
  assert.ok((await bytesSentBy("spine1")) < first + 100e3);
  await carries("spine2:8");
  await look(page, "pulled-cable");

  await button(page, "Plug the cable in").click();
  await carries("spine1:8");
  await select(page, "spine1");
  await button(page, "Pull all cables").waitFor();
  await look(page, "switch");
});

test("InfiniBand shows LIDs, the master, partitions and a route, and a description stays text", async () => {
  const markup = "<script>alert(1)</script><img src=x onerror=alert(2)>";
  // Two of the example's guests are enough, and they boot sooner.
  await stage.startLab(example("two-racks-ib").split('[[guest]]\nname = "vm-c"')[0] + "gpus = 1\n");
  await stage.cnuas("switch partition 0x10 --full vm-a --limited vm-b");
  await stage.cnuas(
    "vm exec vm-b -- sh -c",
    'printf %s "$0" >/sys/class/infiniband/cnuas0/node_desc',
    markup,
  );
  page = await stage.page();

  await page.getByText("The master is rack1").waitFor();
  await page.getByRole("row", { name: "0x0010 vm-a vm-b" }).waitFor();
  const lid = Number(await stage.cnuas("vm exec vm-b -- cat /sys/class/infiniband/cnuas0/ports/1/lid"));
  await page.locator(".node", { hasText: `vm-bLID ${lid}` }).waitFor();
  await waitUntil("the route has three links", async () => (await page.locator(".halo.route").count()) === 3);
  const hops = await stage.json("switch path vm-a vm-b");
  assert.deepEqual(
    hops.map((it) => it.switch),
    ["rack1", "rack2"],
  );
  await page.getByRole("cell", { name: markup }).waitFor();
  await look(page, "infiniband");

  await select(page, "vm-b");
  await page.getByRole("tabpanel").getByText(markup).waitFor();
  assert.equal(await page.locator("main script, main img").count(), 0);
  await page.getByRole("tab", { name: "GPUs" }).click();
  await page.getByText("No process uses it.").waitFor();
  await page.getByText("up, on rack2:0").waitFor();
  await look(page, "gpus");
  await button(page, "Pull CnuasLink").click();
  await page.getByText("down, on rack2:0").waitFor();
  await button(page, "Plug CnuasLink in").click();
  await page.getByText("up, on rack2:0").waitFor();
});

test("a map of 128 hosts shows every link, and follows a fault", async () => {
  await stage.startLab(await stage.cnuas("lab generate fat-tree --k 8 --simulated"));
  page = await stage.page({ viewport: PROJECTOR });
  await page.getByLabel("Pattern").selectOption("permutation");
  await button(page, "Start traffic").click();
  await page.locator("[data-state=busy]").first().waitFor({ state: "attached" });
  assert.equal(await page.locator(".node.host").count(), 128);
  assert.equal(await page.locator("[data-link]").count(), 384);
  await stage.cnuas("switch fault core1:0 --down");
  await linkShows(page, "core1:0", "down");
  await page.screenshot({ path: "/src/build/screenshots/128-hosts.png" });
});

test("the slider moves a simulation's map through virtual time", async () => {
  page = await stage.page();
  await button(page, "Simulate failing-spine").click();
  const [slider, linksDown] = [page.getByLabel("Virtual time"), page.locator("[data-state=down]")];
  await slider.press("Home");
  assert.equal(await linksDown.count(), 0);
  await waitUntil("the spine has failed", async () => {
    await slider.press("PageUp");
    return (await linksDown.count()) > 0;
  });
  await look(page, "simulation");
  const before = await slider.inputValue();
  await button(page, "Play").click();
  await waitUntil("time has moved", async () => (await slider.inputValue()) !== before);
});

test("a mistake in a lab file is shown with its line", async () => {
  page = await stage.page();
  await page.getByLabel("Lab file", { exact: true }).fill("format = 1\n[[guest]]\nmemroy = '1G'");
  await button(page, "Start own").click();
  await page
    .getByRole("alert")
    .filter({ hasText: /line 3.*memroy/s })
    .waitFor();
  await look(page, "own-file");
});
