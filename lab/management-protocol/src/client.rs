// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A blocking client.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::num::NonZeroU64;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cnuas_diagnostics::{ArmedInjection, Injection, TracePage};
use cnuas_scenario::WorkloadReport;
use cnuas_switch_settings::{
    AdapterProfile, Changed, ManagerChange, ManagerSettings, PortChange, PortSettings,
};
use rustix::net::{connect, socket_with, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;

use crate::{
    AdapterJournal, Attached, Capture, CaptureStatus, DropBurst, FabricSample, FdbEntry,
    ForwardingTables, GpuReport, Inventory, ManagerReport, PortReport, QueuePair, QueuePairPage,
    Reply, Request, Route, RunDir, Status,
};

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The daemon is not running, or hung up.
    #[error("cannot reach the switch at {}", socket.display())]
    Unreachable {
        /// The management socket.
        socket: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
    /// The daemon is stopped or overloaded. It may still carry out the request.
    #[error("the switch gave no answer within {0:?}")]
    Timeout(Duration),
    /// The daemon refused the request.
    #[error("{0}")]
    Refused(String),
    /// The other end does not speak this protocol.
    #[error("cannot understand the switch's answer")]
    Malformed(#[from] serde_json::Error),
}

/// Talks to one switch. Each request has a connection of its own, so a failure leaves no state.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
    timeout: Duration,
    is_for_link: bool,
}

impl Client {
    /// A client of the switch in `dir` that gives up after a silence of `timeout`.
    pub fn new(dir: &RunDir, timeout: Duration) -> Self {
        let socket = dir.management_socket();
        Self {
            socket,
            timeout,
            is_for_link: false,
        }
    }

    /// A client of the CnuasLink switch that joins this switch's GPUs. See [`Request::Link`].
    pub fn link(self) -> Self {
        Self {
            is_for_link: true,
            ..self
        }
    }

    /// The state of the daemon.
    pub fn status(&self) -> Result<Status, Error> {
        self.call(&Request::Status {})
    }

    /// All ports, in order.
    pub fn ports(&self) -> Result<Vec<PortReport>, Error> {
        self.call(&Request::Ports {})
    }

    /// The forwarding database.
    pub fn fdb(&self) -> Result<Vec<FdbEntry>, Error> {
        self.call(&Request::Fdb {})
    }

    /// Puts a built-in adapter with the address `mac` on `port`.
    pub fn attach(&self, port: u8, mac: &str) -> Result<Attached, Error> {
        self.attach_with_profile(port, mac, AdapterProfile::Standard)
    }

    /// Does the same for an adapter with any profile.
    pub fn attach_with_profile(
        &self,
        port: u8,
        mac: &str,
        profile: AdapterProfile,
    ) -> Result<Attached, Error> {
        let mac = mac.to_owned();
        self.call(&Request::Attach { port, mac, profile })
    }

    /// Removes the adapter, cable, TAP device or bare socket that `port` holds.
    pub fn detach(&self, port: u8) -> Result<(), Error> {
        self.call(&Request::Detach { port })
    }

    /// Joins `port` to the port of another switch that listens at `socket`.
    pub fn connect(&self, port: u8, socket: &Path) -> Result<(), Error> {
        let socket = socket.to_owned();
        self.call(&Request::Connect { port, socket })
    }

    /// Makes the socket of `port` carry frames without the link header.
    pub fn bare(&self, port: u8) -> Result<Attached, Error> {
        self.call(&Request::Bare { port })
    }

    /// Puts the TAP device `device` on `port`.
    pub fn tap(&self, port: u8, device: &str) -> Result<(), Error> {
        let device = device.to_owned();
        self.call(&Request::Tap { port, device })
    }

    /// Replaces those groups of a port's settings that are present in `settings`.
    pub fn configure(&self, port: u8, settings: &PortSettings) -> Result<(), Error> {
        let settings = settings.clone();
        self.call(&Request::Configure { port, settings })
    }

    /// Sets single values on one port or on all, in one atomic step.
    pub fn change(&self, change: PortChange) -> Result<Changed, Error> {
        self.call(&Request::Change(change))
    }

    /// InfiniBand's forwarding tables.
    pub fn lft(&self) -> Result<ForwardingTables, Error> {
        self.call(&Request::Lft {})
    }

    /// The switch's IP routes.
    pub fn routes(&self) -> Result<Vec<Route>, Error> {
        self.call(&Request::Routes {})
    }

    /// The counters and queues of all the daemon's switches, at one moment.
    pub fn sample(&self) -> Result<FabricSample, Error> {
        self.call(&Request::Sample {})
    }

    /// How far each of the lab's workloads has come.
    pub fn workloads(&self) -> Result<Vec<WorkloadReport>, Error> {
        self.call(&Request::Workloads {})
    }

    /// Starts the workloads of these `names`, or all, in place of those that run.
    pub fn start_workloads(&self, names: Vec<String>) -> Result<(), Error> {
        self.call(&Request::StartWorkloads { names })
    }

    /// Starts a flow between each of these pairs of endpoints, in place of the workloads that run.
    pub fn start_flows(&self, flows: Vec<[usize; 2]>) -> Result<(), Error> {
        self.call(&Request::StartFlows { flows })
    }

    /// Ends all flows.
    pub fn stop_workloads(&self) -> Result<(), Error> {
        self.call(&Request::StopWorkloads {})
    }

    /// The subnet manager's settings and state.
    pub fn manager(&self) -> Result<ManagerReport, Error> {
        self.call(&Request::Manager {})
    }

    /// Replaces the subnet manager's settings.
    pub fn configure_manager(&self, settings: &ManagerSettings) -> Result<(), Error> {
        let settings = settings.clone();
        self.call(&Request::ConfigureManager { settings })
    }

    /// Sets single values of the subnet manager, in one atomic step.
    pub fn change_manager(&self, change: ManagerChange) -> Result<Changed, Error> {
        self.call(&Request::ChangeManager(change))
    }

    /// Makes the subnet manager start a sweep.
    pub fn sweep(&self) -> Result<(), Error> {
        self.call(&Request::Sweep {})
    }

    /// The switch and its adapters.
    pub fn inventory(&self) -> Result<Inventory, Error> {
        self.call(&Request::Inventory {})
    }

    /// All queue pairs of the adapter on `port`. A long list takes several requests, so it is not a
    /// snapshot of one moment.
    pub fn queue_pairs(&self, port: u8) -> Result<Vec<QueuePair>, Error> {
        let (mut all, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let page: QueuePairPage = self.call(&Request::QueuePairs { port, from })?;
            all.extend(page.queue_pairs);
            next = page.next.filter(|&next| next > from);
        }
        Ok(all)
    }

    /// The recent incidents of the adapter on `port`.
    pub fn journal(&self, port: u8) -> Result<AdapterJournal, Error> {
        self.call(&Request::Journal { port })
    }

    /// The latest drops of each port.
    pub fn drops(&self) -> Result<Vec<DropBurst>, Error> {
        self.call(&Request::Drops {})
    }

    /// Turns the checks of the adapter on `port` on with a seed, or off.
    pub fn check(&self, port: u8, seed: Option<u64>) -> Result<(), Error> {
        self.call(&Request::Check { port, seed })
    }

    /// Adds an injection to the adapter on `port`.
    pub fn inject(&self, port: u8, injection: Injection) -> Result<(), Error> {
        self.call(&Request::Inject { port, injection })
    }

    /// The injections of the adapter on `port`.
    pub fn injections(&self, port: u8) -> Result<Vec<ArmedInjection>, Error> {
        self.call(&Request::Injections { port })
    }

    /// Removes the injections of the adapter on `port`.
    pub fn clear_injections(&self, port: u8) -> Result<(), Error> {
        self.call(&Request::ClearInjections { port })
    }

    /// The next events of the trace `id` of the adapter on `port`. The first call starts the trace.
    pub fn trace(&self, port: u8, id: u64, last: bool) -> Result<TracePage, Error> {
        self.call(&Request::Trace { port, id, last })
    }

    /// Makes the GPU `gpu_id`, with `memory_mib` of memory, on `link_port` if that is free.
    pub fn attach_gpu(
        &self,
        gpu_id: u32,
        memory_mib: u64,
        link_port: Option<u8>,
    ) -> Result<Attached, Error> {
        self.call(&Request::AttachGpu {
            gpu_id,
            memory_mib,
            link_port,
        })
    }

    /// Removes a GPU.
    pub fn detach_gpu(&self, gpu_id: u32) -> Result<(), Error> {
        self.call(&Request::DetachGpu { gpu_id })
    }

    /// The switch's GPUs, in the order of their numbers.
    pub fn gpus(&self) -> Result<Vec<GpuReport>, Error> {
        self.call(&Request::Gpus {})
    }

    /// Starts to capture the frames of `port`, or of all ports, up to `count` of them.
    pub fn capture(&self, port: Option<u8>, count: Option<NonZeroU64>) -> Result<Capture, Error> {
        let (CaptureStatus { id, .. }, stream) = self.open(&Request::Capture { port, count })?;
        let patient = stream.get_ref().set_read_timeout(None);
        patient.map_err(|source| self.failure(source))?;
        Ok(Capture { id, stream })
    }

    fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        self.open(request).map(|(answer, _)| answer)
    }

    /// Returns the answer to `request`, and the connection with whatever follows.
    fn open<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<(T, BufReader<UnixStream>), Error> {
        let wrapped = (self.is_for_link).then(|| Request::Link {
            request: request.clone().into(),
        });
        let line = serde_json::to_string(wrapped.as_ref().unwrap_or(request))? + "\n";
        let (answer, stream) = self.exchange(&line).map_err(|error| self.failure(error))?;
        match serde_json::from_str(&answer)? {
            Reply::Ok(value) => Ok((value, stream)),
            Reply::Error(reason) => Err(Error::Refused(reason)),
        }
    }

    fn exchange(&self, line: &str) -> io::Result<(String, BufReader<UnixStream>)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let mut stream = UnixStream::from(socket_with(family, kind, SocketFlags::CLOEXEC, None)?);
        stream.set_read_timeout(Some(self.timeout))?;
        // This timeout also limits `connect`, which blocks once a suspended daemon's backlog is
        // full.
        stream.set_write_timeout(Some(self.timeout))?;
        connect(&stream, &SocketAddrUnix::new(&self.socket)?)?;
        // A daemon with too many clients says so and hangs up, perhaps before the request is out.
        match stream.write_all(line.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error),
            _ => {}
        }
        let (mut answer, mut stream) = (String::new(), BufReader::new(stream));
        match stream.read_line(&mut answer)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok((answer, stream)),
        }
    }

    fn failure(&self, source: io::Error) -> Error {
        match source.kind() {
            ErrorKind::WouldBlock => Error::Timeout(self.timeout),
            _ => Error::Unreachable {
                socket: self.socket.clone(),
                source,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;
    use std::thread;

    use super::*;

    /// Runs `call` against a server that gives `answer`. Returns its result and the request's text.
    fn converse<T>(answer: &str, call: impl FnOnce(&Client) -> T) -> (T, String) {
        let folder = tempfile::tempdir().unwrap();
        let dir = RunDir::new(folder.path());
        let listener = UnixListener::bind(dir.management_socket()).unwrap();
        thread::scope(|scope| {
            let server = scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                let mut request = String::new();
                BufReader::new(&stream).read_line(&mut request).unwrap();
                stream.write_all(answer.as_bytes()).unwrap();
                request
            });
            let result = call(&Client::new(&dir, Duration::from_secs(60)));
            (result, server.join().unwrap())
        })
    }

    #[test]
    fn attach_is_spelled_as_documented_and_new_fields_are_ignored() {
        let answer = "{\"ok\":{\"socket\":\"/run/nic_2.sock\",\"new\":1}}\n";
        let (result, request) = converse(answer, |client| client.attach(2, "02:00:00:00:00:01"));
        assert_eq!(
            request,
            "{\"command\":\"attach\",\"port\":2,\"mac\":\"02:00:00:00:00:01\"}\n"
        );
        assert_eq!(result.unwrap().socket, PathBuf::from("/run/nic_2.sock"));
    }

    #[test]
    fn each_kind_of_failure_has_its_own_error() {
        let (refused, _) = converse("{\"error\":\"no such port\"}\n", |client| client.detach(77));
        assert_eq!(refused.unwrap_err().to_string(), "no such port");
        let (garbage, _) = converse("hello\n", Client::status);
        assert!(matches!(garbage, Err(Error::Malformed(_))));
        let (hung_up, _) = converse("", Client::ports);
        assert!(matches!(hung_up, Err(Error::Unreachable { .. })));
    }

    #[test]
    fn a_silent_daemon_times_out() {
        let folder = tempfile::tempdir().unwrap();
        let dir = RunDir::new(folder.path());
        let client = Client::new(&dir, Duration::from_millis(10));
        assert!(matches!(client.fdb(), Err(Error::Unreachable { .. })));
        let listener = UnixListener::bind(dir.management_socket()).unwrap();
        // The later calls find its backlog full.
        rustix::net::listen(&listener, 1).unwrap();
        for _ in 0..4 {
            assert!(matches!(client.fdb(), Err(Error::Timeout(_))));
        }
    }
}
