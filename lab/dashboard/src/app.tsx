// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The frame around every view, and the choice of the view by the address's fragment.

import { type JSX, useSyncExternalStore } from "react";

import { ApiError, type Schemas, body, client } from "./api";
import { Home } from "./home";
import { usePolling } from "./hooks";
import { JobProgress } from "./job-progress";
import { LabView } from "./lab/lab-view";
import { SimulationView } from "./simulation-view";
import { ThemeContext, useTheme } from "./theme";
import { storedToken } from "./token";

/** A server that takes longer than this to list its labs counts as gone. */
const PATIENCE_MS = 10_000;

export interface ServerState {
  labs: Schemas["LabSummary"][];
  jobs: Schemas["Job"][];
  /** Fetches both again now. */
  refresh: () => void;
}

function onHashChange(notify: () => void): () => void {
  addEventListener("hashchange", notify);
  return () => removeEventListener("hashchange", notify);
}

async function fetchState(end: AbortSignal): Promise<Omit<ServerState, "refresh">> {
  const signal = AbortSignal.any([end, AbortSignal.timeout(PATIENCE_MS)]);
  // The jobs come first, so that a job that has ended never lacks its lab.
  const jobs = await body(client.GET("/api/v1/jobs", { signal }));
  return { jobs, labs: await body(client.GET("/api/v1/labs", { signal })) };
}

export function App(): JSX.Element {
  const [theme, setTheme] = useTheme();
  const route = new URLSearchParams(useSyncExternalStore(onHashChange, () => location.hash.slice(1)));
  const { value, error, refresh } = usePolling(fetchState, 2000);
  const labName = route.size ? route.get("lab") : value?.labs[0]?.name;
  const isHome = !route.has("simulation") && !value?.labs.some((it) => it.name === labName);
  const otherTheme = theme === "dark" ? "light" : "dark";
  return (
    <ThemeContext value={theme}>
      <header className="masthead">
        <h1>Cnuas</h1>
        <nav aria-label="Labs">
          <a href="#home" aria-current={isHome ? "page" : undefined}>
            Start
          </a>
          {value?.labs.map(({ name }) => (
            <a key={name} href={`#lab=${name}`} aria-current={name === labName ? "page" : undefined}>
              Lab {name}
            </a>
          ))}
        </nav>
        <button
          className="plain"
          onClick={() => open(`/docs#${new URLSearchParams({ token: storedToken() })}`, "_blank", "noopener")}
        >
          API
        </button>
        <button className="plain" onClick={() => setTheme(otherTheme)}>
          {otherTheme === "dark" ? "Dark" : "Light"} theme
        </button>
      </header>
      {error !== undefined && <ServerTrouble error={error} />}
      <main inert={error !== undefined}>
        {value && (
          <View server={{ ...value, refresh }} labName={labName} simulation={route.get("simulation")} />
        )}
      </main>
    </ThemeContext>
  );
}

function ServerTrouble({ error }: { error: unknown }): JSX.Element {
  return (
    <p className="banner" role="alert">
      {error instanceof ApiError && error.status === 401 ? (
        <>
          The server has started again, with a new token. Open the link that it printed, or{" "}
          <button onClick={() => location.reload()}>sign in</button>
        </>
      ) : error instanceof ApiError ? (
        `The server cannot list the labs: ${error.message}. Trying again…`
      ) : (
        "The server has gone, so what you see is out of date. Trying again…"
      )}
    </p>
  );
}

interface ViewProps {
  server: ServerState;
  labName: string | null | undefined;
  simulation: string | null;
}

function View({ server, labName, simulation }: ViewProps): JSX.Element {
  if (simulation !== null) {
    const job = server.jobs.find((it) => it.id === Number(simulation) && it.kind === "simulation");
    if (job?.state === "succeeded") return <SimulationView key={job.id} job={job} />;
    return job ? (
      <JobProgress key={job.id} title={`Simulating ${job.subject}`} job={job} onEnd={server.refresh} />
    ) : (
      <Home server={server} />
    );
  }
  const lab = server.labs.find((it) => it.name === labName);
  // The daemon's process tells this lab from an earlier one of the same name.
  if (lab && lab.state !== "starting")
    return <LabView key={`${lab.name} ${lab.switch_pid}`} lab={lab} server={server} />;
  const job = server.jobs.findLast((it) => it.kind === "start_lab" && it.subject === labName);
  if (job?.state === "running" || (job?.state === "failed" && !lab)) {
    return (
      <JobProgress key={job.id} title={`Starting lab ${job.subject}`} job={job} onEnd={server.refresh} />
    );
  }
  return lab ? (
    <p className="waiting" role="status">
      Lab {lab.name} is starting…
    </p>
  ) : (
    <Home server={server} />
  );
}
