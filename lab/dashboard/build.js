// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Bundles the pages into build/dashboard, where the server's build finds them. A file that has not
// changed keeps its time, so that cargo does not link the server again.

import { mkdirSync, readFileSync, readdirSync, writeFileSync, existsSync } from "node:fs";

import { build } from "esbuild";

const outdir = "../../build/dashboard";

function write(path, text) {
  if (!existsSync(path) || readFileSync(path, "utf8") !== text) writeFileSync(path, text);
}

/** The name, the release and the licence files of each package that has got into a bundle. */
function licences(inputs) {
  const folders = new Set(
    inputs.flatMap((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
  );
  const describe = (folder) => {
    const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
    const files = readdirSync(folder).filter((file) =>
      /^(licen[cs]e|notice|swagger-ui-bundle.js.LICENSE)/i.test(file),
    );
    return [
      `== ${name} ${version}: ${license}\n`,
      ...files.map((file) => readFileSync(`${folder}/${file}`, "utf8")),
    ].join("\n");
  };
  return [...folders].sort().map(describe).join("\n");
}

const { outputFiles, metafile } = await build({
  entryPoints: { "sign-in": "src/sign-in/main.ts", dashboard: "src/main.tsx", docs: "src/docs.ts" },
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox115", "safari16.4"],
  legalComments: "none",
  metafile: true,
  write: false,
  logLevel: "warning",
});
mkdirSync(outdir, { recursive: true });
for (const { path, text } of outputFiles) write(path, text);
write(`${outdir}/licences.txt`, licences(Object.keys(metafile.inputs)));
