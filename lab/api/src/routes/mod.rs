// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The operations, a module for each heading of the document.

mod commands;
mod debugger;
mod files;
mod guests;
mod jobs;
mod lab_files;
mod labs;
mod links;
mod ports;
mod simulations;
mod switches;
mod system;
mod terminal;
mod traffic;

use crate::router::Routes;

pub fn all() -> Routes {
    let headings = [
        labs::routes(),
        lab_files::routes(),
        jobs::routes(),
        guests::routes(),
        commands::routes(),
        terminal::routes(),
        files::routes(),
        switches::routes(),
        ports::routes(),
        links::routes(),
        traffic::routes(),
        debugger::routes(),
        simulations::routes(),
        system::routes(),
    ];
    headings.into_iter().fold(Routes::new(), Routes::merge)
}
