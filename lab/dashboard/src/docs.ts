// SPDX-License-Identifier: GPL-2.0-only OR MIT

// Swagger UI, signed in with this tab's token.

import SwaggerUI from "swagger-ui-dist/swagger-ui-bundle.js";
import "swagger-ui-dist/swagger-ui.css";

import { authorization } from "./token";

document.title = "Cnuas API";
SwaggerUI({
  dom_id: "#page",
  url: "/openapi.json",
  // Its default sends the document's address to a validator on the internet.
  validatorUrl: null,
  tryItOutEnabled: true,
  defaultModelsExpandDepth: 0,
  requestInterceptor: (request: { headers: Record<string, string> }) => ({
    ...request,
    headers: { ...request.headers, ...authorization() },
  }),
});
