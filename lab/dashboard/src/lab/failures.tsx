// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Recent failures, in the words of `cnuas explain`.

import { type JSX, memo } from "react";

import { type Schemas, at, body, client, describeError } from "../api";
import { usePolling } from "../hooks";
import { Facts, Message } from "../widgets";

const SHOWN = 20;

function describePlace({ port, guest, address, device, process, qpn, wr_id }: Schemas["Place"]): string {
  const parts = [
    port && `port ${port}`,
    guest ?? (typeof address === "number" ? `LID ${address}` : address),
    !["cnuas0", "mlx5_0"].includes(device ?? "") && device,
    process && `${process.name}[${process.pid}]`,
    qpn != null && `QP ${qpn}`,
    wr_id && `wr_id ${wr_id}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function Entry({ entry }: { entry: Schemas["Explanation"] }): JSX.Element {
  const { call, status, origin, peer, text } = entry;
  return (
    <li>
      <p>
        <time dateTime={entry.last_time}>{new Date(entry.last_time).toLocaleTimeString("en-GB")}</time>{" "}
        <b>{entry.cause}</b> {describePlace(entry)}
        {entry.count > 1 && ` (${entry.count.toLocaleString("en")} times)`}
      </p>
      <Facts
        of={{
          Call: call && `${call.verb} failed with ${call.errno}`,
          Status: !call && status ? `IBV_WC_${status}` : undefined,
          Seen: origin && <Message text={text} />,
          Peer: !origin && peer ? describePlace(peer) : undefined,
          Cause: <Message text={origin ? `at ${describePlace(origin)}: ${origin.text}` : text} />,
          Remedy: <Message text={entry.remedy} />,
        }}
      />
    </li>
  );
}

export const Failures = memo(function Failures({ lab }: { lab: string }): JSX.Element {
  const { value, error } = usePolling(
    () => body(client.GET("/api/v1/labs/{lab}/explanations", at({ lab }))),
    4000,
  );
  const entries = value?.entries;
  const latest = entries?.toSorted((a, b) => b.last_time.localeCompare(a.last_time)).slice(0, SHOWN);
  return (
    <details className="failures" open>
      <summary>Recent failures{entries?.length ? ` (${entries.length})` : ""}</summary>
      <ul tabIndex={0} aria-label="Recent failures">
        {error !== undefined && <li className="error">{describeError(error)}</li>}
        {!value && error === undefined && <li className="quiet">Loading…</li>}
        {latest?.map((entry, index) => (
          <Entry key={index} entry={entry} />
        ))}
        {latest?.length === 0 && (
          <li className="quiet">
            <code>cnuas explain</code> has nothing to report.
          </li>
        )}
        {entries && entries.length > SHOWN && (
          <li className="quiet">
            <code>cnuas explain --all</code> shows the earlier ones.
          </li>
        )}
      </ul>
    </details>
  );
});
