// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-gpu-runner`: the process that compiles one CnuasIR object, and runs its kernels.
//!
//! A GPU starts one for each module, and speaks [`cnuas_gpu::runner_protocol`] with it. The object
//! comes from a guest, so there are two walls around it. WebAssembly keeps its code within one
//! [`AddressSpace`], which holds nothing but the module's variables and its own process's device
//! memory. The limits of [`confinement`] bound the compiler too.

#[allow(unsafe_code)]
mod address_space;
mod channel;
mod confinement;
mod imports;
mod launch;
mod program;
mod ticker;

use std::io::{self, ErrorKind};

use cnuas_gpu::runner_protocol::{LAUNCH, LOAD};
use cnuas_ir::Object;
use cnuasgpu_uapi::abi::{self, cnuasgpu_completion, cnuasgpu_grid};
use wasmtime::{ensure, format_err, Result};
use zerocopy::FromBytes;

use address_space::AddressSpace;
use channel::Channel;
use launch::Ending;
use program::Program;

fn main() -> Result<()> {
    // The GPU may go at any moment, as when the program that holds it is killed.
    let has_gone = |it: &io::Error| {
        matches!(
            it.kind(),
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
        )
    };
    match serve() {
        Err(error) if error.downcast_ref().is_some_and(has_gone) => Ok(()),
        outcome => outcome,
    }
}

fn serve() -> Result<()> {
    confinement::enter()?;
    let memory = AddressSpace::reserve()?;
    let mut channel = Channel::new(memory.clone())?;
    let Some((LOAD, bytes)) = channel.next_request()? else {
        return Ok(());
    };
    let object = Object::parse(&bytes).ok();
    let Some(mut program) = object.and_then(|it| Program::new(it, &bytes, memory).ok()) else {
        return channel.answer(status(abi::CNUASGPU_BAD_MODULE));
    };
    confinement::end_compilation()?;
    channel.answer(status(abi::CNUASGPU_DONE))?;
    let mut request = channel.next_request()?;
    while let Some((operation, body)) = request {
        ensure!(
            operation == LAUNCH,
            "the GPU has sent the request {operation} out of turn"
        );
        let grid = cnuasgpu_grid::read_from_bytes(&body).map_err(|it| format_err!("{it}"))?;
        request = match launch::run(&mut program, &grid, &mut channel)? {
            Ending::Completed(completion) => {
                channel.answer(completion)?;
                channel.next_request()?
            }
            Ending::Abandoned(next) => next,
        };
    }
    Ok(())
}

fn status(status: u32) -> cnuasgpu_completion {
    cnuasgpu_completion {
        status,
        ..Default::default()
    }
}
