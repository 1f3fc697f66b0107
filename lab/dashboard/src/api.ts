// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The client of the public API, which is all that the dashboard uses.

import type { components, paths } from "api-types";
import createClient from "openapi-fetch";

import { authorization, storedToken } from "./token";

export type Schemas = components["schemas"];

/** The server has answered with an error. Any other failure means that it was not reached. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export const client = createClient<paths>({ headers: authorization() });

client.use({
  async onResponse({ response }) {
    if (response.ok) return response;
    const error = (await response.json().catch(() => ({}))) as Partial<Schemas["Error"]>;
    // The page has written the JSON, so a place in that means nothing to the user.
    const message = error.message?.replace(/ at line 1 column \d+$/, "");
    throw new ApiError(response.status, message ?? response.statusText);
  },
});

/** The body of an answer. An error has been thrown by now. */
export async function body<T>(answer: Promise<{ data?: T }>): Promise<NonNullable<T>> {
  return (await answer).data as NonNullable<T>;
}

/** The options of a request whose path has these parameters. */
export function at<P>(path: P): { params: { path: P } } {
  return { params: { path } };
}

export function describeError(error: unknown): string {
  return error instanceof ApiError ? error.message : "The server does not answer.";
}

/** Passes each piece of a streamed text to `take`. */
export async function readText(
  stream: ReadableStream<Uint8Array>,
  take: (text: string) => void,
): Promise<void> {
  const [reader, decoder] = [stream.getReader(), new TextDecoder()];
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    take(decoder.decode(piece.value, { stream: true }));
  }
}

export function saveFile(name: string, content: Blob): void {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A browser cannot set a WebSocket's headers, so the token goes as a subprotocol. */
export function openSocket(path: string): WebSocket {
  const hex = [...storedToken()].map((it) => it.charCodeAt(0).toString(16).padStart(2, "0")).join("");
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + path, ["cnuas", `bearer.${hex}`]);
  socket.binaryType = "arraybuffer";
  return socket;
}
