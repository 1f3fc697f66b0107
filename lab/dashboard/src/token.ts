// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The token stays in this tab's own storage. A cookie would also be sent to every other server on
// this machine, whatever its port.

const KEY = "cnuas-token";

export function storedToken(): string {
  return sessionStorage.getItem(KEY) ?? "";
}

export function storeToken(token: string): void {
  sessionStorage.setItem(KEY, token);
}

export function authorization(): Record<string, string> {
  return storedToken() ? { Authorization: `Bearer ${storedToken()}` } : {};
}
