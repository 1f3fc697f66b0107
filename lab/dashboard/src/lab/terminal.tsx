// SPDX-License-Identifier: GPL-2.0-only OR MIT

// A guest's serial log, and a shell in it.

import { FitAddon } from "@xterm/addon-fit";
import { Terminal as Xterm } from "@xterm/xterm";
import { type JSX, useEffect, useRef, useState } from "react";

import { body, client, describeError, openSocket, readText } from "../api";
import { rem } from "../format";

interface Props {
  lab: string;
  guest: string;
}

/** Opens a terminal that fills `element`. Disposing of it undoes all that this has set up. */
function openXterm(element: HTMLElement, isReadOnly: boolean): Xterm {
  const xterm = new Xterm({
    fontSize: Math.round(0.9 * rem()),
    fontFamily: getComputedStyle(element).fontFamily,
    scrollback: 10_000,
    disableStdin: isReadOnly,
    convertEol: isReadOnly,
    minimumContrastRatio: 4.5,
    theme: { background: getComputedStyle(element).backgroundColor },
    // A guest's output could otherwise hold links that open other sites.
    linkHandler: { activate: () => undefined },
  });
  const fit = new FitAddon();
  const observer = new ResizeObserver(() => element.clientWidth > 0 && fit.fit());
  xterm.loadAddon(fit);
  xterm.loadAddon({ activate: () => observer.observe(element), dispose: () => observer.disconnect() });
  // A shell needs Tab, so Shift+Tab is the keyboard's way out.
  xterm.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && (event.shiftKey || isReadOnly)));
  xterm.open(element);
  fit.fit();
  return xterm;
}

export function Console({ lab, guest }: Props): JSX.Element {
  const holder = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (!holder.current) return;
    const [xterm, end] = [openXterm(holder.current, true), new AbortController()];
    const params = { path: { lab, guest }, query: { follow: true } };
    body(
      client.GET("/api/v1/labs/{lab}/guests/{guest}/console", {
        params,
        parseAs: "stream",
        signal: end.signal,
      }),
    )
      .then((stream) => readText(stream, (text) => xterm.write(text)))
      .catch(
        (error) =>
          end.signal.aborted || xterm.write(`\n[${describeError(error)} Open this tab again to go on.]`),
      );
    return () => {
      end.abort();
      xterm.dispose();
    };
  }, [lab, guest]);
  return (
    <div className="screen">
      <div className="terminal-holder" ref={holder} />
      <p className="quiet">The kernel's serial log. The Terminal tab has a shell.</p>
    </div>
  );
}

export function Terminal({ lab, guest, isShown }: Props & { isShown: boolean }): JSX.Element {
  const holder = useRef<HTMLDivElement>(null);
  const [ending, setEnding] = useState<string>();
  const [session, setSession] = useState(0);
  useEffect(() => {
    if (!holder.current) return;
    const xterm = openXterm(holder.current, false);
    const socket = openSocket(
      `/api/v1/labs/${lab}/guests/${guest}/terminal?rows=${xterm.rows}&columns=${xterm.cols}`,
    );
    // What is typed before the socket opens waits for it.
    const opened = new Promise((resolve) => (socket.onopen = resolve));
    const send = (message: string | Uint8Array<ArrayBuffer>) =>
      void opened.then(() => socket.readyState === WebSocket.OPEN && socket.send(message));
    xterm.onData((text) => send(new TextEncoder().encode(text)));
    xterm.onBinary((text) => send(Uint8Array.from(text, (it) => it.charCodeAt(0))));
    xterm.onResize(({ rows, cols }) => send(JSON.stringify({ rows, columns: cols })));
    socket.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => xterm.write(new Uint8Array(data));
    socket.onclose = ({ reason }) => setEnding(reason || "the connection is lost");
    xterm.focus();
    return () => {
      socket.onclose = null;
      socket.close();
      xterm.dispose();
    };
  }, [lab, guest, session]);
  const restart = () => {
    setEnding(undefined);
    setSession(session + 1);
  };
  return (
    <div className="screen" hidden={!isShown}>
      <div className="terminal-holder" ref={holder} />
      {ending ? (
        <p className="row" role="status">
          The shell has ended: {ending}. <button onClick={restart}>New shell</button>
        </p>
      ) : (
        <p className="quiet">
          A root shell in {guest}, until you select something else. Shift+Tab leaves it.
        </p>
      )}
    </div>
  );
}
