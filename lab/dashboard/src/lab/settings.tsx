// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Controls for the settings of ports.

import type { JSX, SyntheticEvent } from "react";

import { type Schemas, at, body, client } from "../api";
import type { Action } from "../hooks";
import { Toggle } from "../widgets";

interface TogglesProps {
  lab: string;
  /** The name of the ports to set. */
  port: string;
  /** Those ports' present state. */
  reports: Schemas["PortReportOnSwitch"][];
  action: Action;
  where: string;
}

/** PFC and ECN, for all priorities. Only Ethernet has them. */
export function CongestionToggles({ lab, port, reports, action, where }: TogglesProps): JSX.Element | null {
  const settings = reports.filter((it) => it.layer === "ethernet").map((it) => it.settings);
  if (!settings.length) return null;
  const set = (group: "pfc" | "ecn") => (isOn: boolean) =>
    action.run(async () => {
      const request = { ...at({ lab, port }), body: { priorities: isOn ? "all" : "none" } };
      return (await body(client.PATCH(`/api/v1/labs/{lab}/ports/{port}/${group}`, request))).notes;
    });
  return (
    <>
      <Toggle
        label={`PFC ${where}`}
        states={settings.map((it) => Boolean(it.pfc?.length))}
        set={set("pfc")}
      />
      <Toggle
        label={`ECN ${where}`}
        states={settings.map((it) => Boolean(it.ecn?.priorities?.length))}
        set={set("ecn")}
      />
    </>
  );
}

interface FormProps {
  /** The text of the button. */
  verb: string;
  /** Each field's present value, and an example of one. */
  fields: Record<string, [value: string | null | undefined, example: string]>;
  /** Gets the fields that the user has changed. An empty one is `none`. */
  apply: (changes: Record<string, string>) => void;
}

function SettingsForm({ verb, fields, apply }: FormProps): JSX.Element {
  const submit = (event: SyntheticEvent<HTMLFormElement>) => {
    event.preventDefault();
    const changed = [...event.currentTarget.querySelectorAll("input")].filter(
      (it) => it.value !== it.defaultValue,
    );
    apply(Object.fromEntries(changed.map((it) => [it.name, it.value.trim() || "none"])));
  };
  return (
    <form className="settings" onSubmit={submit}>
      {Object.entries(fields).map(([name, [value, example]]) => (
        // The key makes a field show a value that was set elsewhere.
        <label key={`${name} ${value}`}>
          {name}
          <input name={name} defaultValue={value ?? ""} placeholder={`e.g. ${example}`} autoComplete="off" />
        </label>
      ))}
      <button>{verb}</button>
    </form>
  );
}

interface LinkFormsProps {
  settings: Schemas["LinkSettings"];
  hasBuffer: boolean;
  apply: (group: "shaping" | "fault") => FormProps["apply"];
}

/** The shaping and the faults of a link, in either fabric. */
export function LinkForms({ settings: { shaping, fault }, hasBuffer, apply }: LinkFormsProps): JSX.Element {
  const chance = (value: string | undefined) => (value === "0%" ? "" : value);
  return (
    <>
      <SettingsForm
        verb="Shape"
        fields={{
          rate: [shaping?.rate, "1Gbit"],
          delay: [shaping?.delay, "2ms"],
          ...(hasBuffer && { buffer: [shaping?.buffer, "64KiB"] }),
        }}
        apply={apply("shaping")}
      />
      <SettingsForm
        verb="Break"
        fields={{
          loss: [chance(fault?.loss), "1%"],
          corrupt: [chance(fault?.corrupt), "0.1%"],
          reorder: [chance(fault?.reorder), "5%"],
        }}
        apply={apply("fault")}
      />
    </>
  );
}

/** A capture ends at whichever comes first, which keeps it small enough for the page's memory. */
export const CAPTURE = { count: 2000, duration: "5s" };

export function CaptureButton({
  action,
  download,
}: {
  action: Action;
  download: () => Promise<void>;
}): JSX.Element {
  return (
    <button
      onClick={() => action.run(download)}
      title={`The next ${CAPTURE.count} frames, or ${CAPTURE.duration}, for Wireshark`}
    >
      {action.isBusy ? "Capturing…" : "Download a capture"}
    </button>
  );
}
