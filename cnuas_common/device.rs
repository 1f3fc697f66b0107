// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting, stopping and reviving the device, and running its commands. The adapter and the GPU
//! have the same registers and protocol for all of that.

use super::{
    abi, command::Channel, command_queue::CommandQueue, completion::Completion, hypervisor,
    injection, irq::Vectors, on_unbind, registers::Registers,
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

/// How many rounds a command is waited for. Rounds are counted instead of time, because the host
/// may starve or stop the device's process together with the guest. A round that lasted a minute
/// for that reason still counts only once.
const COMMAND_ROUNDS: u32 = 60;
const ROUND_MS: u32 = 1000;
/// How long a command is polled for before that. Most take less than a sleep and its interrupt.
const POLLING_US: i64 = 100;

/// How often a driver's service should call [`Device::check_health`].
pub(crate) const HEALTH_PERIOD_MS: u32 = 1000;

/// What sets one kind of device apart from the others.
pub(crate) trait Model: 'static {
    /// The driver's name.
    const NAME: &'static CStr;
    /// The version of the hardware contract that the driver knows.
    const HW_VERSION: u32;

    /// The driver's background task, which checks the device's health and revives it.
    type Service: Send + Sync;

    fn new_service() -> impl PinInit<Self::Service>;

    /// Makes the service run soon, because the device's [`Condition`] has changed.
    fn wake(service: &Self::Service);

    /// The offsets of the page list numbers in a command's request, for fault injection.
    fn list_offsets(opcode: u32, request: &[u8]) -> &'static [usize];
}

/// The state of the device. The device touches memory only while it is `Running`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Running,
    /// Linux has announced a reset, which is not over yet.
    BeingReset,
    /// The device has been reset, and waits for [`Device::revive`].
    WasReset,
    /// The device has failed. Only a reset brings it back.
    Dead,
    /// The driver is being unbound, or the machine is shutting down.
    Retired,
}

struct DeviceState {
    condition: Condition,
    /// The device's reset count just after the driver last reset it. Any other count means that
    /// somebody else has reset the device.
    resets: u32,
}

/// One PCI function.
#[pin_data(PinnedDrop)]
pub(crate) struct Device<M: Model> {
    function: ARef<pci::Device>,
    #[pin]
    registers: Registers,
    /// `None` once the function is unbound. Open files may keep the device for longer, but DMA
    /// memory must not outlive the binding.
    #[pin]
    commands: Mutex<Option<CommandQueue>>,
    /// Completed by the command interrupt, and by the device's death.
    #[pin]
    wakeup: Completion,
    /// Held while the condition is checked or changed.
    #[pin]
    state: Mutex<DeviceState>,
    /// Not zero while the condition is [`Condition::Running`], for code that may not sleep.
    alive: Atomic<u32>,
    #[pin]
    service: M::Service,
}

impl<M: Model> Device<M> {
    /// Checks the hardware version, resets the device, and gives it a command queue. Unbinding
    /// stops the device again.
    pub(crate) fn start(function: &pci::Device<Core>, vectors: &Vectors<'_>) -> Result<Arc<Self>> {
        let commands = CommandQueue::new(function.as_ref())?;
        let state = DeviceState {
            condition: Condition::WasReset,
            resets: 0,
        };
        let device = Arc::pin_init(
            try_pin_init!(Self {
                registers <- Registers::map(function, M::NAME),
                function: function.into(),
                commands <- new_mutex!(Some(commands)),
                wakeup <- Completion::new(),
                state <- new_mutex!(state),
                alive: Atomic::new(0),
                service <- M::new_service(),
            }),
            GFP_KERNEL,
        )?;
        super::pci::save_configuration(function)?;
        device.take_control(device.commands.lock().as_ref(), &mut device.state.lock())?;

        let owned = device.clone();
        on_unbind(function.as_ref(), move || {
            owned.retire();
            *owned.commands.lock() = None;
        })?;
        let owned = device.clone();
        let wake = move || owned.wakeup.complete();
        vectors.request(abi::CNUAS_VECTOR_COMMAND, c"command", wake)?;
        Ok(device)
    }

    /// Restarts a device that has been reset. The device then has no objects.
    pub(crate) fn revive(&self) -> Result {
        // Taking the lock also waits for a command from before the reset to give up.
        let commands = self.commands.lock();
        let mut state = self.state.lock();
        if state.condition != Condition::WasReset {
            return Err(EAGAIN);
        }
        super::pci::restore_configuration(&self.function);
        let outcome = self.take_control(commands.as_ref(), &mut state);
        if outcome.is_err() {
            dev_err!(self.log(), "the device is dead: its reset has not helped\n");
            state.condition = Condition::Dead;
        }
        M::wake(&self.service);
        outcome
    }

    fn take_control(&self, commands: Option<&CommandQueue>, state: &mut DeviceState) -> Result {
        self.check_version()?;
        // SAFETY: Only unbinding and the drop of `self` free the queue, and both stop the device
        // first.
        let address = unsafe { commands.ok_or(ENODEV)?.address() }?;
        // A kernel that ran before this one may have left queues in the device. So reset first, and
        // only then allow DMA.
        state.resets = self.registers.reset(self.registers.resets())?;
        super::pci::set_master(&self.function);
        if hypervisor::is_qemu_tcg() {
            // QEMU must see the device's writes to memory. Otherwise it would go on running its
            // translation of code that RDMA has overwritten.
            self.registers.set_emulated();
        }
        self.registers.set_command_queue(address);
        state.condition = Condition::Running;
        self.alive.store(1, Release);
        Ok(())
    }

    fn check_version(&self) -> Result {
        let known = M::HW_VERSION;
        match self.registers.version() {
            Some(version) if version == known => return Ok(()),
            Some(other) => dev_err!(self.log(), "hardware version {other} is not {known}\n"),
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

    pub(crate) fn service(&self) -> &M::Service {
        &self.service
    }

    /// Returns the device's condition. A running device is checked first, and is stopped if it has
    /// failed or been reset.
    pub(crate) fn check_health(&self) -> Condition {
        let mut state = self.state.lock();
        if state.condition != Condition::Running {
            return state.condition;
        }
        // Read the count first. If it were read second, a device that died between the two reads
        // would look as if it had been reset.
        let (resets, is_healthy) = (self.registers.resets(), self.registers.is_healthy());
        let was_reset = match is_healthy {
            true => resets != state.resets,
            false => super::pci::has_lost_configuration(&self.function),
        };
        if was_reset {
            dev_warn!(self.log(), "the device was reset without notice\n");
            self.stop(&mut state, Condition::WasReset);
        } else if !is_healthy {
            dev_err!(self.log(), "the device is dead: the health check failed\n");
            self.stop(&mut state, Condition::Dead);
        }
        state.condition
    }

    /// Stops the device for a reset that Linux has announced.
    pub(crate) fn begin_reset(&self) {
        self.stop(&mut self.state.lock(), Condition::BeingReset);
    }

    /// Notes that the announced reset is over. The service then revives the device.
    pub(crate) fn end_reset(&self) {
        self.stop(&mut self.state.lock(), Condition::WasReset);
    }

    /// Stops the device for good.
    pub(crate) fn retire(&self) {
        self.stop(&mut self.state.lock(), Condition::Retired);
    }

    /// Stops a device that has failed, and logs the `reason`.
    pub(crate) fn give_up(&self, reason: fmt::Arguments<'_>) {
        let mut state = self.state.lock();
        if state.condition == Condition::Running {
            dev_err!(self.log(), "the device is dead: {reason}\n");
            self.stop(&mut state, Condition::Dead);
        }
    }

    /// Stops the device, and enters `condition`. When this returns, the device has made its last
    /// access to memory.
    fn stop(&self, state: &mut DeviceState, condition: Condition) {
        match state.condition {
            Condition::Retired => return,
            Condition::Running => {
                if self.registers.reset(state.resets) == Err(ETIMEDOUT) {
                    dev_err!(self.log(), "the reset timed out\n");
                }
                // Turning off bus mastering also stops a device that never got the reset request.
                super::pci::clear_master(&self.function);
                self.alive.store(0, Release);
                self.wakeup.complete();
            }
            Condition::BeingReset | Condition::WasReset | Condition::Dead => {}
        }
        state.condition = condition;
        M::wake(&self.service);
    }

    fn wait_for(&self, opcode: u32, queue: &mut CommandQueue) -> Result {
        let start = Instant::<Monotonic>::now();
        while !queue.is_complete() && start.elapsed().as_micros_ceil() < POLLING_US {}
        queue.stop_polling();
        if queue.is_complete() {
            return Ok(());
        }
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
            // If the device's process is merely stopped, reading its registers waits for it to
            // resume.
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

#[pinned_drop]
impl<M: Model> PinnedDrop for Device<M> {
    /// Stops the device before the command queue is freed, if unbinding has not done so already.
    fn drop(self: Pin<&mut Self>) {
        self.retire();
    }
}

// SAFETY: `stop` resets the device, which then forgets all objects, before it clears `alive`.
// `kill` goes through `stop`, and `execute` gives `ENODEV` only afterwards. Its other errors are
// the device's own refusals, or come before the command is submitted.
unsafe impl<M: Model> Channel for Device<M> {
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result {
        if self.is_alive() {
            injection::screen::<M>(self, opcode, request)?;
        }
        let mut commands = self.commands.lock();
        let (Some(queue), true) = (&mut *commands, self.is_alive()) else {
            return Err(ENODEV);
        };
        queue.submit(opcode, request, reply.len())?;
        self.registers.ring_command_queue();
        self.wait_for(opcode, queue)?;
        queue.read_reply(reply)
    }

    fn kill(&self) {
        self.give_up(fmt!("it refused a command that may not fail"));
    }

    fn is_alive(&self) -> bool {
        self.alive.load(Acquire) != 0
    }
}
