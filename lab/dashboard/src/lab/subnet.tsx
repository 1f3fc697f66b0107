// SPDX-License-Identifier: GPL-2.0-only OR MIT

// InfiniBand's subnet: LIDs, the master, partitions, and the route between two adapters.

import { type JSX, useEffect, useMemo, useState } from "react";

import { type Schemas, at, body, client, describeError } from "../api";
import type { Fabric } from "../fabric";
import { usePolling } from "../hooks";
import { Choice, Section, Table } from "../widgets";

interface SubnetNode {
  /** The switch or the machine. */
  node: string;
  /** The same, with the adapter's index if the machine has several. */
  name: string;
  lid: number | null | undefined;
  description?: string | null;
  /** A switch's subnet manager. */
  manager?: Schemas["ManagerReportOnSwitch"];
}

export interface Subnet {
  switches: SubnetNode[];
  adapters: SubnetNode[];
  partitions: Schemas["NamedPartition"][];
}

/** The subnet, if any of the lab's links carries InfiniBand now. */
export function useSubnet(
  lab: string,
  fabric: Fabric,
  ports: Schemas["PortReportOnSwitch"][] | undefined,
): Subnet | undefined {
  const infiniband = useMemo(
    () =>
      new Map(ports?.flatMap((it) => (it.infiniband ? [[`${it.switch}:${it.port}`, it.infiniband]] : []))),
    [ports],
  );
  const isInfiniband = fabric.links.some((link) => infiniband.has(link.id));
  const ask = () =>
    Promise.all([
      body(client.GET("/api/v1/system/inventory", { params: { query: { lab } } })),
      body(client.GET("/api/v1/labs/{lab}/managers", at({ lab }))),
      body(client.GET("/api/v1/labs/{lab}/partitions", at({ lab }))),
    ]);
  const { value } = usePolling(async () => (isInfiniband ? ask() : undefined), isInfiniband ? 3000 : null);
  return useMemo(() => {
    if (!value) return undefined;
    const [inventory, managers, partitions] = value;
    const switches = managers.map((manager) => {
      const item = inventory.find((it) => it.kind === "switch" && it.name === manager.switch);
      return { node: manager.switch ?? "", name: manager.switch ?? "", lid: item?.lid, manager };
    });
    const machineLinks = fabric.links.filter((link) => link.ports.length === 1);
    const adapters = machineLinks
      .filter((link) => infiniband.has(link.id))
      .map((link) => {
        const siblings = machineLinks.filter((it) => it.lower === link.lower);
        const item = inventory.find((it) => `${it.switch}:${it.port}` === link.id);
        const name = siblings.length > 1 ? `${link.lower}:${siblings.indexOf(link)}` : link.lower;
        return {
          node: link.lower,
          name,
          lid: item?.lid ?? infiniband.get(link.id)?.lid,
          description: item?.description,
        };
      });
    return { switches, adapters, partitions };
  }, [value, fabric, infiniband]);
}

/** The second line of each node on the map. */
export function subnetCaptions({ switches, adapters }: Subnet): Map<string, string> {
  const captions = new Map<string, string>();
  for (const { node, lid, manager } of [...switches, ...adapters].filter((it) => it.lid)) {
    const earlier = captions.get(node);
    captions.set(
      node,
      `${earlier ? `${earlier},` : "LID"} ${lid}${manager?.state === "master" ? " · master" : ""}`,
    );
  }
  return captions;
}

type ShowRoute = (ports: Set<string> | undefined) => void;

export function SubnetDetails({
  lab,
  subnet,
  showRoute,
}: {
  lab: string;
  subnet: Subnet;
  showRoute: ShowRoute;
}): JSX.Element {
  const names = subnet.adapters.map((it) => it.name);
  const [from, setFrom] = useState(names[0] ?? "");
  const [to, setTo] = useState(names.at(-1) ?? "");
  const masterLid = subnet.switches.find((it) => it.manager?.master_lid)?.manager?.master_lid;
  const master = [...subnet.switches, ...subnet.adapters].find((it) => it.lid === masterLid);
  return (
    <>
      <Section title="Route">
        <div className="row">
          <Choice label="From" value={from} options={names} choose={setFrom} />
          <Choice label="To" value={to} options={names} choose={setTo} />
        </div>
        <Route key={`${from} ${to}`} lab={lab} from={from} to={to} showRoute={showRoute} />
      </Section>
      <Section title="Subnet managers">
        <p>
          {masterLid
            ? `The master is ${master?.name ?? "outside the lab"}, at LID ${masterLid}.`
            : "None of the switches' managers knows of a master."}
        </p>
        <Table
          headings={["Switch", "LID", "State", "Priority"]}
          rows={subnet.switches.map((it) => [
            it.name,
            it.lid,
            it.manager?.state.replace("_", " "),
            it.manager?.settings.priority,
          ])}
        />
      </Section>
      <Section title="Partitions">
        <Table
          headings={["P_Key", "Full members", "Limited members"]}
          rows={subnet.partitions.map((it) => [
            it.pkey,
            it.full.join(", ") || null,
            it.limited.join(", ") || null,
          ])}
          empty="All adapters are full members of the default partition."
        />
      </Section>
      <Section title="Adapters">
        <Table
          headings={["Adapter", "LID", "Node description"]}
          rows={subnet.adapters.map((it) => [it.name, it.lid, it.description])}
        />
      </Section>
    </>
  );
}

function Route({
  lab,
  from,
  to,
  showRoute,
}: {
  lab: string;
  from: string;
  to: string;
  showRoute: ShowRoute;
}): JSX.Element {
  const { value, error } = usePolling(
    () => body(client.GET("/api/v1/labs/{lab}/path", { params: { path: { lab }, query: { from, to } } })),
    2000,
  );
  const hops = error ? undefined : value;
  useEffect(() => {
    showRoute(
      new Set(hops?.flatMap((hop) => [`${hop.switch}:${hop.in_port}`, `${hop.switch}:${hop.out_port}`])),
    );
    return () => showRoute(undefined);
  }, [hops, showRoute]);
  if (error)
    return (
      <p className="error" role="status">
        {describeError(error)}
      </p>
    );
  return (
    <Table
      headings={["Switch", "In", "Out", "Towards"]}
      rows={hops?.map((it) => [it.switch, it.in_port, it.out_port, it.towards])}
    />
  );
}
