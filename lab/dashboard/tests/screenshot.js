// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Takes the README's picture: an incast across a leaf-spine fabric that has lost an uplink.

import { setTimeout as pause } from "node:timers/promises";

import { Stage, button, example, linkShows, select } from "./harness.js";

/** The charts get this much history before and after each change. */
const SCENE_MS = 15_000;

const stage = await Stage.open();
try {
  await stage.startLab(
    example("leaf-spine").replace("format = 1", '$&\ncable = { rate = "500Mbit", buffer = "256KiB" }'),
  );
  const page = await stage.page({ viewport: { width: 1440, height: 810 } });
  await button(page, "Start traffic").click();
  await linkShows(page, "leaf1:0", "drops");
  await pause(SCENE_MS);
  await button(page, "PFC everywhere off").click();
  await pause(SCENE_MS);
  await select(page, "spine1:9");
  await button(page, "Pull the cable").click();
  await button(page, "Close").click();
  await pause(SCENE_MS);
  await page.screenshot({ path: "/src/docs/dashboard.png" });
} finally {
  await stage.close();
}
