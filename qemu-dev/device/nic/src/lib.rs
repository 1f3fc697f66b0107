// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter as a guest sees it: a PCI function with registers, commands and rings.
//!
//! `docs/hardware.md` is the specification. This crate does no I/O and reads no clock. The
//! adapter's owner hands it register accesses, frames and the time, pulls frames from it, and ends
//! each turn with [`Nic::service`]. A doorbell does no work itself, and only marks work as due.

mod command;
mod config;
mod debugger;
mod ethernet;
mod guest;
mod limits;
mod moderation;
mod paging;
mod pending;
mod port;
mod rdma;
mod registers;
mod report;
mod steering;
mod table;

pub use cnuas_pci::bus::{Bus, BusError};
pub use cnuas_pci::config::CONFIG_SIZE;
pub use cnuas_transport::{PayloadBytes, QpReport};
pub use config::BAR_SIZES;
pub use debugger::Debugger;
pub use limits::MEMORY_LIMIT;
pub use report::{AdapterSummary, PortState};

use cnuas_pci::command_queue::CommandQueue;
use cnuas_pci::config::ConfigSpace;
use cnuas_pci::event::MsixVector;
use cnuas_pci::pages::LoadedPageLists;
use cnuas_pci::Function;
use cnuas_switch_settings::AdapterProfile;
use cnuas_transport::Transport;
use cnuas_wire::{Layer, MacAddr, Time};
use ethernet::NetdevState;
use guest::GuestResources;
use moderation::DuePolls;
use port::AdapterPort;
use steering::SteeringTable;

/// One adapter, plugged into the machine `B`.
pub struct Nic<B: Bus> {
    permanent_mac: MacAddr,
    profile: AdapterProfile,
    port: AdapterPort,
    config: ConfigSpace,
    /// How many resets have completed.
    resets: u32,
    /// The resets that will count as completed once the pending payload writes have landed.
    pending_resets: u32,
    /// The driver has started a fence, which is over once the pending payload writes have landed.
    is_fencing: bool,
    /// The last turn ended with payload writes pending. The adapter takes no frames until they have
    /// landed.
    is_draining: bool,
    /// A reset has destroyed event queues, and no driver has created one since.
    was_abandoned: bool,
    commands: CommandQueue,
    lists: LoadedPageLists,
    ethernet: NetdevState,
    steering: SteeringTable,
    guest: GuestResources<B>,
    /// Present from `START_RDMA` to `STOP_RDMA`.
    transport: Option<Transport<GuestResources<B>>>,
    /// The data that the earlier transports have moved.
    earlier_payload: PayloadBytes,
    /// How often RDMA has been started.
    rdma_starts: u32,
    /// The port's mode when RDMA was started. While the port is in the other mode, the transport
    /// has no link.
    rdma_layer: Layer,
    /// Whether the netdev or RDMA sends next, when both have frames for the same priority.
    netdev_is_next: bool,
}

impl<B: Bus> Nic<B> {
    /// Makes an adapter as it is after power-on, with its link down.
    pub fn new(bus: B, mac: MacAddr) -> Self {
        let mut nic = Self {
            permanent_mac: mac,
            profile: AdapterProfile::Standard,
            port: AdapterPort::new(mac.into()),
            config: ConfigSpace::new(config::DESCRIPTION),
            resets: 0,
            pending_resets: 0,
            is_fencing: false,
            is_draining: false,
            was_abandoned: false,
            commands: CommandQueue::default(),
            lists: LoadedPageLists::new(limits::UNCLAIMED_PAGE_LISTS, limits::PAGES),
            ethernet: NetdevState::new(mac),
            steering: SteeringTable::default(),
            guest: GuestResources::new(bus),
            transport: None,
            earlier_payload: PayloadBytes::default(),
            rdma_starts: 0,
            rdma_layer: Layer::Ethernet,
            netdev_is_next: false,
        };
        nic.update_netdev_rules();
        nic
    }

    /// Gives a new adapter another profile than the standard one.
    pub fn with_profile(self, profile: AdapterProfile) -> Self {
        Self { profile, ..self }
    }

    /// Lets a new adapter poll busy send queues in place of their doorbells. That pays off only
    /// where a doorbell takes real time.
    pub fn with_moderation(mut self) -> Self {
        self.guest.due_polls = Some(DuePolls::default());
        self
    }

    fn limits(&self) -> limits::ProfileLimits {
        limits::ProfileLimits::of(self.profile)
    }

    /// The adapter's bus.
    pub fn bus(&self) -> &B {
        &self.guest.bus
    }

    /// The adapter's bus, to change its memory map or its interrupts.
    pub fn bus_mut(&mut self) -> &mut B {
        &mut self.guest.bus
    }

    /// Reads the PCI configuration space.
    pub fn read_config(&self, offset: u64, data: &mut [u8]) {
        self.config.read(offset, data);
    }

    /// Writes the PCI configuration space, which may ask for a function-level reset.
    pub fn write_config(&mut self, offset: u64, data: &[u8]) {
        // The write may turn bus mastering off.
        self.guest.land_late_writes();
        self.config.write(offset, data);
        if self.config.wants_reset() {
            self.config.reset();
            self.reset_function();
        }
    }

    /// Sets the clock that the guest can read. Every other method that takes the time also sets
    /// this clock.
    pub fn set_time(&mut self, now: Time) {
        self.guest.now = now;
    }

    /// Returns the adapter to its power-on state. The link and the subnet manager's settings are
    /// kept.
    pub fn reset(&mut self) {
        self.config.reset();
        self.reset_function();
        self.was_abandoned = false;
    }

    /// Ends a turn: runs the command that waits and the timers that are due, flushes failed queue
    /// pairs, and raises the interrupts of the whole turn.
    pub fn service(&mut self, now: Time) {
        self.set_time(now);
        self.service_port(now);
        if self.guest.late.writes_are_due(now) {
            self.guest.land_late_writes();
        }
        if !self.settle() || !self.config.is_bus_master() {
            return;
        }
        if self.guest.is_watched {
            self.catch_up(now);
            self.follow_step();
        }
        // This always precedes a command, which could give one of their numbers to a new queue pair.
        self.fail_broken_queue_pairs();
        if let Some((ticket, command)) = self.commands.fetch(&self.guest.bus) {
            self.guest.hurry_completions();
            self.fail_broken_queue_pairs();
            let outcome = command.and_then(|command| self.execute(&command));
            if self.commands.complete(&self.guest.bus, ticket, outcome) == Ok(true) {
                self.guest.events.raise(MsixVector::COMMAND);
            }
        }
        self.poll_send_queues(now);
        if let Some(transport) = &mut self.transport {
            transport.expire(&mut self.guest, now);
            transport.flush(&mut self.guest);
        }
        self.guest.events.end_turn(&self.guest.bus);
    }

    /// When [`Self::service`] is next due, if nothing else happens.
    pub fn deadline(&self) -> Option<Time> {
        let transport = self
            .transport
            .as_ref()
            .filter(|_| self.config.is_bus_master() && self.is_settled());
        if transport.is_some_and(Transport::has_flush_work) {
            return Some(Time::ZERO);
        }
        let timers = transport.and_then(Transport::deadline);
        let poll = transport
            .and(self.guest.due_polls.as_ref())
            .and_then(DuePolls::deadline);
        let timers = timers
            .into_iter()
            .chain(poll)
            .chain(self.port.deadline())
            .min();
        match self.guest.is_watched {
            false => timers,
            true => timers.into_iter().chain(self.debugger_deadline()).min(),
        }
    }

    /// Destroys every object that the driver has created. Configuration space is unchanged.
    fn reset_function(&mut self) {
        self.guest.land_late_writes();
        self.stop_rdma();
        self.was_abandoned |= self.guest.events.queue_count() != 0;
        self.guest.events.reset();
        self.ethernet = NetdevState::new(self.permanent_mac);
        self.update_netdev_rules();
        self.port.dcb.reset();
        self.lists = LoadedPageLists::new(limits::UNCLAIMED_PAGE_LISTS, limits::PAGES);
        self.commands = CommandQueue::default();
        self.guest.held.clear();
        self.pending_resets = self.pending_resets.wrapping_add(1);
        self.settle();
    }
}

impl<B: Bus> Function for Nic<B> {
    type Bus = B;

    fn bus_mut(&mut self) -> &mut B {
        Nic::bus_mut(self)
    }

    fn config(&self) -> &ConfigSpace {
        &self.config
    }

    fn write_config(&mut self, offset: u64, data: &[u8]) {
        Nic::write_config(self, offset, data);
    }

    fn read_bar(&mut self, bar: usize, offset: u64, data: &mut [u8]) {
        Nic::read_bar(self, bar, offset, data);
    }

    fn write_bar(&mut self, bar: usize, offset: u64, data: &[u8]) {
        Nic::write_bar(self, bar, offset, data);
    }

    fn reset(&mut self) {
        Nic::reset(self);
    }
}
