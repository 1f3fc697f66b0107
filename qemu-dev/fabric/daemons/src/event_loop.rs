// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A thread's clock, and its sleep between the engine's turns.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use cnuas_engine::Engine;
use cnuas_wire::Time;
use rustix::event::epoll::{self, EventFlags};
use rustix::io::retry_on_intr;
use rustix::time::{
    timerfd_create, timerfd_settime, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags,
    Timespec,
};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::poller::{Event, Poller, Source, NO_TIME};
use crate::spare_core::SpareCore;

/// The most events that one wait returns. It is large so that all input is seen before any timer runs.
const MAX_EVENTS: usize = 1024;

/// With `--poll`, a thread polls for this long before it sleeps. An idle lab then stays nearly idle.
const POLLING_TIME: Duration = Duration::from_millis(5);
/// Without it, a thread polls for this long, and only while the host has a core to spare.
const BRIEF_POLLING_TIME: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, PartialEq)]
enum Polling {
    Never,
    OnASpareCore,
    Always,
}

/// What all threads of a daemon have in common: the start of time, and whether they poll.
#[derive(Clone, Copy)]
pub struct LoopSettings {
    start: Instant,
    polling: Polling,
}

impl LoopSettings {
    /// Starts the clock. Polling before each sleep saves a wake-up, and costs a core.
    pub fn new(is_polling: bool) -> Self {
        let start = Instant::now();
        let polling = if is_polling {
            Polling::Always
        } else {
            Polling::OnASpareCore
        };
        Self { start, polling }
    }

    /// The same clock, for a thread that sleeps at once.
    pub fn without_polling(self) -> Self {
        Self {
            polling: Polling::Never,
            ..self
        }
    }
}

/// Waits for sockets, for the next deadline, and for the signals that end the daemon.
pub struct EventLoop {
    poller: Poller,
    settings: LoopSettings,
    spare_core: SpareCore,
    timer: OwnedFd,
    /// When the timer will fire.
    alarm: Option<Time>,
    signals: Option<UnixStream>,
    /// What the last wait found.
    events: Vec<Event>,
}

impl EventLoop {
    pub fn new(settings: LoopSettings) -> io::Result<Self> {
        let poller = Poller::new()?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        // The timer is edge-triggered so that it need not be read.
        poller.watch(&timer, Source::Timer, EventFlags::IN | EventFlags::ET)?;
        Ok(Self {
            poller,
            settings,
            spare_core: SpareCore::new()?,
            timer,
            alarm: None,
            signals: None,
            events: Vec::new(),
        })
    }

    /// From now on, reports SIGINT and SIGTERM as [`Source::Signal`].
    pub fn catching_signals(mut self) -> io::Result<Self> {
        let (signals, sender) = UnixStream::pair()?;
        let edge = EventFlags::IN | EventFlags::ET;
        self.poller.watch(&signals, Source::Signal, edge)?;
        for signal in [SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        self.signals = Some(signals);
        Ok(self)
    }

    pub fn settings(&self) -> LoopSettings {
        self.settings
    }

    pub fn poller(&self) -> &Poller {
        &self.poller
    }

    /// The time since the daemon started.
    pub fn now(&self) -> Time {
        Time::ZERO + self.settings.start.elapsed()
    }

    /// What the last [`Self::wait`] or [`Self::peek`] found ready.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Waits until the engine's next turn is due: at once if it has work, and else at its deadline,
    /// at `other_deadline`, or when a socket is ready.
    pub fn wait(&mut self, engine: &Engine, other_deadline: Option<Time>) -> io::Result<()> {
        if engine.has_work() {
            return self.peek();
        }
        self.sleep(engine.deadline().into_iter().chain(other_deadline).min())
    }

    /// Finds what is ready, without waiting.
    pub fn peek(&mut self) -> io::Result<()> {
        self.collect(Some(&NO_TIME))
    }

    /// Waits until something is ready, and no longer than until `deadline`.
    ///
    /// Every message moves a retransmission deadline further out. To save a system call for each, the
    /// timer is set only when it would fire too late. Otherwise it fires in vain, once per timeout.
    pub fn sleep(&mut self, deadline: Option<Time>) -> io::Result<()> {
        if let Some(deadline) = deadline.filter(|&time| self.alarm.is_none_or(|alarm| time < alarm))
        {
            // A delay of zero would stop the timer.
            let delay = (deadline - self.now()).max(Duration::from_nanos(1));
            let setting = Itimerspec {
                it_interval: NO_TIME,
                it_value: delay.try_into().map_err(io::Error::other)?,
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)?;
            self.alarm = Some(deadline);
        }
        let start = self.now();
        while self.may_poll(start) {
            self.peek()?;
            if !self.events.is_empty() {
                return Ok(());
            }
        }
        self.collect(None)
    }

    fn may_poll(&mut self, start: Time) -> bool {
        let now = self.now();
        match self.settings.polling {
            Polling::Never => false,
            Polling::OnASpareCore => {
                now - start < BRIEF_POLLING_TIME && self.spare_core.exists(now)
            }
            Polling::Always => now - start < POLLING_TIME,
        }
    }

    fn collect(&mut self, timeout: Option<&Timespec>) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); MAX_EVENTS];
        self.events.clear();
        // Stopping and continuing the process interrupts the call too.
        retry_on_intr(|| {
            let (ready, _) = epoll::wait(self.poller.epoll(), &mut buffer, timeout)?;
            let events = ready.iter().map(|event| Event::decode(event.data));
            self.events.extend(events);
            Ok(())
        })?;
        if self.events.iter().any(|it| it.source == Source::Timer) {
            self.alarm = None;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cnuas_switch::PortId;

    use super::*;

    #[test]
    fn the_timer_wakes_for_past_near_and_earlier_deadlines() {
        let mut event_loop = EventLoop::new(LoopSettings::new(false)).unwrap();
        let (socket, _) = UnixStream::pair().unwrap();
        let (switch, source) = (70_000, Source::Peer(PortId(253)));
        let poller = event_loop.poller().for_switch(switch, "");
        poller.watch(&socket, source, EventFlags::IN).unwrap();
        event_loop.sleep(Some(Time::ZERO + Duration::MAX)).unwrap();
        assert_eq!(event_loop.events(), [Event { switch, source }]);
        drop(socket);

        for delay in [0, 50, 0, 300].map(Duration::from_micros) {
            let deadline = event_loop.now() + delay;
            event_loop.sleep(Some(deadline)).unwrap();
            let (switch, source) = (0, Source::Timer);
            assert_eq!(event_loop.events(), [Event { switch, source }]);
            assert!(event_loop.now() >= deadline);
            event_loop.peek().unwrap();
            assert_eq!(event_loop.events(), []);
        }
    }
}
