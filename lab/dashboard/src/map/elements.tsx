// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The map's nodes and links. React Flow gets them once, and they read their state from a context, so
// that a new frame redraws only what has changed.

import { type Edge, type EdgeProps, Handle, type Node, type NodeProps, Position } from "@xyflow/react";
import { type JSX, createContext, memo, useContext } from "react";

import { type Frame, rateOf, readLink } from "../fabric";
import { bitRate } from "../format";
import { type Box, type Curve, along, pathOf } from "./layout";
import { TROUBLES, type Trouble, isBusy, loadOf, troublesOf } from "./link-look";

export interface Annotations {
  /** The name of a node, or the identity of a link. */
  selected?: string;
  /** A second line for some nodes, such as `LID 3`. */
  captions?: Map<string, string>;
  /** The nodes that are not running. */
  absent?: Set<string>;
  /** The ports along a route. */
  route?: Set<string>;
}

export const FrameContext = createContext<Frame | undefined>(undefined);
export const AnnotationsContext = createContext<Annotations>({});

export type MapNode = Node<{ box: Box }>;
export type MapEdge = Edge<{ curve: Curve; rem: number }>;

export function NodeView({ data: { box } }: NodeProps<MapNode>): JSX.Element {
  const { selected, captions, absent } = useContext(AnnotationsContext);
  const { name, kind } = box.node;
  const caption = captions?.get(name);
  const classes = [
    "node",
    kind,
    box.isUpright && "upright",
    selected === name && "selected",
    absent?.has(name) && "absent",
  ];
  return (
    <div className={classes.filter(Boolean).join(" ")} title={caption ? `${name}: ${caption}` : name}>
      {name}
      {caption && !box.isUpright && <small>{caption}</small>}
      <Handle type="source" position={Position.Top} isConnectable={false} />
      <Handle type="target" position={Position.Bottom} isConnectable={false} />
    </div>
  );
}

export function TroubleSymbol({ trouble }: { trouble: Trouble }): JSX.Element {
  return (
    <g className={`symbol ${trouble}`}>
      <circle r={8} />
      <path d={TROUBLES[trouble].symbol} transform="scale(0.85)" />
    </g>
  );
}

export function LinkView({ data }: EdgeProps<MapEdge>): JSX.Element | null {
  const { selected, route } = useContext(AnnotationsContext);
  const frame = useContext(FrameContext);
  if (!data) return null;
  const { curve, rem } = data;
  const reading = readLink(curve.link, frame);
  const [trouble, words] = troublesOf(reading)[0] ?? [];
  const rate = rateOf(reading);
  const isSelected = selected === curve.link.id;
  const hasWords = curve.hasRoom || isSelected;
  // Acknowledgements flow against every stream, and get no arrow.
  const hasArrow = (bits: number) => curve.hasRoom && isBusy(reading) && bits > rate / 8;
  return (
    <LinkDrawing
      curve={curve}
      rem={rem}
      load={Math.round(loadOf(reading) * 10) / 10}
      state={trouble ?? (isBusy(reading) ? "busy" : "idle")}
      rate={hasWords && isBusy(reading) ? bitRate(rate) : ""}
      words={(hasWords && words) || ""}
      isUpward={hasArrow(reading.upward)}
      isDownward={hasArrow(reading.downward)}
      halo={isSelected ? "selected" : route?.has(curve.link.id) ? "route" : ""}
    />
  );
}

interface DrawingProps {
  curve: Curve;
  rem: number;
  load: number;
  state: Trouble | "busy" | "idle";
  rate: string;
  words: string;
  isUpward: boolean;
  isDownward: boolean;
  halo: string;
}

const LinkDrawing = memo(function LinkDrawing({
  curve,
  rem,
  load,
  state,
  rate,
  words,
  isUpward,
  isDownward,
  halo,
}: DrawingProps) {
  const path = pathOf(curve);
  const width = rem * (0.11 + load * (curve.hasRoom ? 0.42 : 0.2));
  const label = along(curve, curve.labelAt);
  const lines = [rate, words].filter(Boolean);
  const arrow = (t: number, turn: number) => {
    const { x, y, angle } = along(curve, t);
    return (
      <path
        className="arrow"
        d="M-5,-6L6,0L-5,6Z"
        transform={`translate(${x},${y}) rotate(${angle + turn}) scale(${(width + rem / 2) / 10})`}
      />
    );
  };
  const symbol = lines.length ? along(curve, curve.labelAt + 0.28) : label;
  const labelWidth = (Math.max(...lines.map((it) => it.length)) * 0.52 + 0.8) * rem;
  return (
    <g className={`link ${state}`} data-link={curve.link.id} data-state={state}>
      <path className="target" d={path} />
      {halo && <path className={`halo ${halo}`} d={path} strokeWidth={width + rem * 0.7} />}
      <path className="line" d={path} strokeWidth={width} />
      {isUpward && arrow(0.82, 0)}
      {isDownward && arrow(0.1, 180)}
      {state !== "busy" && state !== "idle" && (
        <g transform={`translate(${symbol.x},${symbol.y}) scale(${rem / (curve.hasRoom ? 11 : 15)})`}>
          <TroubleSymbol trouble={state} />
        </g>
      )}
      {lines.length > 0 && (
        <g className="label" transform={`translate(${label.x},${label.y - (lines.length * 1.15 * rem) / 2})`}>
          <rect
            x={-labelWidth / 2}
            y={-0.15 * rem}
            width={labelWidth}
            height={(lines.length * 1.15 + 0.3) * rem}
            rx={0.35 * rem}
          />
          {lines.map((line, index) => (
            <text key={index} y={(index * 1.15 + 0.88) * rem}>
              {line}
            </text>
          ))}
        </g>
      )}
    </g>
  );
});
