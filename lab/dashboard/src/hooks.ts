// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Asking the server: once, again and again, or when the user acts.

import { useCallback, useEffect, useRef, useState, useSyncExternalStore } from "react";

import { describeError } from "./api";

/** A question that took long waits this many times as long, so a large lab is asked less often. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 15_000;

/** Whether the page can be seen. A hidden page asks for nothing, and holds no stream. */
export function useIsVisible(): boolean {
  return useSyncExternalStore(onVisibilityChange, () => !document.hidden);
}

function onVisibilityChange(notify: () => void): () => void {
  document.addEventListener("visibilitychange", notify);
  return () => document.removeEventListener("visibilitychange", notify);
}

export interface Polled<T> {
  /** The latest answer, which stays while later questions fail. */
  value?: T;
  error?: unknown;
  /** Asks again now. */
  refresh: () => void;
}

/**
 * Calls `ask` every `intervalMs`, or with `null` only until it has answered. A component that is to ask
 * about something else must get another `key`.
 */
export function usePolling<T>(
  ask: (signal: AbortSignal) => Promise<T>,
  intervalMs: number | null,
): Polled<T> {
  const [state, setState] = useState<{ value?: T; error?: unknown }>({});
  const [round, setRound] = useState(0);
  const latest = useRef(ask);
  const isActive = useIsVisible() || intervalMs === null;
  useEffect(() => {
    latest.current = ask;
  });
  useEffect(() => {
    if (!isActive) return;
    const end = new AbortController();
    let timer = 0;
    const poll = async () => {
      const start = performance.now();
      let rest = intervalMs ?? 2000;
      try {
        const value = await latest.current(end.signal);
        if (end.signal.aborted) return;
        setState({ value });
        if (intervalMs === null) return;
        rest = Math.max(rest, Math.min(REST_FACTOR * (performance.now() - start), LONGEST_REST_MS));
      } catch (error) {
        if (end.signal.aborted) return;
        setState(({ value }) => ({ value, error }));
      }
      timer = setTimeout(() => void poll(), rest);
    };
    void poll();
    return () => {
      end.abort();
      clearTimeout(timer);
    };
  }, [intervalMs, isActive, round]);
  return { ...state, refresh: useCallback(() => setRound((it) => it + 1), []) };
}

export interface Action {
  /** Runs `work`, unless earlier work still runs. It may return notes for the user. */
  run: (work: () => Promise<string[] | void>) => void;
  isBusy: boolean;
  error?: string;
  notes?: string[];
}

/** `afterwards` is called whether or not the work has succeeded. */
export function useAction(afterwards?: () => void): Action {
  const [state, setState] = useState<Omit<Action, "run">>({ isBusy: false });
  const run: Action["run"] = (work) => {
    if (state.isBusy) return;
    setState({ isBusy: true });
    void work()
      .then((notes) => setState({ isBusy: false, notes: notes ?? undefined }))
      .catch((error) => setState({ isBusy: false, error: describeError(error) }))
      .finally(afterwards);
  };
  return { ...state, run };
}

export interface Size {
  width: number;
  height: number;
}

/** A ref for an element, and that element's size once it has one. */
export function useSize(): [(element: HTMLElement | null) => (() => void) | undefined, Size | undefined] {
  const [size, setSize] = useState<Size>();
  const ref = useCallback((element: HTMLElement | null) => {
    if (!element) return;
    const observer = new ResizeObserver(() =>
      setSize({ width: element.clientWidth, height: element.clientHeight }),
    );
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return [ref, size];
}
