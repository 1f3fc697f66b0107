// SPDX-License-Identifier: GPL-2.0-only OR MIT

// A simulation's results, with a slider that moves the map through virtual time.

import { type JSX, useEffect, useMemo, useState } from "react";

import { type Schemas, at, body, client, describeError, saveFile } from "./api";
import { FabricCharts, LinkCharts } from "./charts";
import { type Fabric, type Frame, fabricOf, linkName } from "./fabric";
import { bitRate, bytes, count, duration } from "./format";
import { useAction, usePolling } from "./hooks";
import { FabricMap } from "./map/fabric-map";
import { LinkList, Panel, linksOf } from "./panel";
import { Facts, Outcome, Section, Table } from "./widgets";

/** Playing shows ten frames a second, and takes about this many to reach the end. */
const PLAYED_FRAMES = 150;

interface Results {
  report: Schemas["SimulationReport"];
  fabric: Fabric;
  frames: Frame[];
}

function framesOf(histories: Schemas["PortHistory"][]): Frame[] {
  const times = histories[0]?.time_us.map((it) => it / 1e6) ?? [];
  const reading = (port: Schemas["PortHistory"], index: number) => ({
    rx_gbps: port.rx_gbps[index] ?? 0,
    tx_gbps: port.tx_gbps[index] ?? 0,
    queued_bytes: port.queued_bytes[index] ?? 0,
    paused: port.paused[index] ?? false,
    pauses: port.pauses[index] ?? 0,
    marks: port.marks[index] ?? 0,
    drops: port.drops[index] ?? 0,
    link_up: port.link_up[index] ?? true,
    link_gbps: port.link_gbps[index],
  });
  return times.map((time, index) => ({
    time,
    seconds: time - (times[index - 1] ?? 0),
    ports: new Map(histories.map((port) => [port.port, reading(port, index)])),
  }));
}

async function fetchResults(job: number): Promise<Results> {
  const [report, graph, ports] = await Promise.all([
    body(client.GET("/api/v1/simulations/{job}", at({ job }))),
    body(client.GET("/api/v1/simulations/{job}/graph", at({ job }))),
    body(client.GET("/api/v1/simulations/{job}/ports", at({ job }))),
  ]);
  return { report, fabric: fabricOf(graph), frames: framesOf(ports) };
}

export function SimulationView({ job }: { job: Schemas["Job"] }): JSX.Element {
  const { value, error } = usePolling(() => fetchResults(job.id), null);
  if (!value)
    return (
      <p className="waiting" role="status">
        {error ? describeError(error) : "Loading the results…"}
      </p>
    );
  return <Player job={job} {...value} />;
}

function Player({ job, report, fabric, frames }: Results & { job: Schemas["Job"] }): JSX.Element {
  const last = frames.length - 1;
  const [cursor, setCursor] = useState(Math.floor(last / 10));
  const [wantsToPlay, setWantsToPlay] = useState(false);
  const [selected, select] = useState<string>();
  const annotations = useMemo(() => ({ selected }), [selected]);
  const isPlaying = wantsToPlay && cursor < last;
  useEffect(() => {
    if (!isPlaying) return;
    const timer = setInterval(
      () => setCursor((it) => Math.min(last, it + Math.ceil(last / PLAYED_FRAMES))),
      100,
    );
    return () => clearInterval(timer);
  }, [isPlaying, last]);
  const toggle = () => {
    if (cursor === last) setCursor(0);
    setWantsToPlay(!isPlaying);
  };

  const [frame, timeline] = [frames[cursor], { frames, cursor }];
  const link = fabric.links.find((it) => it.id === selected);
  const now = duration(frame?.time ?? 0);
  return (
    <div className="workspace">
      <div className="toolbar">
        <button className="primary play" onClick={toggle}>
          {isPlaying ? "Pause" : "Play"}
        </button>
        <input
          type="range"
          aria-label="Virtual time"
          aria-valuetext={now}
          min={0}
          max={last}
          value={cursor}
          onChange={(event) => setCursor(event.target.valueAsNumber)}
        />
        <span className="clock">
          {now} of {duration(frames[last]?.time ?? 0)}
        </span>
      </div>
      <FabricMap fabric={fabric} frame={frame} annotations={annotations} select={select} />
      {selected ? (
        <Panel title={link ? linkName(link) : selected} close={() => select(undefined)}>
          {link ? (
            <LinkCharts link={link} timeline={timeline} />
          ) : (
            <LinkList links={linksOf(fabric.links, selected)} frame={frame} select={select} />
          )}
        </Panel>
      ) : (
        <Panel title={job.subject} kind="simulation">
          <FabricCharts fabric={fabric} timeline={timeline} />
          <Summary job={job} report={report} />
        </Panel>
      )}
    </div>
  );
}

function Summary({
  job,
  report: { summary, files },
}: {
  job: Schemas["Job"];
  report: Schemas["SimulationReport"];
}): JSX.Element {
  const action = useAction();
  const download = async (name: string) =>
    saveFile(
      name,
      await body(
        client.GET("/api/v1/simulations/{job}/files/{name}", {
          ...at({ job: job.id, name }),
          parseAs: "blob",
        }),
      ),
    );
  const time = (microseconds: number | null | undefined) =>
    microseconds == null ? undefined : duration(microseconds / 1e6);
  return (
    <>
      {job.log && (
        <pre className="log" tabIndex={0}>
          {job.log}
        </pre>
      )}
      {summary.workloads.map((it) => (
        <Section key={it.name} title={`Workload ${it.name}`}>
          <Facts
            of={{
              Flows: `${it.finished} of ${it.flows} finished`,
              Failed: it.failure && `${it.failed}: ${it.failure}`,
              Goodput: bitRate(it.goodput_gbps * 1e9),
              "Flow time": it.fct_us && `median ${time(it.fct_us.p50)}, 99% ${time(it.fct_us.p99)}`,
            }}
          />
        </Section>
      ))}
      <Section title="Whole run">
        <Table
          headings={["Drops", "Pauses", "Marks", "Sent again", "Peak queue"]}
          rows={[
            [
              ...[summary.drops, summary.pauses, summary.marks, summary.retransmissions].map(count),
              bytes(summary.peak_queue_bytes),
            ],
          ]}
        />
      </Section>
      {summary.deadlocks.length > 0 && (
        <Section title="PFC deadlocks">
          <Table
            headings={["Seen", "Broken", "Cycle"]}
            rows={summary.deadlocks.map((it) => [time(it.seen_us), time(it.broken_us), it.cycle.join(" › ")])}
          />
        </Section>
      )}
      <Section title="Files">
        <div className="row">
          {files.map((name) => (
            <button key={name} className="plain" onClick={() => action.run(() => download(name))}>
              {name}
            </button>
          ))}
        </div>
        <Outcome of={action} />
      </Section>
    </>
  );
}
