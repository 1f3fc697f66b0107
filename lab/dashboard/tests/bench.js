// SPDX-License-Identifier: GPL-2.0-only OR MIT

// What the open page costs the fabric, and how quickly a large map answers. docs/dashboard.md has the figures.

import { setTimeout as pause } from "node:timers/promises";

import { PROJECTOR, Stage, linkShows } from "./harness.js";

const ROUNDS = Number(process.argv[2] ?? 21);
const WRITE_BANDWIDTH = "ib_write_bw -F -s 65536 -D 2";

function quantile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.round(share * (values.length - 1))];
}

function report(name, values, unit, digits = 0) {
  const [low, median, high] = [0.25, 0.5, 0.75].map((share) => quantile(values, share).toFixed(digits));
  console.log(`${name.padEnd(46)} ${median} ${unit} (quartiles ${low} and ${high})`);
}

/** In MiB/s. perftest now and then fails its own calibration, and reports nothing. */
async function bandwidth(stage, attempts = 5) {
  const script = `ssh -n vm-b ${WRITE_BANDWIDTH} >/dev/null &
    until ssh -n vm-b ss -Hltn sport = 18515 | grep -q .; do :; done
    ${WRITE_BANDWIDTH} vm-b; wait`;
  const output = await stage.cnuas("vm exec vm-a -- sh -c", script);
  const figure = Number(output.match(/^ *65536 +\S+ +\S+ +(\S+)/m)?.[1]);
  if (figure > 0) return figure;
  if (attempts === 1) throw new Error(output);
  return bandwidth(stage, attempts - 1);
}

async function measureCost(stage) {
  await stage.cnuas("lab up");
  const page = await stage.page({ address: "about:blank" });
  const figures = { open: [], closed: [] };
  for (let round = 0; round < ROUNDS; round++) {
    for (const state of round % 2 ? ["open", "closed"] : ["closed", "open"]) {
      await page.goto(state === "open" ? stage.link : "about:blank");
      if (state === "open") await linkShows(page, "switch:0", "idle");
      // Loading or leaving the page keeps the browser busy for a moment.
      await pause(2000);
      figures[state].push(await bandwidth(stage));
    }
  }
  report("Bandwidth with the page closed", figures.closed, "MiB/s");
  report("Bandwidth with the page open", figures.open, "MiB/s");
  report(
    "Open, as a share of closed in the same round",
    figures.open.map((it, round) => (100 * it) / figures.closed[round]),
    "%",
    1,
  );
  await page.close();
  await stage.cnuas("lab down");
}

/** Clicks on an element, and returns the milliseconds until the next frame has been drawn. */
function timeClick(element) {
  const start = performance.now();
  element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  return new Promise((resolve) =>
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start))),
  );
}

async function measureLargeMap(stage) {
  await stage.startLab(await stage.cnuas("lab generate fat-tree --k 8 --simulated"));
  const page = await stage.page({ viewport: PROJECTOR });
  await page.getByRole("button", { name: "Start traffic" }).waitFor();
  await page.getByLabel("Pattern").selectOption("permutation");
  await page.getByRole("button", { name: "Start traffic" }).click();
  await page.locator("[data-state=busy]").first().waitFor({ state: "attached" });
  for (const [name, selector] of [
    ["node", ".node"],
    ["link", "[data-link]"],
  ]) {
    const times = [];
    for (let round = 0; round < ROUNDS; round++) {
      await pause(330);
      times.push(
        await page
          .locator(selector)
          .nth((round * 37) % 200)
          .evaluate(timeClick),
      );
    }
    report(`Selecting a ${name} among 128 busy hosts`, times, "ms");
  }
}

const stage = await Stage.open();
try {
  await measureCost(stage);
  await measureLargeMap(stage);
} finally {
  await stage.close();
}
