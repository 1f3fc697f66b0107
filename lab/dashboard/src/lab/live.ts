// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Follows a lab's stream of events and counters, and opens it again whenever it breaks.

import { createParser } from "eventsource-parser";
import { useEffect, useState } from "react";

import { type Schemas, body, client, readText } from "../api";
import { LIVE_SECONDS } from "../charts";
import type { Frame } from "../fabric";
import { useIsVisible } from "../hooks";

const INTERVAL_SECONDS = 1;
const RETRY_MS = 1000;

export interface LiveLab {
  /** The recent frames, the oldest first. */
  frames: Frame[];
  guests: Map<string, Schemas["GuestState"]>;
}

function withFrame(frames: Frame[], ports: Schemas["PortInterval"][], isFirst: boolean): Frame[] {
  const time = (ports[0]?.time_us ?? 0) / 1e6;
  const previous = isFirst ? undefined : frames.at(-1);
  const frame = {
    time,
    seconds: previous ? time - previous.time : INTERVAL_SECONDS,
    ports: new Map(ports.map((it) => [it.port, it])),
  };
  // After a break in the stream, a line across the gap would show traffic that nobody has measured.
  return previous ? [...frames.filter((it) => it.time >= time - LIVE_SECONDS), frame] : [frame];
}

export function useLiveLab(lab: string): LiveLab {
  const [frames, setFrames] = useState<Frame[]>([]);
  const [guests, setGuests] = useState<LiveLab["guests"]>(new Map());
  const isVisible = useIsVisible();
  useEffect(() => {
    if (!isVisible) return;
    const end = new AbortController();
    const follow = async () => {
      let received = 0;
      const take = (event: Schemas["Event"]) => {
        if (event.event === "guest") setGuests((known) => new Map(known).set(event.name, event.state));
        if (event.event !== "counters") return;
        const isFirst = received++ === 0;
        setFrames((known) => withFrame(known, event.ports, isFirst));
      };
      const parser = createParser({ onEvent: ({ data }) => take(JSON.parse(data) as Schemas["Event"]) });
      const params = { path: { lab }, query: { counters: `${INTERVAL_SECONDS}s` } };
      const stream = await body(
        client.GET("/api/v1/labs/{lab}/events", { params, parseAs: "stream", signal: end.signal }),
      );
      await readText(stream, (text) => parser.feed(text));
    };
    void (async () => {
      while (!end.signal.aborted) {
        // The page's banner tells of a server that has gone.
        await follow().catch(() => undefined);
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    })();
    return () => end.abort();
  }, [lab, isVisible]);
  return { frames, guests };
}
