// SPDX-License-Identifier: GPL-2.0-only OR MIT

// One switch: its problems and its links.

import type { JSX } from "react";

import { at, body, client } from "../api";
import type { Fabric, Frame } from "../fabric";
import { useAction, usePolling } from "../hooks";
import type { Select } from "../map/fabric-map";
import { LinkList, Panel, linksOf } from "../panel";
import { Outcome } from "../widgets";

interface Props {
  lab: string;
  name: string;
  fabric: Fabric;
  frame: Frame | undefined;
  select: Select;
}

export function SwitchPanel({ lab, name, fabric, frame, select }: Props): JSX.Element {
  const status = usePolling(
    () => body(client.GET("/api/v1/labs/{lab}/switches/{switch}", at({ lab, switch: name }))),
    3000,
  );
  const action = useAction();
  const setCables = (down: boolean) =>
    action.run(
      async () =>
        void (await client.PATCH("/api/v1/labs/{lab}/ports/{port}/fault", {
          ...at({ lab, port: `${name}:all` }),
          body: { down, up: !down },
        })),
    );
  return (
    <Panel title={name} kind="switch" close={() => select(undefined)}>
      <div className="row">
        <button onClick={() => setCables(true)}>Pull all cables</button>
        <button onClick={() => setCables(false)}>Plug all in</button>
      </div>
      <Outcome of={action} />
      {status.value?.problems.map((it) => (
        <p className="error" key={it.port + it.message}>
          Port {it.port}: {it.message}; {it.remedy}.
        </p>
      ))}
      <LinkList links={linksOf(fabric.links, name)} frame={frame} select={select} />
    </Panel>
  );
}
