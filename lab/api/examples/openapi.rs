// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Prints the OpenAPI document. Unlike `cnuas api --openapi`, this needs no built dashboard.

fn main() {
    println!("{:#}", cnuas_api::openapi());
}
