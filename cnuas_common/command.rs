// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands to a device. Each command is a type that knows its opcode and its reply.

use super::abi::cnuas_object;
use kernel::prelude::*;

/// A request to the device. Declare commands with [`commands`].
pub(crate) trait Command {
    /// One of `CNUAS_CMD_*`.
    const OPCODE: u32;

    /// What the device answers.
    type Reply: Default;

    /// The bytes of the request.
    fn request(&self) -> &[u8];

    /// The bytes of `reply`, for the device's answer to be copied into.
    fn reply_bytes(reply: &mut Self::Reply) -> &mut [u8];
}

/// Access to a device's command queue.
///
/// # Safety
///
/// Callers free memory on the strength of these promises:
/// - Once [`Self::kill`] has returned, [`Self::is_alive`] has been false, or [`Self::execute`] has
///   failed with `ENODEV`, the device never again uses memory that this channel has lent it.
/// - Any other error from [`Self::execute`] means that the command has had no effect, except to
///   drop the page lists that it names.
pub(crate) unsafe trait Channel {
    /// Runs one command, given as bytes. It may sleep.
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result;

    /// Stops a device that has misbehaved. It may sleep.
    fn kill(&self);

    /// Whether the device still runs commands and uses memory. It never sleeps.
    fn is_alive(&self) -> bool;

    /// Runs `command`. Nothing has checked the values in the reply.
    fn run<C: Command>(&self, command: C) -> Result<C::Reply> {
        let mut reply = C::Reply::default();
        self.execute(C::OPCODE, command.request(), C::reply_bytes(&mut reply))?;
        Ok(reply)
    }

    /// Runs a destroy or stop command, which the device must not refuse. A device that refuses is
    /// killed. Either way, the device has stopped using the object's memory when this returns.
    fn tear_down<C: Command<Reply = ()>>(&self, command: C) {
        if self.run(command).is_err() {
            self.kill();
        }
    }
}

/// Makes the request of a command that only names an object.
pub(crate) fn object(number: u32) -> cnuas_object {
    cnuas_object {
        number,
        reserved: 0,
    }
}

/// Declares a [`Command`] for each line of the form `OPCODE: Name(Request) -> Reply;`. A command
/// that has no request or no reply leaves that part out.
macro_rules! commands {
    ($($opcode:ident: $name:ident $(($request:ty))? $(-> $reply:ty)?;)*) => {$(
        #[doc = concat!("`", stringify!($opcode), "`.")]
        pub(crate) struct $name $((pub(crate) $request))?;

        impl $crate::common::command::Command for $name {
            const OPCODE: u32 = $opcode;

            commands!(@request $($request)?);
            commands!(@reply $($reply)?);
        }
    )*};
    (@request) => {
        fn request(&self) -> &[u8] {
            &[]
        }
    };
    (@request $request:ty) => {
        fn request(&self) -> &[u8] {
            ::kernel::transmute::AsBytes::as_bytes(&self.0)
        }
    };
    (@reply) => {
        type Reply = ();

        fn reply_bytes((): &mut ()) -> &mut [u8] {
            &mut []
        }
    };
    (@reply $reply:ty) => {
        type Reply = $reply;

        fn reply_bytes(reply: &mut $reply) -> &mut [u8] {
            ::kernel::transmute::AsBytes::as_bytes_mut(reply)
        }
    };
}
pub(crate) use commands;
