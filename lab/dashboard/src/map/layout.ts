// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Puts the nodes in tiers, with the guests and hosts at the bottom, and runs the links between them.

import type { Schemas } from "../api";
import type { Fabric, Link } from "../fabric";
import type { Size } from "../hooks";

export interface Point {
  x: number;
  y: number;
}

/** A node's centre and size. */
export interface Box extends Point, Size {
  node: Schemas["Node"];
  /** Whether it stands on end, because its tier is too crowded for names to lie side by side. */
  isUpright: boolean;
}

/** A quadratic curve from a link's lower end to its upper end. */
export interface Curve {
  link: Link;
  points: [Point, Point, Point];
  /** How far along the curve the label goes. */
  labelAt: number;
  /** Whether its neighbours leave room for words. Otherwise it gets only symbols. */
  hasRoom: boolean;
}

export interface Layout extends Size {
  boxes: Box[];
  curves: Curve[];
}

// These sizes are in rem.
const CHARACTER_WIDTH = 0.62;
const NODE_HEIGHT = 2.5;
const MIN_MACHINE_PITCH = 1.1;
const MIN_SWITCH_PITCH = 1.9;
const MAX_PITCH = 26;
const LABEL_WIDTH = 6.5;
const MIN_TIER_PITCH = 6;
const MAX_TIER_PITCH = 19;
/** From the edge of the map to the middle of the nearest tier, and what an arch above that adds. */
const MARGIN = 4;
const ARCH_MARGIN = 2;

/** The nodes of each tier from the top down. Machines are in the order of their first switches. */
function tiersOf({ nodes, links }: Fabric): Schemas["Node"][][] {
  const order = new Map(nodes.map((node, index) => [node.name, index]));
  const firstSwitch = new Map(links.toReversed().map((link) => [link.lower, order.get(link.upper) ?? 0]));
  const rank = (node: Schemas["Node"]) => (node.tier === 0 ? (firstSwitch.get(node.name) ?? 0) : 0);
  const numbers = [...new Set(nodes.map((node) => node.tier))].sort((a, b) => b - a);
  return numbers.map((tier) => nodes.filter((node) => node.tier === tier).sort((a, b) => rank(a) - rank(b)));
}

/** Fills `space` if the fabric fits. A larger fabric gets a larger layout of the same shape. */
export function layOut(fabric: Fabric, space: Size, rem: number): Layout {
  const tiers = tiersOf(fabric);
  const minPitch = (tier: Schemas["Node"][]) =>
    (tier[0]?.tier === 0 ? MIN_MACHINE_PITCH : MIN_SWITCH_PITCH) * rem;
  const longest = Math.max(...tiers.map((tier) => tier.length));
  const width = Math.max(
    Math.min(space.width, longest * MAX_PITCH * rem),
    ...tiers.map((tier) => tier.length * minPitch(tier)),
  );
  const isTopmost = (name: string) => tiers[0]?.some((node) => node.name === name);
  const hasArch = fabric.links.some((link) => isTopmost(link.lower));
  // The map's buttons keep their size while a larger layout is shrunk.
  const scale = Math.max(1, width / space.width);
  const top = (MARGIN + (hasArch ? ARCH_MARGIN : 0)) * rem * scale;
  const margins = top + MARGIN * rem;
  const room = space.height * scale - margins;
  const tierPitch = Math.max(
    MIN_TIER_PITCH * rem,
    Math.min(room / Math.max(1, tiers.length - 1), MAX_TIER_PITCH * Math.max(rem, width / 60)),
  );

  const boxes = tiers.flatMap((tier, row) => {
    const pitch = width / tier.length;
    const nameLength = (Math.max(5, ...tier.map((node) => node.name.length)) * CHARACTER_WIDTH + 1.4) * rem;
    const isUpright = pitch < nameLength + rem / 2;
    const size = isUpright
      ? { width: Math.min(pitch - 3, 1.8 * rem), height: nameLength - rem / 2 }
      : { width: Math.min(nameLength + 1.6 * rem, pitch - rem / 2), height: NODE_HEIGHT * rem };
    return tier.map((node, column) => ({
      node,
      isUpright,
      x: (column + 0.5) * pitch,
      y: top + row * tierPitch,
      ...size,
    }));
  });
  return {
    width,
    height: (tiers.length - 1) * tierPitch + margins,
    boxes,
    // A wide arch goes first, so that it does not strike through the labels of those below it.
    curves: curvesOf(fabric.links, boxes, width, rem).sort((a, b) => archWidth(b) - archWidth(a)),
  };
}

function archWidth({ points: [start, , end] }: Curve): number {
  return start.y === end.y ? Math.abs(start.x - end.x) : 0;
}

function groupBy(links: Link[], key: (link: Link) => unknown): Map<unknown, Link[]> {
  const groups = new Map<unknown, Link[]>();
  for (const link of links) groups.set(key(link), [...(groups.get(key(link)) ?? []), link]);
  return groups;
}

function curvesOf(links: Link[], boxes: Box[], width: number, rem: number): Curve[] {
  const boxOf = new Map(boxes.map((box) => [box.node.name, box]));
  const pairOf = (link: Link) => `${link.upper} ${link.lower}`;
  const rowOf = (link: Link) => `${boxOf.get(link.upper)?.y} ${boxOf.get(link.lower)?.y}`;
  const [pairs, rows, fans] = [
    groupBy(links, pairOf),
    groupBy(links, rowOf),
    groupBy(links, (link) => link.lower),
  ];
  return links.flatMap((link) => {
    const [upper, lower] = [boxOf.get(link.upper), boxOf.get(link.lower)];
    const parallel = pairs.get(pairOf(link)) ?? [];
    if (!upper || !lower) return [];
    const start = { x: lower.x, y: lower.y - lower.height / 2 };
    const place = parallel.indexOf(link);
    const isLevel = upper.y === lower.y;
    const end = { x: upper.x, y: isLevel ? start.y : upper.y + upper.height / 2 };
    const middle = { x: (start.x + end.x) / 2, y: (start.y + end.y) / 2 };
    // A link within a tier arches over it, and parallel cables bow apart.
    const control = isLevel
      ? {
          x: middle.x,
          y: middle.y - Math.min(2 * rem + Math.abs(start.x - end.x) / 7, 8 * rem) - place * 2 * rem,
        }
      : { x: middle.x + (place - (parallel.length - 1) / 2) * 4 * rem, y: middle.y };
    const hasRoom = width / (rows.get(rowOf(link))?.length ?? 1) >= LABEL_WIDTH * rem;
    // Links that fan out from one node cross their neighbours half way.
    const labelAt = isLevel ? 0.5 : (fans.get(link.lower)?.length ?? 0) > 1 ? 0.32 : 0.4;
    return [
      {
        link,
        points: [start, control, end],
        labelAt,
        hasRoom: hasRoom && parallel.length === 1,
      } satisfies Curve,
    ];
  });
}

export function pathOf({ points: [start, control, end] }: Curve): string {
  return `M${start.x},${start.y}Q${control.x},${control.y} ${end.x},${end.y}`;
}

/** The point at `t`, from 0 to 1, and the curve's direction there in degrees. */
export function along({ points: [start, control, end] }: Curve, t: number): Point & { angle: number } {
  const mix = (from: Point, to: Point) => ({
    x: from.x + (to.x - from.x) * t,
    y: from.y + (to.y - from.y) * t,
  });
  const [near, far] = [mix(start, control), mix(control, end)];
  return { ...mix(near, far), angle: (Math.atan2(far.y - near.y, far.x - near.x) * 180) / Math.PI };
}
