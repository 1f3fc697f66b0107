// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The first page: the examples, a lab file of the user's own, and recent simulations.

import { type JSX, useState } from "react";

import { type Schemas, body, client } from "./api";
import type { ServerState } from "./app";
import { plural } from "./format";
import { useAction, usePolling } from "./hooks";
import { Thumbnail } from "./map/thumbnail";
import { Outcome } from "./widgets";

type Source = { example: string } | { text: string };

export function Home({ server }: { server: ServerState }): JSX.Element {
  const examples = usePolling(() => body(client.GET("/api/v1/examples")), null).value ?? [];
  const hasGuests = (example: Schemas["Example"]) => example.graph.nodes.some((it) => it.kind === "guest");
  const simulations = server.jobs.filter((it) => it.kind === "simulation" && it.state === "succeeded");
  const cards = (chosen: Schemas["Example"][]) => (
    <ul className="cards">
      {chosen.map((it) => (
        <ExampleCard key={it.name} example={it} canStart={hasGuests(it)} server={server} />
      ))}
    </ul>
  );
  return (
    <div className="home">
      <h2>Start a lab</h2>
      <p className="quiet">
        Real Linux guests with RDMA adapters, joined by switches that you can watch, change and break.
      </p>
      {cards(examples.filter(hasGuests))}
      <h2>Simulate a fabric</h2>
      <p className="quiet">
        Simulated hosts in virtual time, at any rate. The same file and seed give the same result.
      </p>
      {cards(examples.filter((it) => !hasGuests(it)))}
      {simulations.length > 0 && (
        <p className="row">
          Results:
          {simulations.map((it) => (
            <a key={it.id} href={`#simulation=${it.id}`}>
              {it.subject} ({it.id})
            </a>
          ))}
        </p>
      )}
      <h2>Your own lab file</h2>
      <OwnFile server={server} />
    </div>
  );
}

function describeSize({ nodes }: Schemas["Graph"]): string {
  const number = (kind: Schemas["NodeKind"]) => nodes.filter((it) => it.kind === kind).length;
  const parts = [
    plural(number("guest"), "guest"),
    plural(number("host"), "host"),
    plural(number("switch"), "switch", "switches"),
  ];
  return parts.filter((it) => !it.startsWith("0")).join(" · ");
}

function ExampleCard({
  example,
  canStart,
  server,
}: {
  example: Schemas["Example"];
  canStart: boolean;
  server: ServerState;
}): JSX.Element {
  return (
    <li className="card">
      <Thumbnail graph={example.graph} />
      <h3>
        {example.name} <small>{describeSize(example.graph)}</small>
      </h3>
      <p>{example.summary}</p>
      <Launch
        name={example.name}
        source={{ example: example.name }}
        canStart={canStart}
        canSimulate={example.has_workloads}
        server={server}
      />
    </li>
  );
}

function OwnFile({ server }: { server: ServerState }): JSX.Element {
  const [text, setText] = useState("");
  return (
    <div className="card">
      <textarea
        aria-label="Lab file"
        rows={8}
        spellCheck={false}
        placeholder="Paste a lab file here, or choose one below."
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      <input
        type="file"
        aria-label="Choose a lab file"
        accept=".toml"
        onChange={(event) => void event.target.files?.[0]?.text().then(setText)}
      />
      <Launch name="own" source={{ text }} canStart canSimulate server={server} />
    </div>
  );
}

interface LaunchProps {
  name: string;
  source: Source;
  canStart: boolean;
  canSimulate: boolean;
  server: ServerState;
}

function Launch({ name, source, canStart, canSimulate, server }: LaunchProps): JSX.Element {
  const action = useAction(server.refresh);
  // The first lab is the default one, so that commands need no --lab.
  const isFree = (candidate: string) => server.labs.every((lab) => lab.name !== candidate);
  const labName = ["default", name, ...server.labs.map((_, index) => `${name}-${index + 2}`)].find(isFree);
  const start = async () => {
    const job = await body(client.POST("/api/v1/labs", { body: { ...source, name: labName } }));
    location.hash = `lab=${job.subject}`;
  };
  const simulate = async () => {
    const job = await body(client.POST("/api/v1/simulations", { body: source }));
    location.hash = `simulation=${job.id}`;
  };
  return (
    <>
      <div className="row">
        {canStart && (
          <button className="primary" aria-label={`Start ${name}`} onClick={() => action.run(start)}>
            Start
          </button>
        )}
        {canSimulate && (
          <button
            className={canStart ? "" : "primary"}
            aria-label={`Simulate ${name}`}
            onClick={() => action.run(simulate)}
          >
            Simulate
          </button>
        )}
      </div>
      <Outcome of={action} />
    </>
  );
}
