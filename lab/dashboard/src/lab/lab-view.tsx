// SPDX-License-Identifier: GPL-2.0-only OR MIT

// A running lab: its toolbar, its map, its failures, and the panel for what is selected.

import { type JSX, useMemo, useState } from "react";

import { type Schemas, at, body, client, describeError } from "../api";
import type { ServerState } from "../app";
import { FabricCharts } from "../charts";
import { type Fabric, fabricOf } from "../fabric";
import { usePolling } from "../hooks";
import { FabricMap } from "../map/fabric-map";
import { LinkList, Panel, notableLinks } from "../panel";
import { Section, Tabs } from "../widgets";
import { Failures } from "./failures";
import { LinkPanel } from "./link-panel";
import { useLiveLab } from "./live";
import { MachinePanel } from "./machine-panel";
import { SubnetDetails, subnetCaptions, useSubnet } from "./subnet";
import { SwitchPanel } from "./switch-panel";
import { RemoveButton, Toolbar } from "./toolbar";

interface Props {
  lab: Schemas["LabSummary"];
  server: ServerState;
}

export function LabView({ lab, server }: Props): JSX.Element {
  const { value: fabric, error } = usePolling(
    async () => fabricOf(await body(client.GET("/api/v1/labs/{lab}/graph", at({ lab: lab.name })))),
    null,
  );
  if (lab.state === "stale") {
    return (
      <div className="card job">
        <h2>Lab {lab.name} is stale</h2>
        <p>
          Its switches have died, or the process that ran it has. <code>cnuas system health</code> says why.
        </p>
        <RemoveButton lab={lab.name} server={server} />
      </div>
    );
  }
  if (!fabric)
    return (
      <p className="waiting" role="status">
        {error ? describeError(error) : "Loading the lab…"}
      </p>
    );
  return <RunningLab lab={lab.name} fabric={fabric} server={server} />;
}

const OVERVIEW_TABS = ["Subnet", "Traffic"] as const;

function RunningLab({
  lab,
  fabric,
  server,
}: {
  lab: string;
  fabric: Fabric;
  server: ServerState;
}): JSX.Element {
  const { frames, guests } = useLiveLab(lab);
  const [selected, select] = useState<string>();
  const [route, setRoute] = useState<Set<string>>();
  const [tab, setTab] = useState<(typeof OVERVIEW_TABS)[number]>("Subnet");
  const ports = usePolling(() => body(client.GET("/api/v1/labs/{lab}/ports", at({ lab }))), 5000);
  const subnet = useSubnet(lab, fabric, ports.value);
  const annotations = useMemo(() => {
    const absent = [...guests].filter(([, state]) => state !== "up");
    const captions = new Map([...(subnet ? subnetCaptions(subnet) : []), ...absent]);
    return { selected, route, captions, absent: new Set(absent.map(([name]) => name)) };
  }, [selected, route, guests, subnet]);

  const frame = frames.at(-1);
  const link = fabric.links.find((it) => it.id === selected);
  const node = fabric.nodes.find((it) => it.name === selected);
  const traffic = (
    <>
      <FabricCharts fabric={fabric} timeline={{ frames }} />
      <Section title="Busiest and troubled links">
        <LinkList links={notableLinks(fabric.links, frame)} frame={frame} select={select} />
      </Section>
      <p className="quiet">
        Select a link on the map to shape, break or capture it. Select a guest for its queue pairs and a
        terminal.
      </p>
    </>
  );
  return (
    <div className="workspace">
      <Toolbar lab={lab} ports={ports} server={server} />
      <FabricMap fabric={fabric} frame={frame} annotations={annotations} select={select} />
      {link ? (
        <LinkPanel
          key={link.id}
          lab={lab}
          link={link}
          frames={frames}
          select={select}
          onChange={ports.refresh}
        />
      ) : node?.kind === "switch" ? (
        <SwitchPanel
          key={node.name}
          lab={lab}
          name={node.name}
          fabric={fabric}
          frame={frame}
          select={select}
        />
      ) : node ? (
        <MachinePanel
          key={node.name}
          lab={lab}
          node={node}
          state={guests.get(node.name)}
          fabric={fabric}
          frame={frame}
          select={select}
        />
      ) : (
        <Panel title={`Lab ${lab}`}>
          {subnet ? (
            <Tabs names={OVERVIEW_TABS} chosen={tab} choose={setTab}>
              {tab === "Subnet" ? <SubnetDetails lab={lab} subnet={subnet} showRoute={setRoute} /> : traffic}
            </Tabs>
          ) : (
            traffic
          )}
        </Panel>
      )}
      <Failures lab={lab} />
    </div>
  );
}
