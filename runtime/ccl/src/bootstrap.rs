// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Brings the ranks together. Each tells a root where it listens, and learns the same of all
//! others. They then connect to each other, and the root is no longer needed.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{poll, PollFd, PollFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::settings::variable;
use crate::sys::CNUASCCL_MAX_RANKS;
use crate::wire::Connection;

/// How long ranks wait for each other to join, unless their timeout is longer.
const JOIN_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a stranger's silent connection can hold up a listener.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// What `cnuascclUniqueId` holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct UniqueId {
    root: SocketAddr,
    /// `None` if the address is from `CNUASCCL_COMM_ID`. Rank 0 then starts the root.
    token: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    token: Option<u64>,
    rank: usize,
    ranks: usize,
    /// Where the rank listens.
    address: SocketAddr,
}

#[derive(Clone, Serialize, Deserialize)]
struct Roster {
    /// What the ranks greet each other with.
    token: u64,
    addresses: Vec<SocketAddr>,
}

fn random() -> Result<u64> {
    getrandom::u64().map_err(Error::system)
}

/// The address of the first interface that an RDMA adapter has, or of the loopback interface.
fn own_address() -> Result<IpAddr> {
    let mut interfaces = if_addrs::get_if_addrs()?;
    interfaces.retain(|it| it.ip().is_ipv4());
    let Some(wanted) = variable("CNUASCCL_SOCKET_IFNAME") else {
        let has_rdma = |name| {
            Path::new("/sys/class/net")
                .join(name)
                .join("device/infiniband")
                .exists()
        };
        let first = interfaces.iter().find(|it| has_rdma(&it.name));
        return Ok(first.map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip()));
    };
    let found = interfaces
        .iter()
        .find(|it| it.name == wanted)
        .map(|it| it.ip());
    found.ok_or_else(|| {
        Error::argument(format_args!(
            "there is no interface {wanted} with an IPv4 address"
        ))
    })
}

impl UniqueId {
    /// The id that `CNUASCCL_COMM_ID` gives, or else that of a new root in this process.
    pub fn new() -> Result<Self> {
        let Some(text) = variable("CNUASCCL_COMM_ID") else {
            return Self::with_root_at(own_address()?);
        };
        // A name may have several addresses, and all ranks must take the same.
        let root = text.to_socket_addrs().ok().and_then(Iterator::min);
        let refusal = || {
            Error::argument(format_args!(
                "CNUASCCL_COMM_ID is {text:?}, not HOST:PORT of a known host"
            ))
        };
        Ok(Self {
            root: root.ok_or_else(refusal)?,
            token: None,
        })
    }

    pub(crate) fn with_root_at(address: IpAddr) -> Result<Self> {
        let (listener, token) = (TcpListener::bind((address, 0))?, Some(random()?));
        let root = listener.local_addr()?;
        start_root(listener, token).map(|()| Self { root, token })
    }
}

fn start_root(listener: TcpListener, token: Option<u64>) -> Result {
    let shared_token = random()?;
    let thread = thread::Builder::new().name("cnuasccl-root".into());
    thread.spawn(move || {
        let mut joined = Vec::new();
        let addresses = gather(&listener, token, &mut joined);
        // A rank that has its answer may join another communicator at the same address at once.
        drop(listener);
        let token = shared_token;
        let roster = addresses.map(|addresses| Roster { token, addresses });
        joined.iter().for_each(|it| drop(it.send(&roster)));
    })?;
    Ok(())
}

/// Returns each rank's address, or why the ranks cannot form a communicator.
fn gather(
    listener: &TcpListener,
    token: Option<u64>,
    joined: &mut Vec<Connection>,
) -> std::result::Result<Vec<SocketAddr>, String> {
    let mut addresses = Vec::new();
    while addresses.is_empty() || addresses.contains(&None) {
        let (connection, greeting) = accept(listener, token, None).map_err(|it| it.to_string())?;
        let Greeting {
            rank,
            ranks,
            address,
            ..
        } = greeting;
        joined.push(connection);
        if addresses.is_empty() {
            addresses.resize(ranks.min(CNUASCCL_MAX_RANKS as usize), None);
        }
        if ranks != addresses.len() {
            return Err(format!(
                "rank {rank} expects {ranks} ranks, and another {}",
                addresses.len()
            ));
        }
        if addresses
            .get_mut(rank)
            .is_none_or(|it| it.replace(address).is_some())
        {
            return Err(format!("two processes have joined as rank {rank}"));
        }
    }
    Ok(addresses.into_iter().flatten().collect())
}

/// The next connection that greets with `token`. Others are dropped.
fn accept(
    listener: &TcpListener,
    token: Option<u64>,
    deadline: Option<Instant>,
) -> io::Result<(Connection, Greeting)> {
    loop {
        let left =
            deadline.and_then(|it| it.saturating_duration_since(Instant::now()).try_into().ok());
        let mut waiting = [PollFd::new(listener, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut waiting, left.as_ref()))? == 0 {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut connection = Connection::new(listener.accept()?.0, GREETING_TIMEOUT)?;
        if let Some(greeting) = connection
            .receive()
            .ok()
            .filter(|it: &Greeting| it.token == token)
        {
            return Ok((connection, greeting));
        }
    }
}

/// A rank's connections to all others.
pub struct Mesh {
    pub rank: usize,
    /// By rank. This rank's own place is empty.
    pub peers: Vec<Option<Connection>>,
}

impl Mesh {
    pub fn join(id: UniqueId, rank: usize, ranks: usize, timeout: Duration) -> Result<Self> {
        let timeout = timeout.max(JOIN_TIMEOUT);
        let deadline = Instant::now() + timeout;
        if id.token.is_none() && rank == 0 {
            let listener = TcpListener::bind(id.root).map_err(Error::system);
            start_root(
                listener.map_err(|it| it.during(format_args!("listening at {}", id.root)))?,
                None,
            )?;
        }
        let mut root = loop {
            match TcpStream::connect_timeout(&id.root, timeout) {
                // Rank 0 may not have started yet.
                Err(_) if id.token.is_none() && Instant::now() < deadline => {
                    thread::sleep(RETRY_INTERVAL)
                }
                Err(cause) => {
                    return Err(Error::remote(format_args!(
                        "cannot reach {}: {cause}",
                        id.root
                    )))
                }
                Ok(socket) => break Connection::new(socket, timeout)?,
            }
        };
        let listener = TcpListener::bind((root.socket().local_addr()?.ip(), 0))?;
        let address = listener.local_addr()?;
        let greeting = |token| Greeting {
            token,
            rank,
            ranks,
            address,
        };
        let missing = |cause| Error::remote(format_args!("not all ranks have joined: {cause}"));
        root.send(&greeting(id.token)).map_err(missing)?;
        let roster: std::result::Result<Roster, String> = root.receive().map_err(missing)?;
        let Roster { token, addresses } = roster.map_err(Error::usage)?;

        let mut peers = Vec::from_iter((0..ranks).map(|_| None));
        for (place, address) in peers.iter_mut().zip(&addresses).take(rank) {
            let socket = TcpStream::connect_timeout(address, timeout).map_err(missing)?;
            let connection = place.insert(Connection::new(socket, timeout)?);
            connection.send(&greeting(Some(token))).map_err(missing)?;
        }
        for _ in rank + 1..ranks {
            let (connection, greeting) =
                accept(&listener, Some(token), Some(deadline)).map_err(missing)?;
            connection.set_timeout(timeout)?;
            if let Some(place) = peers.get_mut(greeting.rank) {
                *place = Some(connection);
            }
        }
        Ok(Self { rank, peers })
    }

    /// Sends each rank its message, and returns each rank's message for this one.
    pub fn exchange<T: Serialize + DeserializeOwned>(
        &mut self,
        message_for: impl Fn(usize) -> T,
    ) -> Result<Vec<T>> {
        let lost = |peer| {
            move |cause| {
                Error::remote(format_args!(
                    "rank {peer} has not finished joining: {cause}"
                ))
            }
        };
        for (peer, connection) in self.peers.iter().enumerate() {
            (connection
                .iter()
                .try_for_each(|it| it.send(&message_for(peer))))
            .map_err(lost(peer))?;
        }
        let receive = |(peer, connection): (usize, &mut Option<Connection>)| match connection {
            Some(connection) => connection.receive().map_err(lost(peer)),
            None => Ok(message_for(peer)),
        };
        self.peers.iter_mut().enumerate().map(receive).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn join_all(id: UniqueId, ranks: &[(usize, usize)]) -> Vec<Result<Vec<usize>>> {
        let join = |&(rank, ranks)| {
            thread::spawn(move || {
                Mesh::join(id, rank, ranks, Duration::ZERO)?.exchange(|peer| 10 * rank + peer)
            })
        };
        let threads = Vec::from_iter(ranks.iter().map(join));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    }

    fn new_id() -> UniqueId {
        UniqueId::with_root_at(Ipv4Addr::LOCALHOST.into()).unwrap()
    }

    #[test]
    fn ranks_find_each_other_whatever_strangers_say_to_the_root() {
        let (id, mut random) = (new_id(), fastrand::Rng::with_seed(3));
        let greeting =
            r#"{"token":null,"rank":0,"ranks":3,"address":"127.0.0.1:1"}"#.to_owned() + "\n";
        for length in [0, 1, 30, greeting.len(), 100_000] {
            let bytes = greeting
                .bytes()
                .chain(std::iter::repeat_with(|| random.u8(..)));
            let _ = TcpStream::connect(id.root)
                .unwrap()
                .write_all(&Vec::from_iter(bytes.take(length)));
        }
        let heard = join_all(id, &[(2, 3), (0, 3), (1, 3)])
            .into_iter()
            .map(Result::unwrap);
        assert_eq!(
            Vec::from_iter(heard),
            [[2, 12, 22], [0, 10, 20], [1, 11, 21]]
        );
    }

    #[test]
    fn ranks_that_disagree_are_all_told_so() {
        for (ranks, cause) in [
            ([(0, 2), (1, 3)], "ranks, and another"),
            ([(1, 2), (1, 2)], "as rank 1"),
        ] {
            for outcome in join_all(new_id(), &ranks) {
                assert!(outcome.unwrap_err().to_string().contains(cause));
            }
        }
    }
}
