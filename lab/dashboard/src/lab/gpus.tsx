// SPDX-License-Identifier: GPL-2.0-only OR MIT

// A guest's GPUs: their memory and processes, and their ports on CnuasLink.
import type { JSX } from "react";
import { type Schemas, at, body, client, saveFile } from "../api";
import { bytes } from "../format";
import { useAction, usePolling } from "../hooks";
import { Facts, Outcome, Section, Table } from "../widgets";
import { CAPTURE, CaptureButton, LinkForms } from "./settings";

export function Gpus({ lab, guest }: { lab: string; guest: string }): JSX.Element {
  const { value, refresh } = usePolling(
    () =>
      Promise.all([
        body(client.GET("/api/v1/labs/{lab}/gpus", at({ lab }))),
        body(client.GET("/api/v1/labs/{lab}/links", at({ lab }))),
      ]),
    2000,
  );
  if (!value) return <p className="quiet">Loading…</p>;
  const [all, ports] = value;
  const gpus = all.filter((it) => it.guest === guest);
  if (!gpus.length)
    return (
      <p className="quiet">
        This guest has no GPU. <code>gpus = 1</code> in a lab file gives it one.
      </p>
    );
  const nameOf = (id: number) => {
    const gpu = all.find((it) => it.gpu_id === id);
    return gpu?.guest ? `${gpu.guest}:${gpu.index}` : `GPU ${id}`;
  };
  const describe = (gpu: Schemas["GpuSummary"]) => {
    const port = ports.find((it) => it.gpu_id === gpu.gpu_id);
    return (
      <Section key={gpu.gpu_id} title={gpu.device ?? `GPU ${gpu.gpu_id}`}>
        <Facts
          of={{
            Memory: `${bytes(gpu.memory_used_bytes)} of ${bytes(gpu.memory_bytes)} used`,
            Busy: `${gpu.utilization_percent}% of ${gpu.sm_count} SMs`,
            Launches: gpu.launches,
            Copied: `${bytes(gpu.bytes_to_device)} in, ${bytes(gpu.bytes_to_host)} out`,
            CnuasLink: port ? `${port.link}, on ${port.switch}:${port.port}` : "no port is left",
            Peers: gpu.link_peers.map(nameOf).join(", ") || "none",
            "By link": `${bytes(gpu.link_bytes_received)} in, ${bytes(gpu.link_bytes_sent)} out`,
            Retransmissions: gpu.link_retransmissions,
          }}
        />
        <Table
          headings={["Process", "PID", "Memory"]}
          rows={gpu.processes.map((it) => [it.name, it.pid, bytes(it.memory_used_bytes)])}
          empty="No process uses it."
        />
        {port && <LinkControls lab={lab} report={port} afterwards={refresh} />}
      </Section>
    );
  };
  return <>{gpus.map(describe)}</>;
}

interface LinkProps {
  lab: string;
  report: Schemas["LinkPort"];
  afterwards: () => void;
}

function LinkControls({ lab, report, afterwards }: LinkProps): JSX.Element {
  const [change, capture] = [useAction(afterwards), useAction()];
  const path = { lab, port: `${report.switch}:${report.port}` };
  const isPulled = Boolean(report.settings.fault?.down);
  const apply = (group: "shaping" | "fault") => (values: Record<string, string | boolean>) =>
    change.run(async () => {
      const request = { ...at(path), body: values };
      return (await body(client.PATCH(`/api/v1/labs/{lab}/links/{port}/${group}`, request))).notes;
    });
  const download = async () => {
    const params = { path, query: CAPTURE };
    saveFile(
      `${report.guest}-gpu${report.index}.pcapng`,
      await body(client.GET("/api/v1/labs/{lab}/links/{port}/capture", { params, parseAs: "blob" })),
    );
  };
  const drops = Object.entries(report.counters.drops).filter(([, frames]) => frames > 0);
  return (
    <>
      <div className="row">
        <button onClick={() => apply("fault")({ down: !isPulled, up: isPulled })}>
          {isPulled ? "Plug CnuasLink in" : "Pull CnuasLink"}
        </button>
        <CaptureButton action={capture} download={download} />
      </div>
      <LinkForms settings={report.settings} hasBuffer apply={apply} />
      <Outcome of={change} />
      <Outcome of={capture} />
      {drops.length > 0 && <Table headings={["Reason for drops", "Frames so far"]} rows={drops} />}
    </>
  );
}
