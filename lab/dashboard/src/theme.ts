// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Light or dark: the system's choice, until the user makes another.

import { createContext, useLayoutEffect, useState, useSyncExternalStore } from "react";

export type Theme = "light" | "dark";

export const ThemeContext = createContext<Theme>("light");

const KEY = "cnuas-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function onSystemChange(notify: () => void): () => void {
  systemIsDark.addEventListener("change", notify);
  return () => systemIsDark.removeEventListener("change", notify);
}

export function useTheme(): [Theme, (theme: Theme) => void] {
  const system = useSyncExternalStore(onSystemChange, () => (systemIsDark.matches ? "dark" : "light"));
  const [chosen, setChosen] = useState(localStorage.getItem(KEY) as Theme | null);
  const theme = chosen ?? system;
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
  }, [theme]);
  const choose = (theme: Theme) => {
    localStorage.setItem(KEY, theme);
    setChosen(theme);
  };
  return [theme, choose];
}

/** A colour of the style sheet, for what is drawn on a canvas. */
export function colour(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}
