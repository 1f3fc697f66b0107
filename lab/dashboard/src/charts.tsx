// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Charts of frames over time.

import { type JSX, useContext, useEffect, useMemo, useRef, useState } from "react";
import uPlot from "uplot";

import { type Fabric, type Frame, type Link, readLink, totalsOf } from "./fabric";
import { bitRate, bytes, count, duration, rem } from "./format";
import { useSize } from "./hooks";
import { ThemeContext, colour } from "./theme";

/** The frames to draw. A live lab has no `cursor`, and its time counts back from now. */
export interface Timeline {
  frames: Frame[];
  cursor?: number;
}

/** How much of a live lab's past is shown. */
export const LIVE_SECONDS = 60;

/** Each series of a chart has another kind of line, so that none is told by its colour alone. */
const DASHES = [[], [6, 3], [2, 3]];

interface Quantity {
  format: (value: number) => string;
  /** The axis reaches at least this far, so that an idle link's noise stays flat. */
  leastRange: number;
  /** The distances between ticks, if they are not decimal. */
  steps?: number[];
}

const BIT_RATE: Quantity = { format: bitRate, leastRange: 1e6 };
const EVENTS: Quantity = { format: count, leastRange: 10 };
const BYTES: Quantity = {
  format: bytes,
  leastRange: 4096,
  steps: Array.from({ length: 40 }, (_, index) => 2 ** index),
};

interface Series<T> {
  name: string;
  colour: string;
  value: (reading: T) => number;
}

interface ChartProps<T> {
  title: string;
  quantity: Quantity;
  series: Series<T>[];
  timeline: Timeline;
  /** One for each frame. */
  readings: T[];
}

function Chart<T>({
  title,
  quantity: { format, leastRange, steps },
  series,
  timeline: { frames, cursor },
  readings,
}: ChartProps<T>): JSX.Element {
  const [sizeRef, size] = useSize();
  const holder = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<uPlot>();
  const theme = useContext(ThemeContext);
  const isLive = cursor === undefined;
  const colours = series.map((it) => it.colour).join();

  useEffect(() => {
    if (!size?.width || !holder.current) return;
    const unit = rem();
    const axis = {
      stroke: colour("quiet"),
      font: `${0.78 * unit}px ${getComputedStyle(document.body).fontFamily}`,
      grid: { stroke: colour("border"), width: 1 },
      ticks: { show: false },
    };
    const time = (seconds: number) => (!isLive ? duration(seconds) : seconds ? `${seconds} s` : "now");
    const made = new uPlot(
      {
        width: size.width,
        height: size.height,
        padding: [unit / 2, 1.4 * unit, 0, 0],
        legend: { show: false },
        cursor: { show: false },
        scales: {
          x: isLive ? { time: false, range: [-LIVE_SECONDS, 0] } : { time: false },
          y: { range: (_plot, _min, max) => [0, Math.max(max * 1.08 || 0, leastRange)] },
        },
        axes: [
          {
            ...axis,
            size: 1.5 * unit,
            gap: unit / 2,
            space: 4.5 * unit,
            values: (_plot, ticks) => ticks.map(time),
          },
          {
            ...axis,
            size: 5.2 * unit,
            space: 1.6 * unit,
            ...(steps && { incrs: steps }),
            values: (_plot, ticks) => ticks.map(format),
          },
        ],
        series: [
          {},
          ...colours.split(",").map((name, index) => ({
            stroke: colour(name),
            width: 2,
            dash: DASHES[index],
            points: { show: false },
          })),
        ],
      },
      [[], ...colours.split(",").map(() => [])],
      holder.current,
    );
    setPlot(made);
    return () => made.destroy();
  }, [size, theme, isLive, colours, format, leastRange, steps]);

  useEffect(() => {
    const origin = isLive ? (frames.at(-1)?.time ?? 0) : 0;
    plot?.setData([
      frames.map((frame) => frame.time - origin),
      ...series.map((it) => readings.map(it.value)),
    ]);
  }, [plot, isLive, frames, readings, series]);

  const present = readings.at(cursor ?? -1);
  const [first, last, chosen] = [0, -1, cursor ?? -1].map((index) => frames.at(index)?.time ?? 0) as [
    number,
    number,
    number,
  ];
  return (
    <figure className="chart">
      <figcaption>
        <b>{title}</b>
        {series.map((it, index) => (
          <span key={it.name}>
            <svg viewBox="0 0 20 4" aria-hidden>
              <path
                d="M0,2H20"
                stroke={`var(--${it.colour})`}
                strokeWidth={2.5}
                strokeDasharray={DASHES[index]?.join()}
              />
            </svg>
            {it.name} {present === undefined ? "–" : format(it.value(present))}
          </span>
        ))}
      </figcaption>
      <div className="plot" ref={sizeRef}>
        <div ref={holder} />
        {!isLive && (
          <div className="cursor-track">
            <i style={{ left: `${(100 * (chosen - first)) / (last - first || 1)}%` }} />
          </div>
        )}
      </div>
    </figure>
  );
}

type TroubleRates = Record<"drops" | "pauses" | "marks", number>;

const TROUBLE_SERIES: Series<TroubleRates>[] = [
  { name: "drops", colour: "drops", value: (it) => it.drops },
  { name: "pauses", colour: "paused", value: (it) => it.pauses },
  { name: "marks", colour: "marks", value: (it) => it.marks },
];
const DELIVERED: Series<{ delivered: number }>[] = [
  { name: "", colour: "load", value: (it) => it.delivered },
];
const QUEUED: Series<{ queuedBytes: number }>[] = [
  { name: "", colour: "load", value: (it) => it.queuedBytes },
];

function TroubleChart(props: Pick<ChartProps<TroubleRates>, "timeline" | "readings">): JSX.Element {
  return <Chart title="Per second" quantity={EVENTS} series={TROUBLE_SERIES} {...props} />;
}

export function FabricCharts({ fabric, timeline }: { fabric: Fabric; timeline: Timeline }): JSX.Element {
  const readings = useMemo(
    () => timeline.frames.map((frame) => totalsOf(fabric, frame)),
    [fabric, timeline.frames],
  );
  return (
    <>
      <Chart
        title="Delivered"
        quantity={BIT_RATE}
        series={DELIVERED}
        timeline={timeline}
        readings={readings}
      />
      <TroubleChart timeline={timeline} readings={readings} />
    </>
  );
}

export function LinkCharts({ link, timeline }: { link: Link; timeline: Timeline }): JSX.Element {
  const readings = useMemo(
    () => timeline.frames.map((frame) => readLink(link, frame)),
    [link, timeline.frames],
  );
  const directions = useMemo(
    (): Series<(typeof readings)[number]>[] => [
      { name: `to ${link.lower}`, colour: "load", value: (it) => it.downward },
      { name: `to ${link.upper}`, colour: "text", value: (it) => it.upward },
    ],
    [link],
  );
  return (
    <>
      <Chart title="Rate" quantity={BIT_RATE} series={directions} timeline={timeline} readings={readings} />
      <Chart title="Queue" quantity={BYTES} series={QUEUED} timeline={timeline} readings={readings} />
      <TroubleChart timeline={timeline} readings={readings} />
    </>
  );
}
