// SPDX-License-Identifier: GPL-2.0-only OR MIT

// A job that the user waits for.

import { type JSX, useEffect } from "react";

import { type Schemas, at, body, client } from "./api";
import { useAction, usePolling } from "./hooks";
import { Outcome } from "./widgets";

interface Props {
  title: string;
  job: Schemas["Job"];
  onEnd: () => void;
}

export function JobProgress({ title, job: known, onEnd }: Props): JSX.Element {
  const path = at({ job: known.id });
  const polled = usePolling(
    () => body(client.GET("/api/v1/jobs/{job}", path)),
    known.state === "running" ? 400 : null,
  );
  const job = polled.value ?? known;
  const isRunning = job.state === "running";
  const cancel = useAction();
  useEffect(() => {
    if (!isRunning) onEnd();
  }, [isRunning, onEnd]);
  return (
    <div className="card job">
      <h2>{title}</h2>
      {isRunning && <progress aria-label={title} value={job.progress || undefined} />}
      {job.error ? (
        <pre className="error" role="alert">
          {job.error.message}
        </pre>
      ) : (
        <p role="status">{job.state === "cancelled" ? "Cancelled." : job.step}</p>
      )}
      {job.log && (
        <pre className="log" tabIndex={0}>
          {job.log}
        </pre>
      )}
      {isRunning ? (
        <button
          onClick={() => cancel.run(async () => void (await client.POST("/api/v1/jobs/{job}/cancel", path)))}
        >
          Cancel
        </button>
      ) : (
        <a href="#home">Back to the examples</a>
      )}
      <Outcome of={cancel} />
    </div>
  );
}
