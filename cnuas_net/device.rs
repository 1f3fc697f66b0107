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

/// What has become of the device. It touches memory only while it is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Running,
    /// Linux has announced a reset, which is not over yet.
    BeingReset,
    /// It has been reset, and waits for [`Device::revive`].
    WasReset,
    /// It has failed. Only a reset brings it back.
    Dead,
    /// The driver is done with it.
    Retired,
}

struct Life {
    condition: Condition,
    /// The device's count of resets after the driver's own last one.
    resets: u32,
}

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
    /// Held while the condition is checked or changed.
    #[pin]
    life: Mutex<Life>,
    /// Not zero while the condition is [`Condition::Running`], for code that may not sleep.
    alive: Atomic<u32>,
    #[pin]
    chores: Chores,
}

impl Device {
    /// Checks and resets the function, and gives it a command queue until it is unbound.
    pub(crate) fn start(function: &pci::Device<Core>) -> Result<Arc<Self>> {
        let commands = CommandQueue::new(function.as_ref())?;
        let life = Life {
            condition: Condition::WasReset,
            resets: 0,
        };
        let device = Arc::pin_init(
            try_pin_init!(Self {
                registers <- Registers::map(function),
                function: function.into(),
                commands <- new_mutex!(commands),
                wakeup <- Completion::new(),
                life <- new_mutex!(life),
                alive: Atomic::new(0),
                chores <- Chores::new(),
            }),
            GFP_KERNEL,
        )?;
        abstractions::pci::save_configuration(function)?;
        device.take_control(&device.commands.lock(), &mut device.life.lock())?;

        let owned = device.clone();
        on_unbind(function.as_ref(), move || owned.retire())?;
        let owned = device.clone();
        let wake = move || owned.wakeup.complete();
        abstractions::irq::request_irq(function, vectors::COMMAND, c"command", wake)?;
        Ok(device)
    }

    /// Makes a device that was reset run again, with no objects.
    pub(crate) fn revive(&self) -> Result {
        // This also waits for a command of the device's former life to give up.
        let commands = self.commands.lock();
        let mut life = self.life.lock();
        if life.condition != Condition::WasReset {
            return Err(EAGAIN);
        }
        abstractions::pci::restore_configuration(&self.function);
        let outcome = self.take_control(&commands, &mut life);
        if outcome.is_err() {
            dev_err!(self.log(), "the device is dead: its reset has not helped\n");
            life.condition = Condition::Dead;
        }
        self.chores.run_soon();
        outcome
    }

    fn take_control(&self, commands: &CommandQueue, life: &mut Life) -> Result {
        self.check_version()?;
        let address = commands.address()?;
        // An earlier kernel may have left queues behind, so DMA is allowed only afterwards.
        life.resets = self.registers.reset(self.registers.resets())?;
        abstractions::pci::set_master(&self.function);
        if abstractions::hypervisor::is_qemu_tcg() {
            // The emulator must see the device's writes, or it would go on running the old code.
            self.registers.set_emulated();
        }
        self.registers.set_command_queue(address);
        life.condition = Condition::Running;
        self.alive.store(1, Release);
        Ok(())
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

    /// Checks a device that is thought to be running, and stops it if it has failed or was reset.
    pub(crate) fn check_health(&self) -> Condition {
        let mut life = self.life.lock();
        if life.condition != Condition::Running {
            return life.condition;
        }
        // The count comes first, so that a device which dies between the reads does not look reset.
        let (resets, is_healthy) = (self.registers.resets(), self.registers.is_healthy());
        let was_reset = match is_healthy {
            true => resets != life.resets,
            false => abstractions::pci::has_lost_configuration(&self.function),
        };
        if was_reset {
            dev_warn!(self.log(), "the device was reset without notice\n");
            self.stop(&mut life, Condition::WasReset);
        } else if !is_healthy {
            dev_err!(self.log(), "the device is dead: the health check failed\n");
            self.stop(&mut life, Condition::Dead);
        }
        life.condition
    }

    /// Stops the device for a reset that Linux has announced.
    pub(crate) fn begin_reset(&self) {
        self.stop(&mut self.life.lock(), Condition::BeingReset);
    }

    /// Has the service bring the device back after that reset.
    pub(crate) fn end_reset(&self) {
        self.stop(&mut self.life.lock(), Condition::WasReset);
    }

    /// Stops the device for good.
    pub(crate) fn retire(&self) {
        self.stop(&mut self.life.lock(), Condition::Retired);
    }

    /// Stops a device that has failed, and logs the `reason`.
    pub(crate) fn give_up(&self, reason: fmt::Arguments<'_>) {
        let mut life = self.life.lock();
        if life.condition == Condition::Running {
            dev_err!(self.log(), "the device is dead: {reason}\n");
            self.stop(&mut life, Condition::Dead);
        }
    }

    /// When this returns, the device has made its last access to memory.
    fn stop(&self, life: &mut Life, condition: Condition) {
        match life.condition {
            Condition::Retired => return,
            Condition::Running => {
                if self.registers.reset(life.resets) == Err(ETIMEDOUT) {
                    dev_err!(self.log(), "the reset timed out\n");
                }
                // This also stops a device that the request did not reach.
                abstractions::pci::clear_master(&self.function);
                self.alive.store(0, Release);
                self.wakeup.complete();
            }
            Condition::BeingReset | Condition::WasReset | Condition::Dead => {}
        }
        life.condition = condition;
        self.chores.run_soon();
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
            if self.check_health() != Condition::Running {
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
