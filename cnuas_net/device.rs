// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device's life and death, and the commands that it runs in between.

use crate::{
    abstractions::{self, auxiliary::Parent, completion::Completion, on_unbind},
    chores::Chores,
    command_queue::CommandQueue,
    common::{abi, command::Channel},
    injection,
    registers::Registers,
    vectors,
};
use kernel::{
    device::Core,
    fmt, pci,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Release},
        new_mutex, Arc, Mutex,
    },
    time::{msecs_to_jiffies, Instant, Monotonic},
};

/// A command gets this many rounds of waiting. The device is a process on a host that may starve or
/// stop it, and the guest with it, so a round counts once however long it lasted.
const COMMAND_ROUNDS: u32 = 60;
const ROUND_MS: u32 = 1000;

/// One adapter.
#[pin_data]
pub(crate) struct Device {
    function: ARef<pci::Device>,
    #[pin]
    registers: Registers,
    #[pin]
    commands: Mutex<CommandQueue>,
    /// Completed by the command interrupt, and by the device's death.
    #[pin]
    wakeup: Completion,
    /// Held while the device is being fenced off.
    #[pin]
    fencing: Mutex<()>,
    /// Zero once it has been.
    alive: Atomic<u32>,
    #[pin]
    chores: Chores,
}

impl Device {
    /// Checks and resets the function, and gives it a command queue until it is unbound.
    pub(crate) fn start(function: &pci::Device<Core>) -> Result<Arc<Self>> {
        let commands = CommandQueue::new(function.as_ref())?;
        let address = commands.address()?;
        let device = Arc::pin_init(
            try_pin_init!(Self {
                registers <- Registers::map(function),
                function: function.into(),
                commands <- new_mutex!(commands),
                wakeup <- Completion::new(),
                fencing <- new_mutex!(()),
                alive: Atomic::new(1),
                chores <- Chores::new(),
            }),
            GFP_KERNEL,
        )?;
        device.check_version()?;
        // An earlier kernel may have left queues behind, so DMA is allowed only afterwards.
        device.registers.reset()?;
        function.set_master();
        if abstractions::hypervisor::is_qemu_tcg() {
            // The emulator must see the device's writes, or it would go on running the old code.
            device.registers.set_emulated();
        }

        let owned = device.clone();
        on_unbind(function.as_ref(), move || owned.fence())?;
        let owned = device.clone();
        let wake = move || owned.wakeup.complete();
        abstractions::irq::request_irq(function, vectors::COMMAND, c"command", wake)?;
        device.registers.set_command_queue(address);
        Ok(device)
    }

    fn check_version(&self) -> Result {
        const KNOWN: u32 = abi::CNUAS_HW_VERSION;
        match self.registers.version() {
            Some(KNOWN) => return Ok(()),
            Some(other) => dev_err!(self.log(), "hardware version {other} is not {KNOWN}\n"),
            None => dev_err!(self.log(), "the device does not answer\n"),
        }
        Err(ENODEV)
    }

    /// The device to name in the kernel's log.
    pub(crate) fn log(&self) -> &kernel::device::Device {
        self.function.as_ref()
    }

    pub(crate) fn registers(&self) -> &Registers {
        &self.registers
    }

    pub(crate) fn chores(&self) -> &Chores {
        &self.chores
    }

    /// Whether the device is still alive. One that fails the check is fenced off.
    pub(crate) fn check_health(&self) -> bool {
        if self.is_alive() && !self.registers.is_healthy() {
            self.give_up(fmt!("the health check failed"));
        }
        self.is_alive()
    }

    /// Ends the device's life. When this returns, it has made its last access to memory.
    pub(crate) fn fence(&self) {
        let _fencing = self.fencing.lock();
        if !self.is_alive() {
            return;
        }
        if self.registers.reset().is_err() {
            dev_err!(self.log(), "the reset timed out\n");
        }
        // This also stops a device that ignored the reset.
        abstractions::pci::clear_master(&self.function);
        self.alive.store(0, Release);
        self.wakeup.complete();
        self.chores.run_soon();
    }

    fn give_up(&self, reason: fmt::Arguments<'_>) {
        if self.is_alive() {
            dev_err!(self.log(), "the device is dead: {reason}\n");
        }
        self.fence();
    }

    fn wait_for(&self, opcode: u32, queue: &CommandQueue) -> Result {
        for _ in 0..COMMAND_ROUNDS {
            let round = Instant::<Monotonic>::now();
            loop {
                self.wakeup.wait(msecs_to_jiffies(ROUND_MS));
                if queue.is_complete() {
                    return Ok(());
                }
                if !self.is_alive() || round.elapsed().as_millis() >= ROUND_MS.into() {
                    break;
                }
            }
            // The read also waits for a device that is merely stopped.
            if !self.check_health() {
                return Err(ENODEV);
            }
            if queue.is_complete() {
                return Ok(());
            }
        }
        self.give_up(fmt!("command {opcode:#x} timed out"));
        Err(ENODEV)
    }
}

impl Channel for Device {
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result {
        if self.is_alive() {
            injection::screen(self, opcode, request)?;
        }
        let mut queue = self.commands.lock();
        if !self.is_alive() {
            return Err(ENODEV);
        }
        queue.submit(opcode, request, reply.len())?;
        self.registers.ring_command_queue();
        self.wait_for(opcode, &queue)?;
        queue.read_reply(reply)
    }

    fn kill(&self) {
        self.give_up(fmt!("it refused a command that may not fail"));
    }
}

impl Parent for Device {
    fn is_alive(&self) -> bool {
        self.alive.load(Acquire) != 0
    }
}
