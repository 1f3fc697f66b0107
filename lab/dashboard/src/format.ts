// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Numbers as people read them.

const DECIMAL = ["", "k", "M", "G", "T"];
const BINARY = ["", "Ki", "Mi", "Gi", "Ti"];

function scaled(value: number, base: number, prefixes: string[]): [string, string] {
  let index = 0;
  // The threshold keeps a value from being rounded up to four digits.
  for (; value >= 999.5 && index < prefixes.length - 1; index++) value /= base;
  return [String(Number(value.toPrecision(3))), prefixes[index] ?? ""];
}

export function count(value: number): string {
  return scaled(value >= 10 ? Math.round(value) : Number(value.toFixed(1)), 1000, DECIMAL).join("");
}

export function bitRate(bitsPerSecond: number): string {
  return `${scaled(Math.round(bitsPerSecond), 1000, DECIMAL).join(" ")}bit/s`;
}

export function bytes(value: number): string {
  return `${scaled(value, 1024, BINARY).join(" ")}B`;
}

export function duration(seconds: number): string {
  return seconds === 0 ? "0" : `${scaled(seconds * 1e9, 1000, ["n", "µ", "m", ""]).join("\u00a0")}s`;
}

export function plural(number: number, noun: string, nouns = `${noun}s`): string {
  return `${number} ${number === 1 ? noun : nouns}`;
}

/** Pixels in one `rem`, which grows with the window so that a projector's picture stays readable. */
export function rem(): number {
  return parseFloat(getComputedStyle(document.documentElement).fontSize);
}
