// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Watches the other ranks, spreads the news of a failure, and lets a rank leave in good order.
//!
//! Each rank has a thread for each other, which trades heartbeats with it. So a rank that only
//! computes for long is not taken for dead. A rank that leaves says how many of its calls have
//! involved each peer, and stays until that peer has finished as many.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{eventfd, EventfdFlags};
use serde::{Deserialize, Serialize};

use crate::bootstrap::Mesh;
use crate::error::{Error, Result};
use crate::lock;
use crate::wire::{self, Connection};

/// The heartbeats in one timeout. Silence is counted in these, so a pause of the whole machine
/// costs only one.
const BEATS: u32 = 5;

#[derive(Serialize, Deserialize)]
enum Message {
    Heartbeat,
    /// The communicator has failed, as `rank` was the first to find.
    Failed {
        rank: usize,
        cause: String,
    },
    /// The sender has finished all its calls, of which this many involved the receiver.
    Leaving {
        calls: u64,
    },
    /// The sender needs nothing more of the receiver, which is leaving.
    Released,
}

#[derive(Default)]
struct Peer {
    /// `None` for this rank itself.
    socket: Option<TcpStream>,
    /// This rank's calls that involve the peer: all that were made, and those that have finished.
    made: u64,
    finished: u64,
    /// The peer's own count, once it is leaving.
    leaves_after: Option<u64>,
    is_released: bool,
    has_released_us: bool,
}

impl Peer {
    /// The thread that reads the socket notices if it is broken.
    fn tell(&self, message: &Message) {
        self.socket
            .iter()
            .for_each(|it| drop(wire::send(it, message)));
    }

    fn release_if_done(&mut self) {
        if !self.is_released && self.leaves_after.is_some_and(|it| self.finished >= it) {
            self.is_released = true;
            self.tell(&Message::Released);
        }
    }
}

/// Ends the waits of the GPU's streams.
pub type Rescue = Box<dyn FnOnce() + Send>;

struct State {
    peers: Vec<Peer>,
    failure: Option<Error>,
    is_leaving: bool,
    rescue: Option<Rescue>,
}

pub struct Health {
    rank: usize,
    state: Mutex<State>,
    changed: Condvar,
    alarm: OwnedFd,
}

impl Health {
    /// Starts to watch. `rescue` is called if the communicator fails before it is closed.
    pub fn start(mesh: Mesh, timeout: Duration, rescue: Rescue) -> Result<Arc<Self>> {
        let peer = |connection: &Option<Connection>| {
            let socket = connection
                .as_ref()
                .map(|it| it.socket().try_clone())
                .transpose()?;
            Ok(Peer {
                socket,
                ..Peer::default()
            })
        };
        let health = Arc::new(Self {
            rank: mesh.rank,
            state: Mutex::new(State {
                peers: mesh.peers.iter().map(peer).collect::<Result<_>>()?,
                failure: None,
                is_leaving: false,
                rescue: Some(rescue),
            }),
            changed: Condvar::new(),
            alarm: eventfd(0, EventfdFlags::CLOEXEC).map_err(Error::system)?,
        });
        for (peer, connection) in mesh.peers.into_iter().enumerate() {
            let Some(connection) = connection else {
                continue;
            };
            let (watcher, thread) = (
                health.clone(),
                thread::Builder::new().name("cnuasccl-watch".into()),
            );
            let watch = move || watcher.lose(peer, &watcher.watch(peer, connection, timeout));
            thread.spawn(watch).inspect_err(|_| health.close())?;
        }
        Ok(health)
    }

    /// Becomes readable when the communicator fails.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// The communicator's failure, if it has one.
    pub fn check(&self) -> Result {
        lock(&self.state).failure.clone().map_or(Ok(()), Err)
    }

    /// Makes the communicator fail on all ranks, unless it has already.
    pub fn fail(&self, error: Error) {
        let (rank, cause) = (self.rank, error.to_string());
        self.fail_with(lock(&self.state), error, &Message::Failed { rank, cause });
    }

    /// Like [`Self::fail`], at the program's own wish, and so without a word on this rank.
    pub fn abort(&self) {
        lock(&self.state).is_leaving = true;
        self.fail(Error::usage("the program has aborted the communicator"));
    }

    fn fail_with(&self, mut state: MutexGuard<State>, error: Error, news: &Message) {
        if state.failure.is_some() {
            return;
        }
        if !state.is_leaving {
            let _ = io::stderr()
                .write_all(format!("cnuasccl: rank {}: {error}\n", self.rank).as_bytes());
        }
        state.failure = Some(error);
        // Each rank passes the news on, so it comes before the end of that rank's connections.
        state.peers.iter().for_each(|peer| peer.tell(news));
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
        state.rescue.take().into_iter().for_each(|rescue| rescue());
        self.changed.notify_all();
    }

    /// Counts a call that involves `peer`, or all ranks.
    pub fn count_made(&self, peer: Option<usize>) {
        let mut state = lock(&self.state);
        involved(&mut state, peer).for_each(|it| it.made += 1);
        drop(state);
        self.check_leavers();
    }

    pub fn count_finished(&self, peer: Option<usize>) {
        for peer in involved(&mut lock(&self.state), peer) {
            peer.finished += 1;
            peer.release_if_done();
        }
    }

    fn check_leavers(&self) {
        let is_missed = |it: &Peer| it.leaves_after.is_some_and(|calls| it.made > calls);
        let missed = lock(&self.state).peers.iter().position(is_missed);
        if let Some(peer) = missed {
            self.fail(Error::remote(format_args!(
                "rank {peer} has left without making a call that this rank has made"
            )));
        }
    }

    /// Waits until no peer needs this rank any more. All of its calls must have finished.
    pub fn leave(&self) {
        let mut state = lock(&self.state);
        if !std::mem::replace(&mut state.is_leaving, true) {
            (state.peers.iter()).for_each(|it| it.tell(&Message::Leaving { calls: it.made }));
        }
        let needs_us =
            |it: &Peer| it.socket.is_some() && !it.has_released_us && it.leaves_after.is_none();
        let must_stay = |it: &mut State| it.failure.is_none() && it.peers.iter().any(needs_us);
        drop(
            self.changed
                .wait_while(state, must_stay)
                .unwrap_or_else(PoisonError::into_inner),
        );
    }

    /// Ends the connections, and with them the threads.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        (state.is_leaving, state.rescue) = (true, None);
        let sockets = state.peers.iter_mut().filter_map(|it| it.socket.take());
        sockets.for_each(|it| drop(it.shutdown(Shutdown::Both)));
    }

    /// Talks with a peer for as long as that is possible, and returns why it no longer is.
    fn watch(&self, peer: usize, mut connection: Connection, timeout: Duration) -> io::Error {
        let (interval, mut silent_beats) = (timeout / BEATS, 0);
        let mut next_beat = Instant::now() + interval;
        loop {
            if Instant::now() >= next_beat {
                (next_beat, silent_beats) = (Instant::now() + interval, silent_beats + 1);
                lock(&self.state)
                    .peers
                    .get(peer)
                    .inspect(|it| it.tell(&Message::Heartbeat));
            }
            if silent_beats > BEATS {
                return io::Error::other(format!("it has been silent for {timeout:?}"));
            }
            let wait = next_beat
                .saturating_duration_since(Instant::now())
                .max(Duration::from_millis(1));
            match connection
                .set_timeout(wait)
                .and_then(|()| connection.receive())
            {
                Ok(message) => {
                    silent_beats = 0;
                    self.hear(peer, message);
                }
                // The socket's own timeout has no number. That of TCP is final.
                Err(error)
                    if error.kind() == ErrorKind::TimedOut && error.raw_os_error().is_none() => {}
                Err(error) => return error,
            }
        }
    }

    fn hear(&self, sender: usize, message: Message) {
        let mut state = lock(&self.state);
        match (&message, state.peers.get_mut(sender)) {
            (Message::Failed { rank, cause }, _) => {
                let error = Error::remote(format_args!(
                    "rank {rank} reports: {}",
                    cause.escape_debug()
                ));
                return self.fail_with(state, error, &message);
            }
            (&Message::Leaving { calls }, Some(peer)) => {
                peer.leaves_after = Some(calls);
                peer.release_if_done();
            }
            (Message::Released, Some(peer)) => peer.has_released_us = true,
            _ => return,
        }
        drop(state);
        self.check_leavers();
        self.changed.notify_all();
    }

    fn lose(&self, rank: usize, cause: &io::Error) {
        let mut state = lock(&self.state);
        let is_leaving = state.is_leaving;
        let is_harmless = state.peers.get_mut(rank).is_none_or(|peer| {
            peer.socket = None;
            is_leaving || peer.is_released
        });
        drop(state);
        match is_harmless {
            true => self.changed.notify_all(),
            false => self.fail(Error::remote(format_args!("rank {rank} is lost: {cause}"))),
        }
    }
}

fn involved(state: &mut State, peer: Option<usize>) -> impl Iterator<Item = &mut Peer> {
    let peers = state.peers.iter_mut().enumerate();
    (peers.filter(move |it| peer.is_none_or(|peer| peer == it.0))).map(|it| it.1)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::mpsc::{self, Receiver};

    use super::*;
    use crate::bootstrap::UniqueId;

    const PATIENT: Duration = Duration::from_secs(600);

    fn meshes() -> [Mesh; 3] {
        let id = UniqueId::with_root_at(Ipv4Addr::LOCALHOST.into()).unwrap();
        let threads = [0, 1, 2].map(|rank| thread::spawn(move || Mesh::join(id, rank, 3, PATIENT)));
        threads.map(|it| it.join().unwrap().unwrap())
    }

    /// The receiver gets a message when the rank is rescued.
    fn watched(mesh: Mesh, timeout: Duration) -> (Arc<Health>, Receiver<()>) {
        let (sender, rescued) = mpsc::channel();
        let rescue = Box::new(move || sender.send(()).unwrap_or_default());
        (Health::start(mesh, timeout, rescue).unwrap(), rescued)
    }

    fn failure((health, rescued): &(Arc<Health>, Receiver<()>)) -> String {
        rescued.recv_timeout(PATIENT).unwrap();
        health.check().unwrap_err().to_string()
    }

    #[test]
    fn a_rank_that_has_died_or_is_silent_fails_all_others() {
        let [first, second, dead] = meshes();
        let ranks = [first, second].map(|it| watched(it, PATIENT));
        drop(dead);
        assert!(ranks
            .iter()
            .all(|it| failure(it).contains("rank 2 is lost")));

        let [first, second, _silent] = meshes();
        let ranks = [first, second].map(|it| watched(it, Duration::from_secs(1)));
        assert!(ranks.iter().all(|it| failure(it).contains("silent for 1s")));
    }

    #[test]
    fn a_rank_may_leave_once_its_calls_have_finished_everywhere() {
        let ranks = meshes().map(|it| watched(it, PATIENT));
        ranks.iter().for_each(|it| it.0.count_made(None));
        let leaver = ranks[0].0.clone();
        leaver.count_finished(None);
        let leaving = thread::spawn(move || (leaver.leave(), leaver.close()));
        ranks[1].0.count_finished(None);
        assert!(!leaving.is_finished());
        ranks[2].0.count_finished(None);
        leaving.join().unwrap();

        ranks[1].0.count_made(Some(2));
        ranks[1].0.check().unwrap();
        ranks[1].0.count_made(None);
        assert!(ranks[1..]
            .iter()
            .all(|it| failure(it).contains("rank 0 has left")));
    }
}
