// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The fabric as the map and the charts see it, whether it is live or was simulated.

import type { Schemas } from "./api";

export type PortReading = Omit<Schemas["PortInterval"], "port" | "peer" | "time_us">;

/** What every port did in one interval. */
export interface Frame {
  /** The end of the interval, in seconds. */
  time: number;
  seconds: number;
  ports: Map<string, PortReading>;
}

/** One cable. Its upper end is the one in the higher tier, and is always a switch. */
export interface Link {
  /** The port at the upper end, which is also the link's identity. */
  id: string;
  upper: string;
  lower: string;
  /** The switch ports at its ends: the upper one, and the lower one unless that end is an adapter. */
  ports: string[];
  isInfiniband: boolean;
}

export interface Fabric {
  nodes: Schemas["Node"][];
  links: Link[];
}

export function fabricOf({ nodes, edges }: Schemas["Graph"]): Fabric {
  const links = edges.flatMap((edge) => {
    const [one, other] = edge.ends.map((index) => nodes[index]);
    if (!one || !other) return [];
    const isDownward = one.tier >= other.tier;
    return edge.cables.map((ends): Link => {
      const ports = (isDownward ? ends : ends.toReversed()).filter((it) => it !== null);
      const [upper, lower] = isDownward ? [one.name, other.name] : [other.name, one.name];
      return { id: ports[0] ?? "", upper, lower, ports, isInfiniband: edge.is_infiniband };
    });
  });
  return { nodes, links };
}

export function linkName(link: Link): string {
  return `${link.ports[1] ?? link.lower} – ${link.id}`;
}

/** Rates in bit/s, and events in each second. */
export interface LinkReading {
  upward: number;
  downward: number;
  capacity: number | undefined;
  queuedBytes: number;
  isDown: boolean;
  isPaused: boolean;
  pauses: number;
  marks: number;
  drops: number;
}

export function readLink(link: Link, frame: Frame | undefined): LinkReading {
  const ends = link.ports.flatMap((port) => frame?.ports.get(port) ?? []);
  const sum = (key: "pauses" | "marks" | "drops" | "queued_bytes") =>
    ends.reduce((total, end) => total + end[key], 0);
  const capacities = ends.flatMap((end) => end.link_gbps ?? []);
  const seconds = frame?.seconds ?? 1;
  return {
    upward: (ends[0]?.rx_gbps ?? 0) * 1e9,
    downward: (ends[0]?.tx_gbps ?? 0) * 1e9,
    capacity: capacities.length ? Math.min(...capacities) * 1e9 : undefined,
    queuedBytes: sum("queued_bytes"),
    isDown: ends.some((end) => !end.link_up),
    isPaused: ends.some((end) => end.paused || end.pauses > 0),
    pauses: sum("pauses") / seconds,
    marks: sum("marks") / seconds,
    drops: sum("drops") / seconds,
  };
}

/** The busier direction's rate. */
export function rateOf(reading: LinkReading): number {
  return Math.max(reading.upward, reading.downward);
}

export interface Totals {
  /** What has reached guests and hosts. */
  delivered: number;
  pauses: number;
  marks: number;
  drops: number;
  linksDown: number;
}

/** Each frame belongs to one fabric, and the charts ask for every frame again and again. */
const knownTotals = new WeakMap<Frame, Totals>();

export function totalsOf({ links }: Fabric, frame: Frame | undefined): Totals {
  const known = frame && knownTotals.get(frame);
  if (known) return known;
  const totals = { delivered: 0, pauses: 0, marks: 0, drops: 0, linksDown: 0 };
  for (const link of links) {
    const reading = readLink(link, frame);
    totals.delivered += link.ports.length === 1 ? reading.downward : 0;
    totals.pauses += reading.pauses;
    totals.marks += reading.marks;
    totals.drops += reading.drops;
    totals.linksDown += Number(reading.isDown);
  }
  if (frame) knownTotals.set(frame, totals);
  return totals;
}
