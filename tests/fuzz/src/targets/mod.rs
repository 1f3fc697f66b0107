// SPDX-License-Identifier: GPL-2.0-only OR MIT

mod agent;
mod api_requests;
mod cnuasir;
mod cnuaslink;
mod commands;
mod copy;
mod datagrams;
mod debugger;
mod diagnosis;
mod gpu;
mod image_layers;
mod lab_file;
mod management;
mod module_index;
mod packets;
mod rdma_devices;
mod root_settings;
mod routing;
mod simulation_inputs;
mod ssh_options;
mod vfio_user;
mod work_requests;

use crate::Target;

macro_rules! targets {
    ($($module:ident),*) => {
        [$(Target { name: stringify!($module), run: $module::run, seeds: $module::seeds }),*]
    };
}

/// Every target.
pub static TARGETS: [Target; 22] = targets![
    packets,
    datagrams,
    work_requests,
    debugger,
    commands,
    gpu,
    cnuasir,
    cnuaslink,
    vfio_user,
    management,
    api_requests,
    routing,
    lab_file,
    simulation_inputs,
    image_layers,
    root_settings,
    agent,
    diagnosis,
    copy,
    module_index,
    ssh_options,
    rdma_devices
];
