// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The relay: a helper process that carries all of a guest's clients over one connection to the
//! guest's agent. The relay ends with that connection, and the next client starts a new relay.
//!
//! Clients cannot each have their own connection through QEMU, because QEMU gives each a random
//! source port without checking for collisions.
//!
//! The guest is not trusted. Each of its frames is checked, nothing here blocks, and every queue has
//! a limit.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use cnuas_guest_init::protocol::{
    Channel, Decoder, Message, Reply, Request, CALL_CHANNEL, CHUNK_BYTES, PING_CHANNEL, WINDOW,
};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::retry_on_intr;

use super::calls;
use crate::error::{Context, WithKind};
use crate::{qemu, ErrorKind, Lab, Result};

const MAX_CLIENTS: usize = 256;
/// The limit on a queue: twice what a guest can put there if it keeps to its window.
const MAX_QUEUE_BYTES: usize = 2 * WINDOW * CHUNK_BYTES;
/// Pings also reveal a guest that was reset, because its new kernel answers with a TCP reset.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// Missed pings are counted. A deadline would expire while the host is suspended.
const MAX_MISSED_PINGS: u32 = 24;

/// Runs the relay. The process's working folder is the guest's, and its standard input is the
/// socket on which clients connect.
pub fn run(lab: Lab) -> Result<()> {
    let listener = io::stdin().as_fd().try_clone_to_owned()?.into();
    let guest = UnixStream::connect(qemu::AGENT_SOCKET).context("cannot connect to QEMU")?;
    let mut relay = Relay::new(listener, guest)?;
    // The thread that answers the guest's calls is one more client, so its queue has the same limit.
    let (near, far) = UnixStream::pair()?;
    thread::Builder::new().spawn(move || calls::serve(&lab, far))?;
    relay.clients.insert(CALL_CHANNEL, RelayPeer::new(near)?);
    relay.serve(PING_INTERVAL)
}

/// The guest or a client.
struct RelayPeer {
    socket: UnixStream,
    decoder: Decoder,
    /// The bytes that wait for room in the socket.
    queue: Vec<u8>,
}

impl RelayPeer {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            decoder: Decoder::default(),
            queue: Vec::new(),
        })
    }

    fn awaited(&self, may_read: bool) -> PollFd<'_> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, may_read);
        flags.set(PollFlags::OUT, !self.queue.is_empty());
        PollFd::new(&self.socket, flags)
    }

    /// Writes as much of the queue as fits, and returns whether that was anything. A failure needs no
    /// report, because the next `poll` shows that the peer has gone.
    fn flush(&mut self) -> bool {
        if self.queue.is_empty() {
            return false;
        }
        let count = self.socket.write(&self.queue).unwrap_or(0);
        self.queue.drain(..count);
        count > 0
    }

    /// Reads once, and returns whether the peer is still there.
    fn read(&mut self) -> bool {
        let error = self.decoder.read_from(&self.socket).err();
        error.is_none_or(|it| it.kind() == io::ErrorKind::WouldBlock)
    }

    /// Tells a client why its connection is about to end.
    fn dismiss(mut self, reason: String) {
        self.queue.extend(Reply::Failed(reason).frame(PING_CHANNEL));
        self.flush();
    }
}

struct Relay {
    listener: UnixListener,
    guest: RelayPeer,
    clients: BTreeMap<Channel, RelayPeer>,
    last_channel: Channel,
    /// Whether the guest has sent anything since the last ping was due.
    guest_has_spoken: bool,
    /// Whether the guest has read anything since then.
    guest_has_listened: bool,
    missed_pings: u32,
}

impl Relay {
    fn new(listener: UnixListener, guest: UnixStream) -> Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            guest: RelayPeer::new(guest)?,
            clients: BTreeMap::new(),
            last_channel: PING_CHANNEL,
            guest_has_spoken: false,
            guest_has_listened: false,
            missed_pings: 0,
        })
    }

    fn serve(mut self, ping_interval: Duration) -> Result<()> {
        let result = self.carry(ping_interval);
        if let Err(error) = &result {
            for client in self.clients.into_values() {
                client.dismiss(format!("{error:#}"));
            }
        }
        result
    }

    /// Carries messages until the guest closes its connection, or fails.
    fn carry(&mut self, ping_interval: Duration) -> Result<()> {
        loop {
            let next_ping = Instant::now() + ping_interval;
            while let Some(time_left) = next_ping.checked_duration_since(Instant::now()) {
                if !self.step(time_left)? {
                    return Ok(());
                }
            }
            self.ping()?;
        }
    }

    fn ping(&mut self) -> Result<()> {
        let is_alive = self.guest_has_spoken && self.guest_has_listened;
        self.missed_pings = if is_alive { 0 } else { self.missed_pings + 1 };
        ensure!(
            self.missed_pings < MAX_MISSED_PINGS,
            JobLost,
            "the guest has not answered for 2 minutes"
        );
        (self.guest_has_spoken, self.guest_has_listened) = (false, false);
        self.guest.queue.extend(Request::Ping.frame(PING_CHANNEL));
        Ok(())
    }

    /// Waits for at most `timeout`, and does what can be done. Returns whether the guest is still there.
    fn step(&mut self, timeout: Duration) -> Result<bool> {
        let guest_has_room = self.guest.queue.len() < MAX_QUEUE_BYTES;
        let mut fds = vec![
            PollFd::new(&self.listener, PollFlags::IN),
            self.guest.awaited(true),
        ];
        fds.extend(
            self.clients
                .values()
                .map(|client| client.awaited(guest_has_room)),
        );
        let timeout = timeout.try_into().with_kind(ErrorKind::Internal)?;
        retry_on_intr(|| poll(&mut fds, Some(&timeout)))?;
        let mut events = fds.iter().map(PollFd::revents);
        let has_caller = events.next().is_some_and(|it| !it.is_empty());
        let guest_has_news = events
            .next()
            .is_some_and(|it| !(it - PollFlags::OUT).is_empty());
        let clients: Vec<_> = self.clients.keys().copied().zip(events).collect();

        // Close clients that have gone before accepting one, so that they do not count towards the
        // limit.
        for (channel, event) in clients {
            let has_gone = event.intersects(PollFlags::HUP | PollFlags::ERR);
            if has_gone || (event.contains(PollFlags::IN) && self.take_requests(channel).is_none())
            {
                self.close(channel);
            }
        }
        if has_caller {
            self.accept();
        }
        if guest_has_news {
            if !self.guest.read() {
                return Ok(false);
            }
            self.guest_has_spoken = true;
            self.take_replies()
                .context("the guest's agent has sent nonsense")?;
        }
        self.guest_has_listened |= self.guest.flush();
        for client in self.clients.values_mut() {
            client.flush();
        }
        Ok(true)
    }

    fn accept(&mut self) {
        let Ok(client) = self
            .listener
            .accept()
            .and_then(|(socket, _)| RelayPeer::new(socket))
        else {
            return;
        };
        if self.clients.range(..CALL_CHANNEL).count() >= MAX_CLIENTS {
            return client.dismiss(format!(
                "the guest runs {MAX_CLIENTS} commands already, which is the limit"
            ));
        }
        self.last_channel += 1;
        self.clients.insert(self.last_channel, client);
    }

    /// Passes on what a client has sent. Returns `None` if the client has gone or sent a bad frame.
    fn take_requests(&mut self, channel: Channel) -> Option<()> {
        let client = self.clients.get_mut(&channel)?;
        client.read().then_some(())?;
        while let Some((_, request)) = client.decoder.take::<Request>().ok()? {
            self.guest.queue.extend(request.frame(channel));
        }
        Some(())
    }

    fn take_replies(&mut self) -> Result<()> {
        while let Some((channel, reply)) = self
            .guest
            .decoder
            .take::<Reply>()
            .with_kind(ErrorKind::JobLost)?
        {
            // Drop a reply for a client that has gone, and the answer to the relay's own ping.
            if let Some(client) = self.clients.get_mut(&channel) {
                ensure!(
                    client.queue.len() < MAX_QUEUE_BYTES,
                    JobLost,
                    "more output than it may"
                );
                client.queue.extend(reply.frame(channel));
            }
        }
        Ok(())
    }

    fn close(&mut self, channel: Channel) {
        self.clients.remove(&channel);
        self.guest.queue.extend(Request::Close.frame(channel));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Serves one client, which reads nothing meanwhile, until the relay gives up on the guest that
    /// `behave` plays. Returns the relay's reason.
    fn verdict_on(ping_interval: Duration, behave: impl FnOnce(&UnixStream) + Send) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let mut client = UnixStream::connect(&path).unwrap();
        client
            .write_all(&Request::Ping.frame(PING_CHANNEL))
            .unwrap();
        let (near, far) = UnixStream::pair().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| behave(&far));
            let relay = Relay::new(listener, near).unwrap();
            format!("{:#}", relay.serve(ping_interval).unwrap_err())
        })
    }

    #[test]
    fn a_silent_guest_is_given_up() {
        let verdict = verdict_on(Duration::from_millis(1), |_| {});
        assert_eq!(verdict, "the guest has not answered for 2 minutes");
    }

    #[test]
    fn a_guest_that_talks_and_never_listens_is_given_up() {
        let verdict = verdict_on(Duration::from_millis(1), |mut guest| {
            while guest.write_all(&Reply::Pong.frame(PING_CHANNEL)).is_ok() {}
        });
        assert_eq!(verdict, "the guest has not answered for 2 minutes");
    }

    #[test]
    fn a_guest_that_ignores_the_window_is_given_up() {
        let verdict = verdict_on(PING_INTERVAL, |mut guest| {
            let frame = Reply::Stdout(vec![0; CHUNK_BYTES]).frame(1);
            while guest.write_all(&frame).is_ok() {}
        });
        assert!(verdict.ends_with("more output than it may"), "{verdict}");
    }
}
