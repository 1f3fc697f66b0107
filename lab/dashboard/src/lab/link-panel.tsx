// SPDX-License-Identifier: GPL-2.0-only OR MIT

// One link: its charts, its shaping and faults, and captures of its frames.

import { type JSX, useState } from "react";

import { at, body, client, saveFile } from "../api";
import { LinkCharts } from "../charts";
import { type Frame, type Link, linkName, readLink } from "../fabric";
import { useAction, usePolling } from "../hooks";
import type { Select } from "../map/fabric-map";
import { describeLink } from "../map/link-look";
import { Panel } from "../panel";
import { Choice, Outcome, Section, Table } from "../widgets";
import { CAPTURE, CaptureButton, CongestionToggles, LinkForms } from "./settings";

interface Props {
  lab: string;
  link: Link;
  frames: Frame[];
  select: Select;
  onChange: () => void;
}

export function LinkPanel({ lab, link, frames, select, onChange }: Props): JSX.Element {
  const [port, setPort] = useState(link.id);
  const fetchEnd = (port: string) => body(client.GET("/api/v1/labs/{lab}/ports/{port}", at({ lab, port })));
  const ends = usePolling(async () => (await Promise.all(link.ports.map(fetchEnd))).flat(), 2000);
  const afterwards = () => {
    ends.refresh();
    onChange();
  };
  const [cable, change, capture] = [useAction(afterwards), useAction(afterwards), useAction()];
  const report = ends.value?.[link.ports.indexOf(port)];
  const isPulled = ends.value?.some((it) => it.settings.fault?.down);

  const setCable = (port: string) =>
    client.PATCH("/api/v1/labs/{lab}/ports/{port}/fault", {
      ...at({ lab, port }),
      body: { down: !isPulled, up: isPulled },
    });
  const toggleCable = async () => void (await Promise.all((isPulled ? link.ports : [link.id]).map(setCable)));
  const apply = (group: "shaping" | "fault") => (values: Record<string, string>) =>
    change.run(
      async () =>
        (
          await body(
            client.PATCH(`/api/v1/labs/{lab}/ports/{port}/${group}`, { ...at({ lab, port }), body: values }),
          )
        ).notes,
    );
  const download = async () => {
    const params = { path: { lab, port }, query: CAPTURE };
    saveFile(
      `${port.replace(":", "-")}.pcapng`,
      await body(client.GET("/api/v1/labs/{lab}/ports/{port}/capture", { params, parseAs: "blob" })),
    );
  };

  const drops = Object.entries(report?.counters.drops ?? {}).filter(([, frames]) => frames > 0);
  return (
    <Panel
      title={linkName(link)}
      kind={link.isInfiniband ? "InfiniBand" : "Ethernet"}
      close={() => select(undefined)}
    >
      <p className="state">{describeLink(readLink(link, frames.at(-1)))}</p>
      <div className="row">
        <button onClick={() => cable.run(toggleCable)} disabled={!report}>
          {isPulled ? "Plug the cable in" : "Pull the cable"}
        </button>
        <CaptureButton action={capture} download={download} />
      </div>
      <Outcome of={cable} />
      <Outcome of={capture} />
      <LinkCharts link={link} timeline={{ frames }} />
      {report && (
        <Section title={`Settings of ${port}`}>
          {link.ports.length > 1 && (
            <p className="row">
              <Choice label="End" value={port} options={link.ports} choose={setPort} />
              <span className="quiet">The settings of both ends apply.</span>
            </p>
          )}
          <LinkForms settings={report.settings} hasBuffer={report.layer === "ethernet"} apply={apply} />
          <Outcome of={change} />
          <div className="row">
            <CongestionToggles lab={lab} port={port} reports={[report]} action={change} where="here" />
          </div>
          {drops.length > 0 && <Table headings={["Reason for drops", "Frames so far"]} rows={drops} />}
        </Section>
      )}
    </Panel>
  );
}
