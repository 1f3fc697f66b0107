// SPDX-License-Identifier: GPL-2.0-only OR MIT

import "@xterm/xterm/css/xterm.css";
import "@xyflow/react/dist/style.css";
import "uplot/dist/uPlot.min.css";

import { createRoot } from "react-dom/client";

import { App } from "./app";
import "./styles/base.css";
import "./styles/map.css";
import "./styles/views.css";

const page = document.getElementById("page");
if (page) createRoot(page).render(<App />);
