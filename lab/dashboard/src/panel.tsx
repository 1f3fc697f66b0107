// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The panel beside the map, and the list of links that it often holds.

import type { JSX, ReactNode } from "react";

import { type Frame, type Link, linkName, rateOf, readLink } from "./fabric";
import type { Select } from "./map/fabric-map";
import { describeLink, isBusy, troublesOf } from "./map/link-look";
import { Table } from "./widgets";

interface PanelProps {
  title: string;
  /** What kind of thing the title names. */
  kind?: string;
  /** Goes back to the whole fabric. */
  close?: () => void;
  children: ReactNode;
}

export function Panel({ title, kind, close, children }: PanelProps): JSX.Element {
  return (
    <aside className="panel" aria-label="Details" tabIndex={0}>
      <header>
        <h2>
          {title} <small>{kind}</small>
        </h2>
        {close && <button onClick={close}>Close</button>}
      </header>
      {children}
    </aside>
  );
}

interface LinkListProps {
  links: Link[];
  frame: Frame | undefined;
  select: Select;
}

export function LinkList({ links, frame, select }: LinkListProps): JSX.Element {
  const row = (link: Link) => [
    <button key={link.id} className="plain" onClick={() => select(link.id)}>
      {linkName(link)}
    </button>,
    describeLink(readLink(link, frame)),
  ];
  return <Table headings={["Link", "State"]} rows={links.map(row)} empty="All links are idle." />;
}

/** The few links that most deserve a look: those down or dropping, and then the busiest. */
export function notableLinks(links: Link[], frame: Frame | undefined): Link[] {
  const readings = links.map((link) => ({ link, reading: readLink(link, frame) }));
  return readings
    .filter(({ reading }) => isBusy(reading) || troublesOf(reading).length > 0)
    .sort(
      ({ reading: a }, { reading: b }) =>
        Number(b.isDown) - Number(a.isDown) || b.drops - a.drops || rateOf(b) - rateOf(a),
    )
    .slice(0, 6)
    .map(({ link }) => link)
    .sort((a, b) => links.indexOf(a) - links.indexOf(b));
}

export function linksOf(links: Link[], node: string): Link[] {
  return links.filter((link) => link.upper === node || link.lower === node);
}
