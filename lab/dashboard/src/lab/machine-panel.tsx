// SPDX-License-Identifier: GPL-2.0-only OR MIT

// One guest or simulated host: its adapters, queue pairs and GPUs, and a guest's console and terminal.

import { type JSX, useState } from "react";

import { ApiError, type Schemas, at, body, client } from "../api";
import type { Fabric, Frame } from "../fabric";
import { bitRate } from "../format";
import { useAction, usePolling } from "../hooks";
import type { Select } from "../map/fabric-map";
import { LinkList, Panel, linksOf } from "../panel";
import { Facts, Outcome, Section, Table, Tabs } from "../widgets";
import { Gpus } from "./gpus";
import { Console, Terminal } from "./terminal";

const GUEST_TABS = ["Adapters", "Queue pairs", "GPUs", "Console", "Terminal"] as const;

interface Props {
  lab: string;
  node: Schemas["Node"];
  /** A guest's state. */
  state: Schemas["GuestState"] | undefined;
  fabric: Fabric;
  frame: Frame | undefined;
  select: Select;
}

interface GuestProps {
  lab: string;
  guest: string;
}

export function MachinePanel({
  lab,
  node: { name, kind },
  state,
  fabric,
  frame,
  select,
}: Props): JSX.Element {
  const [tab, setTab] = useState<(typeof GUEST_TABS)[number]>("Adapters");
  const [hasTerminal, setHasTerminal] = useState(false);
  const links = <LinkList links={linksOf(fabric.links, name)} frame={frame} select={select} />;
  if (kind === "host") {
    return (
      <Panel title={name} kind="simulated host" close={() => select(undefined)}>
        {links}
        <Section title="Queue pairs">
          <QueuePairs lab={lab} guest={name} />
        </Section>
      </Panel>
    );
  }
  const isOn = state === "up" || state === "booting";
  const choose = (tab: (typeof GUEST_TABS)[number]) => {
    setTab(tab);
    setHasTerminal(hasTerminal || tab === "Terminal");
  };
  return (
    <Panel title={name} kind={`guest, ${state ?? "…"}`} close={() => select(undefined)}>
      <Tabs names={GUEST_TABS} chosen={tab} choose={choose}>
        {tab === "Adapters" && (
          <>
            {links}
            <Adapters lab={lab} guest={name} />
            <Power lab={lab} guest={name} isOn={isOn} />
          </>
        )}
        {tab === "Queue pairs" &&
          (isOn ? <QueuePairs lab={lab} guest={name} /> : <p className="quiet">The guest is not running.</p>)}
        {tab === "GPUs" && <Gpus lab={lab} guest={name} />}
        {tab === "Console" && <Console key={String(isOn)} lab={lab} guest={name} />}
        {tab === "Terminal" && !isOn && <p className="quiet">The guest is not running.</p>}
        {/* The shell lives on while another tab is shown. */}
        {hasTerminal && isOn && <Terminal lab={lab} guest={name} isShown={tab === "Terminal"} />}
      </Tabs>
    </Panel>
  );
}

function Adapters({ lab, guest }: GuestProps): JSX.Element {
  const { value } = usePolling(
    () =>
      Promise.all([
        body(client.GET("/api/v1/labs/{lab}/guests/{guest}", at({ lab, guest }))),
        body(client.GET("/api/v1/system/inventory", { params: { query: { lab } } })),
        body(client.GET("/api/v1/labs/{lab}/counters", { params: { path: { lab }, query: { guest } } })),
      ]),
    2000,
  );
  if (!value) return <p className="quiet">Loading…</p>;
  const [summary, inventory, allCounters] = value;
  const describe = (adapter: Schemas["AdapterSummary"]) => {
    const item = inventory.find((it) => it.name === guest && it.device === adapter.device);
    const counters = Object.entries(allCounters.find((it) => it.device === adapter.device) ?? {});
    const rows = counters.flatMap(([name, count]) =>
      typeof count === "number" && count > 0 ? [[name, count.toLocaleString("en")]] : [],
    );
    return (
      <Section key={adapter.device} title={adapter.device}>
        <Facts
          of={{
            Port: item?.state ?? "absent",
            Description: item?.description,
            IPv4: adapter.address,
            IPv6: adapter.address6,
            LID: item?.lid,
            GUID: adapter.guid,
            MAC: adapter.mac,
          }}
        />
        <Table headings={["Counter", "Value"]} rows={rows} empty="All of its counters are zero." />
      </Section>
    );
  };
  return <>{summary.adapters.map(describe)}</>;
}

function Power({ lab, guest, isOn }: GuestProps & { isOn: boolean }): JSX.Element {
  const action = useAction();
  const stop = async () => {
    if (confirm(`Cut the power of ${guest}? It loses its files.`))
      await client.POST("/api/v1/labs/{lab}/guests/{guest}/down", at({ lab, guest }));
  };
  const start = async () => {
    const { id } = await body(
      client.POST("/api/v1/labs/{lab}/guests/{guest}/up", { ...at({ lab, guest }), body: {} }),
    );
    const { error } = await body(
      client.GET("/api/v1/jobs/{job}", { params: { path: { job: id }, query: { wait: "15m" } } }),
    );
    if (error) throw new ApiError(500, error.message);
  };
  return (
    <div>
      <button onClick={() => action.run(isOn ? stop : start)}>
        {action.isBusy ? "Wait…" : isOn ? "Cut the power" : "Start the guest"}
      </button>
      <Outcome of={action} />
    </div>
  );
}

function QueuePairs({ lab, guest }: GuestProps): JSX.Element {
  const { value } = usePolling(
    () => body(client.GET("/api/v1/labs/{lab}/ports/{port}/queue-pairs", at({ lab, port: guest }))),
    2000,
  );
  const row = (it: Schemas["QueuePairOnSwitch"]) => [
    it.qpn,
    it.service,
    it.destroyed ? "destroyed" : it.state,
    it.peer_address && `${it.peer_address} QP ${it.peer_qpn}`,
    it.last_error ?? (it.rate ? `slowed to ${bitRate(it.rate)}` : undefined),
  ];
  return <Table headings={["QPN", "Type", "State", "Peer", "Note"]} rows={value?.map(row)} />;
}
