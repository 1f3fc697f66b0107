// SPDX-License-Identifier: GPL-2.0-only OR MIT

// A small still picture of a topology.

import type { JSX } from "react";

import type { Schemas } from "../api";
import { fabricOf } from "../fabric";
import { layOut, pathOf } from "./layout";

export function Thumbnail({ graph }: { graph: Schemas["Graph"] }): JSX.Element {
  const { width, height, boxes, curves } = layOut(fabricOf(graph), { width: 300, height: 110 }, 4);
  return (
    <svg className="thumbnail" viewBox={`0 0 ${width} ${height}`} aria-hidden>
      {curves.map((curve) => (
        <path key={curve.link.id} d={pathOf(curve)} />
      ))}
      {boxes.map(({ node, x, y, width, height }) => (
        <rect
          key={node.name}
          className={node.kind}
          x={x - width / 2}
          y={y - height / 2}
          width={width}
          height={height}
          rx={node.kind === "switch" ? 2 : 5}
        />
      ))}
    </svg>
  );
}
