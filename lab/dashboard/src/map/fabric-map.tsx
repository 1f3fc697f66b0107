// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The map of a whole fabric, with its totals, its legend and a way to find any part by name.

import { Controls, type EdgeChange, type NodeChange, ReactFlow, type ReactFlowInstance } from "@xyflow/react";
import { type JSX, memo, useEffect, useMemo, useState } from "react";

import { type Fabric, type Frame, linkName, totalsOf } from "../fabric";
import { bitRate, count, rem } from "../format";
import { type Size, useSize } from "../hooks";
import {
  type Annotations,
  AnnotationsContext,
  FrameContext,
  LinkView,
  type MapEdge,
  type MapNode,
  NodeView,
  TroubleSymbol,
} from "./elements";
import { layOut } from "./layout";
import { TROUBLES, type Trouble } from "./link-look";

const NODE_TYPES = { default: NodeView };
const EDGE_TYPES = { default: LinkView };
/** With more parts than this, the Tab key skips the map. The finder reaches them all. */
const MAX_TAB_STOPS = 40;

export type Select = (id: string | undefined) => void;

interface Props {
  fabric: Fabric;
  frame: Frame | undefined;
  annotations: Annotations;
  select: Select;
}

export function FabricMap({ fabric, frame, annotations, select }: Props): JSX.Element {
  const [ref, size] = useSize();
  return (
    <section className="map" aria-label="Map">
      <TotalsRow fabric={fabric} frame={frame} />
      <div className="canvas" ref={ref}>
        <AnnotationsContext value={annotations}>
          <FrameContext value={frame}>
            {size && size.width > 0 && <Canvas fabric={fabric} size={size} select={select} />}
          </FrameContext>
        </AnnotationsContext>
      </div>
      <Legend fabric={fabric} selected={annotations.selected} select={select} />
    </section>
  );
}

const Canvas = memo(function Canvas({
  fabric,
  size,
  select,
}: {
  fabric: Fabric;
  size: Size;
  select: Select;
}) {
  const [flow, setFlow] = useState<ReactFlowInstance<MapNode, MapEdge>>();
  const { layout, nodes, edges } = useMemo(() => {
    const unit = rem();
    const layout = layOut(fabric, size, unit);
    const nodes = layout.boxes.map((box): MapNode => ({
      id: box.node.name,
      position: { x: box.x - box.width / 2, y: box.y - box.height / 2 },
      width: box.width,
      height: box.height,
      data: { box },
      ariaLabel: `${box.node.kind} ${box.node.name}`,
    }));
    const edges = layout.curves.map((curve): MapEdge => ({
      id: curve.link.id,
      source: curve.link.lower,
      target: curve.link.upper,
      data: { curve, rem: unit },
      ariaLabel: `link ${linkName(curve.link)}`,
    }));
    return { layout, nodes, edges };
  }, [fabric, size]);
  const home = useMemo(() => {
    const zoom = Math.min(1, size.width / layout.width, size.height / layout.height);
    return { zoom, x: (size.width - layout.width * zoom) / 2, y: (size.height - layout.height * zoom) / 2 };
  }, [layout, size]);
  useEffect(() => void flow?.setViewport(home), [flow, home]);

  const onChanges = (changes: Iterable<NodeChange | EdgeChange>) => {
    for (const change of changes) if (change.type === "select" && change.selected) select(change.id);
  };
  const isFocusable = nodes.length + edges.length <= MAX_TAB_STOPS;
  return (
    <ReactFlow
      nodes={nodes}
      edges={edges}
      nodeTypes={NODE_TYPES}
      edgeTypes={EDGE_TYPES}
      onInit={setFlow}
      onNodesChange={onChanges}
      onEdgesChange={onChanges}
      onPaneClick={() => select(undefined)}
      defaultViewport={home}
      minZoom={Math.min(0.5, home.zoom)}
      maxZoom={3}
      nodesDraggable={false}
      nodesConnectable={false}
      nodesFocusable={isFocusable}
      edgesFocusable={isFocusable}
      deleteKeyCode={null}
      panActivationKeyCode={null}
    >
      <Controls
        position="top-right"
        orientation="horizontal"
        showInteractive={false}
        onFitView={() => void setTimeout(() => void flow?.setViewport(home))}
      />
    </ReactFlow>
  );
});

function TroubleIcon({ trouble }: { trouble: Trouble }): JSX.Element {
  return (
    <svg className="icon" viewBox="-9 -9 18 18" aria-hidden>
      <TroubleSymbol trouble={trouble} />
    </svg>
  );
}

function TotalsRow({ fabric, frame }: { fabric: Fabric; frame: Frame | undefined }): JSX.Element {
  const { delivered, drops, pauses, marks, linksDown } = totalsOf(fabric, frame);
  const tiles: [Trouble, string, number][] = [
    ["drops", "Drops/s", drops],
    ["paused", "Pauses/s", pauses],
    ["marks", "Marks/s", marks],
    ["down", "Links down", linksDown],
  ];
  return (
    <dl className="totals">
      <div>
        <dt>Delivered</dt>
        <dd>{frame ? bitRate(delivered) : "–"}</dd>
      </div>
      {tiles.map(([trouble, name, value]) => (
        <div key={name} className={value > 0 ? trouble : ""}>
          <dt>{name}</dt>
          <dd>
            {frame ? count(value) : "–"}
            {value > 0 && <TroubleIcon trouble={trouble} />}
          </dd>
        </div>
      ))}
    </dl>
  );
}

const Legend = memo(function Legend({
  fabric,
  selected,
  select,
}: {
  fabric: Fabric;
  selected?: string;
  select: Select;
}) {
  return (
    <div className="legend">
      <span>
        <svg className="icon wide" viewBox="0 0 36 18" aria-hidden>
          <path className="wedge" d="M0,8L36,4V14L0,10Z" />
        </svg>
        Load
      </span>
      {Object.entries(TROUBLES).map(([trouble, { name }]) => (
        <span key={trouble}>
          <TroubleIcon trouble={trouble as Trouble} />
          {name}
        </span>
      ))}
      <select
        aria-label="Find a node or a link"
        value={selected ?? ""}
        onChange={(event) => select(event.target.value || undefined)}
      >
        <option value="">Find a node or a link…</option>
        <optgroup label="Nodes">
          {fabric.nodes.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </optgroup>
        <optgroup label="Links">
          {fabric.links.map((link) => (
            <option key={link.id} value={link.id}>
              {linkName(link)}
            </option>
          ))}
        </optgroup>
      </select>
    </div>
  );
});
