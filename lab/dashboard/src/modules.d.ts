// SPDX-License-Identifier: GPL-2.0-only OR MIT

declare module "*.css";

declare module "swagger-ui-dist/swagger-ui-bundle.js" {
  export default function SwaggerUI(options: Record<string, unknown>): unknown;
}
