// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Signing in, other sites, and a server that goes away.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, test } from "node:test";

import { Stage, button, linkShows, look } from "./harness.js";

let stage;

before(async () => {
  stage = await Stage.open();
  await stage.startLab("format = 1\n[[host]]\nname = 'h[1-2]'");
});
after(() => stage.close());

test("without the token there is only the sign-in page", async () => {
  const page = await stage.page({ address: stage.url });
  await page.getByLabel("Token").fill("guess");
  await page.keyboard.press("Enter");
  await page.getByText("That token is not this server's").waitFor();
  await look(page, "sign-in");
  await page.getByLabel("Token").fill(` ${stage.link} `);
  await page.keyboard.press("Enter");
  await linkShows(page, "switch:0", "idle");
  await page.close();
});

test("Swagger UI calls the API, with nothing from the network", async () => {
  const page = await stage.page({ address: `${stage.url}/docs#token=${stage.token}` });
  await page.getByText("List your labs").click();
  await page.getByRole("button", { name: "Execute" }).click();
  await page.locator(".live-responses-table").getByText('"running"').waitFor();
  await page.screenshot({ path: "/src/build/screenshots/docs.png" });
  await page.close();
});

test("another site's form, script, WebSocket and frame get nowhere, even in a signed-in window", async (t) => {
  const otherSite = createServer((_, response) =>
    response.setHeader("content-type", "text/html").end("<body>"),
  );
  t.after(() => otherSite.close());
  await once(otherSite.listen(0, "127.0.0.1"), "listening");
  const page = await stage.page();
  await linkShows(page, "switch:0", "idle");
  await page.goto(`http://127.0.0.1:${otherSite.address().port}/`);

  // Not even the token would help a script.
  const outcomes = await page.evaluate(
    async ({ url, token }) => {
      const headers = { Authorization: `Bearer ${token}` };
      const removal = fetch(`${url}/api/v1/labs/default`, { method: "DELETE", headers }).then(
        () => "sent",
        () => "refused",
      );
      const socket = new WebSocket(`${url.replace("http", "ws")}/api/v1/labs/default/guests/vm-a/terminal`);
      const terminal = new Promise((resolve) => {
        socket.onopen = () => resolve("open");
        socket.onerror = () => resolve("refused");
      });
      const frame = Object.assign(document.createElement("iframe"), { src: url });
      await new Promise((resolve) => document.body.appendChild(frame).addEventListener("load", resolve));
      return [await removal, await terminal];
    },
    { url: stage.url, token: stage.token },
  );
  assert.deepEqual(outcomes, ["refused", "refused"]);
  assert.match(page.frames()[1].url(), /^chrome-error:/);

  const action = `${stage.url}/api/v1/labs/default/workloads/stop`;
  const answer = page.waitForResponse(action);
  await page.evaluate((action) => {
    document.body
      .appendChild(Object.assign(document.createElement("form"), { method: "post", action }))
      .submit();
  }, action);
  assert.equal((await answer).status(), 403);
  await page.waitForURL(action);

  const rebound = await page.goto(stage.link.replace("127.0.0.1", "rebound.test"));
  assert.equal(rebound.status(), 403);
  assert.equal((await stage.json("lab list")).length, 1);
  await page.close();
});

test("the page says when the server has gone, and recovers", async () => {
  const [page, { token }, { port }] = [await stage.page(), stage, new URL(stage.url)];
  await linkShows(page, "switch:0", "idle");
  await stage.endServer();
  await page.getByRole("alert").filter({ hasText: "The server has gone" }).waitFor();
  await look(page, "server-gone");

  await stage.serve({ port, token });
  await page.getByRole("alert").waitFor({ state: "detached" });
  await button(page, "Start traffic").click();
  await linkShows(page, "switch:0", "busy", "drops");

  await stage.endServer();
  await stage.serve({ port });
  await page.getByRole("alert").filter({ hasText: "a new token" }).waitFor();
  await page.goto(stage.link);
  await page.getByRole("alert").waitFor({ state: "detached" });
  await linkShows(page, "switch:0", "idle");
});
