// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The small parts that several views share.

import { type JSX, type KeyboardEvent, type ReactNode, useId } from "react";

import type { Action } from "./hooks";

/** A message of the server, which quotes commands and names in backticks. */
export function Message({ text }: { text: string }): JSX.Element {
  const parts = text.split(/`([^`]+)`/);
  return <>{parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</>;
}

function reveal(element: HTMLElement | null): void {
  element?.scrollIntoView({ block: "nearest" });
}

/** The error of a request that the user has made, or the server's notes on it. */
export function Outcome({ of }: { of: Action }): JSX.Element {
  return (
    <>
      {of.error && (
        <p className="error" role="alert" ref={reveal}>
          <Message text={of.error} />
        </p>
      )}
      {of.notes?.map((note) => (
        <p className="note" role="status" key={note}>
          <Message text={note} />
        </p>
      ))}
    </>
  );
}

export function Section({ title, children }: { title: string; children: ReactNode }): JSX.Element {
  return (
    <section>
      <h3>{title}</h3>
      {children}
    </section>
  );
}

type Cell = ReactNode;

interface TableProps {
  headings: string[];
  /** `undefined` while they are being fetched. */
  rows: Cell[][] | undefined;
  /** What stands in the table's place if it has no row. */
  empty?: string;
}

/** The rows beyond this are only counted, since an adapter may have thousands of queue pairs. */
const MAX_ROWS = 200;

export function Table({ headings, rows, empty = "None." }: TableProps): JSX.Element {
  if (!rows?.length) return <p className="quiet">{rows ? empty : "Loading…"}</p>;
  return (
    <>
      <table>
        <thead>
          <tr>
            {headings.map((it) => (
              <th key={it}>{it}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, MAX_ROWS).map((row, index) => (
            <tr key={index}>
              {row.map((cell, column) => (
                <td key={column}>{cell ?? "–"}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > MAX_ROWS && <p className="quiet">And {rows.length - MAX_ROWS} more.</p>}
    </>
  );
}

/** Names and values. A name without a value is left out. */
export function Facts({ of }: { of: Record<string, Cell> }): JSX.Element {
  const facts = Object.entries(of).filter(
    ([, value]) => value !== undefined && value !== null && value !== "",
  );
  return (
    <dl>
      {facts.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface TabsProps<T> {
  names: readonly T[];
  chosen: T;
  choose: (name: T) => void;
  children: ReactNode;
}

/** The arrow keys move between tabs, and Enter opens one. */
export function Tabs<T extends string>({ names, chosen, choose, children }: TabsProps<T>): JSX.Element {
  const id = useId();
  const moveFocus = ({ key, currentTarget }: KeyboardEvent<HTMLElement>) => {
    const neighbour = {
      ArrowLeft: currentTarget.previousElementSibling,
      ArrowRight: currentTarget.nextElementSibling,
    }[key];
    (neighbour as HTMLElement | null)?.focus();
  };
  return (
    <>
      <div className="tabs" role="tablist">
        {names.map((name, index) => (
          <button
            key={name}
            id={id + index}
            role="tab"
            aria-selected={name === chosen}
            onClick={() => choose(name)}
            onKeyDown={moveFocus}
          >
            {name}
          </button>
        ))}
      </div>
      <div className="tab-panel" role="tabpanel" aria-labelledby={id + names.indexOf(chosen)}>
        {children}
      </div>
    </>
  );
}

interface ChoiceProps {
  label: string;
  value: string;
  options: readonly string[];
  choose: (value: string) => void;
}

export function Choice({ label, value, options, choose }: ChoiceProps): JSX.Element {
  const id = useId();
  return (
    <span className="choice">
      <label htmlFor={id}>{label}</label>
      <select id={id} value={value} onChange={(event) => choose(event.target.value)}>
        {options.map((it) => (
          <option key={it}>{it}</option>
        ))}
      </select>
    </span>
  );
}

interface ToggleProps {
  label: string;
  /** The state of each thing that the toggle sets. */
  states: boolean[];
  set: (isOn: boolean) => void;
}

/** Says its state in a word. If only some things are on, it turns all on. */
export function Toggle({ label, states, set }: ToggleProps): JSX.Element {
  const isOn = states.length > 0 && states.every(Boolean);
  const isMixed = !isOn && states.some(Boolean);
  return (
    <button className="toggle" aria-pressed={isMixed ? "mixed" : isOn} onClick={() => set(!isOn)}>
      {label} <b>{isMixed ? "partly" : isOn ? "on" : "off"}</b>
    </button>
  );
}
