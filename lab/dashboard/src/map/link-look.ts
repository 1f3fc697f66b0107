// SPDX-License-Identifier: GPL-2.0-only OR MIT

// How a link's state shows. Each state has a symbol and a kind of line as well as a colour.

import { type LinkReading, rateOf } from "../fabric";
import { bitRate, count } from "../format";

/** The symbols are paths in a square from -5 to 5, since fonts differ in what they can draw. */
export const TROUBLES = {
  down: { name: "Down", symbol: "M-4,4L4,-4M0,-5A5,5 0 1 0 0,5A5,5 0 1 0 0,-5" },
  drops: { name: "Drops", symbol: "M-4,-4L4,4M-4,4L4,-4" },
  paused: { name: "Paused", symbol: "M-2.5,-4.5V4.5M2.5,-4.5V4.5" },
  marks: { name: "ECN marks", symbol: "M0,-4.5L4.5,0L0,4.5L-4.5,0Z" },
} as const;

export type Trouble = keyof typeof TROUBLES;

/** Below this, a link carries only the chatter of idle guests. */
const IDLE_BITS_PER_SECOND = 100_000;
/** A link without a rate is drawn as full at this, on a logarithmic scale. */
const UNSHAPED_FULL = 50e9;

export function isBusy(reading: LinkReading): boolean {
  return rateOf(reading) >= IDLE_BITS_PER_SECOND;
}

/** From 0 to 1. */
export function loadOf(reading: LinkReading): number {
  if (!isBusy(reading)) return 0;
  const unshaped =
    Math.log(rateOf(reading) / IDLE_BITS_PER_SECOND) / Math.log(UNSHAPED_FULL / IDLE_BITS_PER_SECOND);
  return Math.min(1, reading.capacity ? rateOf(reading) / reading.capacity : unshaped);
}

/** The link's troubles, the worst first, each with its words. */
export function troublesOf({ isDown, drops, isPaused, marks }: LinkReading): [Trouble, string][] {
  if (isDown) return [["down", "down"]];
  const all: [boolean, Trouble, string][] = [
    [drops > 0, "drops", `${count(drops)} drops/s`],
    [isPaused, "paused", "paused"],
    [marks > 0, "marks", `${count(marks)} marks/s`],
  ];
  return all.filter(([applies]) => applies).map(([, trouble, words]) => [trouble, words]);
}

/** The link's state in words, such as `480 Mbit/s, paused`. */
export function describeLink(reading: LinkReading): string {
  const rate = isBusy(reading) ? [bitRate(rateOf(reading))] : [];
  return [...rate, ...troublesOf(reading).map(([, words]) => words)].join(", ") || "idle";
}
