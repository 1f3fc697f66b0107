// SPDX-License-Identifier: GPL-2.0-only OR MIT

// What acts on a whole lab: its traffic, PFC and ECN on every port, and its removal.

import { type JSX, useState } from "react";

import { type Schemas, at, body, client } from "../api";
import type { ServerState } from "../app";
import { type Polled, useAction } from "../hooks";
import { Choice, Outcome } from "../widgets";
import { CongestionToggles } from "./settings";

const PATTERNS = ["incast", "permutation"];

interface Props {
  lab: string;
  server: ServerState;
}

export function Toolbar({
  lab,
  ports,
  server,
}: Props & { ports: Polled<Schemas["PortReportOnSwitch"][]> }): JSX.Element {
  const [pattern, setPattern] = useState("incast");
  const [startedJob, setStartedJob] = useState<number>();
  const traffic = useAction(server.refresh);
  const settings = useAction(ports.refresh);
  const running = server.jobs.filter(
    (it) => it.kind === "traffic" && it.subject === lab && it.state === "running",
  );
  const failure = server.jobs.find((it) => it.id === startedJob)?.error?.message;

  const stop = async () =>
    void (await Promise.all(
      running.map(({ id }) => client.POST("/api/v1/jobs/{job}/cancel", at({ job: id }))),
    ));
  const start = async (pattern: string) => {
    await stop();
    setStartedJob(
      (await body(client.POST("/api/v1/labs/{lab}/traffic", { ...at({ lab }), body: { pattern } }))).id,
    );
  };
  const choose = (pattern: string) => {
    setPattern(pattern);
    if (running.length) traffic.run(() => start(pattern));
  };
  return (
    <div className="toolbar">
      <button className="primary" onClick={() => traffic.run(running.length ? stop : () => start(pattern))}>
        {running.length ? "Stop traffic" : "Start traffic"}
      </button>
      <Choice label="Pattern" value={pattern} options={PATTERNS} choose={choose} />
      <CongestionToggles
        lab={lab}
        port="all"
        reports={ports.value ?? []}
        action={settings}
        where="everywhere"
      />
      <RemoveButton lab={lab} server={server} />
      <Outcome of={{ ...traffic, error: traffic.error ?? failure }} />
      <Outcome of={settings} />
    </div>
  );
}

export function RemoveButton({ lab, server }: Props): JSX.Element {
  const action = useAction(server.refresh);
  const remove = async () => {
    if (!confirm(`Stop lab ${lab}? Its guests lose their files.`)) return;
    await client.DELETE("/api/v1/labs/{lab}", at({ lab }));
    location.hash = "home";
  };
  return (
    <>
      <button className="last" onClick={() => action.run(remove)}>
        {action.isBusy ? "Stopping…" : "Stop lab"}
      </button>
      <Outcome of={action} />
    </>
  );
}
