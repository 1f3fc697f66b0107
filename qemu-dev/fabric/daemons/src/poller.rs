// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the thread waits for: sockets, the next deadline and the signals that end it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use cnuas_switch::PortId;
use cnuas_wire::Time;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::time::{
    timerfd_create, timerfd_settime, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags,
    Timespec,
};
use signal_hook::consts::{SIGINT, SIGTERM};

/// Something that became ready. It may have been replaced since, so this is only a hint to try it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Peer(PortId),
    PortListener(PortId),
    Client(u8),
    ManagementListener,
    Capture(u8),
    /// The link of an adapter that is alone, or has its own thread.
    Switch,
    Timer,
    Signal,
}

impl Source {
    fn encode(self) -> EventData {
        let bytes = match self {
            Self::Peer(PortId(port)) => [0, port],
            Self::PortListener(PortId(port)) => [1, port],
            Self::Client(client) => [2, client],
            Self::ManagementListener => [3, 0],
            Self::Capture(slot) => [4, slot],
            Self::Switch => [5, 0],
            Self::Timer => [6, 0],
            Self::Signal => [7, 0],
        };
        EventData::new_u64(u16::from_le_bytes(bytes).into())
    }

    fn decode(data: EventData) -> Self {
        match data.u64().to_le_bytes() {
            [0, port, ..] => Self::Peer(PortId(port)),
            [1, port, ..] => Self::PortListener(PortId(port)),
            [2, client, ..] => Self::Client(client),
            [3, ..] => Self::ManagementListener,
            [4, slot, ..] => Self::Capture(slot),
            [5, ..] => Self::Switch,
            [6, ..] => Self::Timer,
            _ => Self::Signal,
        }
    }
}

/// Room for an event from every socket, so that all input is seen before any timer runs.
const MAX_EVENTS: usize = 1024;

/// How long a thread that polls does so before it sleeps. An idle lab then stays nearly idle.
const POLLING_TIME: Duration = Duration::from_millis(5);

const NO_TIME: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

pub struct Poller {
    epoll: OwnedFd,
    start: Instant,
    timer: OwnedFd,
    /// When the timer will fire.
    alarm: Option<Time>,
    signals: Option<UnixStream>,
    is_polling: bool,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        // Edge-triggered, the timer need not be read.
        let edge = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, &timer, Source::Timer.encode(), edge)?;
        Ok(Self {
            epoll,
            start: Instant::now(),
            timer,
            alarm: None,
            signals: None,
            is_polling: false,
        })
    }

    /// Chooses whether to poll before each sleep, which saves a wake-up and costs a core.
    pub fn polling(self, is_polling: bool) -> Self {
        Self { is_polling, ..self }
    }

    /// Makes one for another thread, with the same clock and habits.
    pub fn sibling(&self) -> io::Result<Self> {
        let start = self.start;
        Ok(Self {
            start,
            ..Self::new()?
        }
        .polling(self.is_polling))
    }

    /// Reports the signals that would end the process as [`Source::Signal`], from now on.
    pub fn catching_signals(mut self) -> io::Result<Self> {
        let (signals, sender) = UnixStream::pair()?;
        self.watch(&signals, Source::Signal, EventFlags::IN | EventFlags::ET)?;
        for signal in [SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        self.signals = Some(signals);
        Ok(self)
    }

    /// The time since the daemon started.
    pub fn now(&self) -> Time {
        Time::ZERO + self.start.elapsed()
    }

    /// Watches `socket` until it is closed.
    pub fn watch(&self, socket: impl AsFd, source: Source, events: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, socket, source.encode(), events)?)
    }

    /// Changes what `socket` is watched for.
    pub fn rewatch(&self, socket: impl AsFd, source: Source, events: EventFlags) -> io::Result<()> {
        Ok(epoll::modify(&self.epoll, socket, source.encode(), events)?)
    }

    /// Stops watching `socket`. Closing it does the same only if there is no other copy of it.
    pub fn unwatch(&self, socket: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, socket)?)
    }

    /// Lists what is ready, without waiting.
    pub fn peek(&mut self, ready: &mut Vec<Source>) -> io::Result<()> {
        self.wait(Some(&NO_TIME), ready)
    }

    /// Waits until something is ready, and no longer than until `deadline`.
    ///
    /// Every message moves a retransmission deadline further out. So the timer is set only when it
    /// would be late, and otherwise left to fire in vain, once per timeout.
    pub fn sleep(&mut self, deadline: Option<Time>, ready: &mut Vec<Source>) -> io::Result<()> {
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
        if self.is_polling {
            let start = Instant::now();
            while start.elapsed() < POLLING_TIME {
                self.peek(ready)?;
                if !ready.is_empty() {
                    return Ok(());
                }
            }
        }
        self.wait(None, ready)
    }

    fn wait(&mut self, timeout: Option<&Timespec>, ready: &mut Vec<Source>) -> io::Result<()> {
        let mut events = [MaybeUninit::uninit(); MAX_EVENTS];
        ready.clear();
        // Stopping and continuing the process interrupts the call too.
        retry_on_intr(|| {
            let (events, _) = epoll::wait(&self.epoll, &mut events, timeout)?;
            ready.extend(events.iter().map(|event| Source::decode(event.data)));
            Ok(())
        })?;
        if ready.contains(&Source::Timer) {
            self.alarm = None;
        }
        Ok(())
    }
}

/// Whether the other end of `socket` will send no more than it already has.
pub fn has_hung_up(socket: impl AsFd) -> bool {
    let mut sockets = [PollFd::new(&socket, PollFlags::RDHUP)];
    poll(&mut sockets, Some(&NO_TIME)) == Ok(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timer_wakes_for_past_near_and_earlier_deadlines() {
        let mut poller = Poller::new().unwrap();
        let (socket, _) = UnixStream::pair().unwrap();
        let source = Source::Peer(PortId(253));
        poller.watch(&socket, source, EventFlags::IN).unwrap();
        let mut ready = Vec::new();
        let far = Time::ZERO + Duration::MAX;
        poller.sleep(Some(far), &mut ready).unwrap();
        assert_eq!(ready, [source]);
        drop(socket);

        for delay in [0, 50, 0, 300].map(Duration::from_micros) {
            let deadline = poller.now() + delay;
            poller.sleep(Some(deadline), &mut ready).unwrap();
            assert_eq!(ready, [Source::Timer]);
            assert!(poller.now() >= deadline);
            poller.peek(&mut ready).unwrap();
            assert_eq!(ready, []);
        }
    }
}
