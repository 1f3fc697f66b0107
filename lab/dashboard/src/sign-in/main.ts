// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Takes the token from the link or the form, and fetches the page's real script with it.

import { authorization, storeToken, storedToken } from "../token";
import "./style.css";

const bundle = location.pathname === "/docs" ? "docs" : "dashboard";
const nonce = document.querySelector("script")?.nonce ?? "";

function tokenIn(link: string): string | null {
  return new URLSearchParams(link.split("#")[1]).get("token");
}

/** Stores the token of the address bar, and takes it out of sight of an audience. */
function takeTokenFromLink(): boolean {
  const token = tokenIn(location.href);
  if (token === null) return false;
  storeToken(token);
  const rest = new URLSearchParams(location.hash.slice(1));
  rest.delete("token");
  history.replaceState(null, "", `${location.pathname}${rest.size ? "#" : ""}${rest}`);
  return true;
}

async function fetchAsset(name: string): Promise<string> {
  const response = await fetch(`/assets/${name}`, { headers: authorization() });
  if (!response.ok) throw new Error("That token is not this server's. Each start makes a new one.");
  return response.text();
}

async function signIn(): Promise<void> {
  const form = document.getElementById("sign-in");
  try {
    const [style, script] = await Promise.all([fetchAsset(`${bundle}.css`), fetchAsset(`${bundle}.js`)]);
    form?.remove();
    document.head.append(
      Object.assign(document.createElement("style"), { textContent: style }),
      Object.assign(document.createElement("script"), { type: "module", nonce, textContent: script }),
    );
  } catch (error) {
    const cause =
      error instanceof TypeError
        ? "The server does not answer, or that is not a token."
        : (error as Error).message;
    document.getElementById("sign-in-error")?.replaceChildren(storedToken() ? cause : "");
    form?.removeAttribute("hidden");
    form?.querySelector("input")?.focus();
  }
}

document.querySelector("form")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = document.querySelector("input")?.value.trim() ?? "";
  storeToken(tokenIn(typed) ?? typed);
  void signIn();
});
// A new link to the same port changes only the fragment, which loads nothing by itself.
addEventListener("hashchange", () => {
  if (takeTokenFromLink()) location.reload();
});
takeTokenFromLink();
void signIn();
