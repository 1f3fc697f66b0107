// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Malformed and unusual messages. Client and server share one thread, so a server that blocked
//! would hang these tests.

use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use cnuas_vfio_user::{Connection, Disconnect};
use rustix::io::{ioctl_fionread, Errno};
use rustix::net::{sendmsg, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use zerocopy::IntoBytes;

use crate::{ram, EchoFunction};

const VERSION: u32 = 1;
pub const MAP: u32 = 2;
const UNMAP: u32 = 3;
const SET_IRQS: u32 = 8;
const READ: u32 = 9;
pub const WRITE: u32 = 10;
const NO_REPLY: u32 = 0x10;

pub fn message(command: u32, flags: u32, body: &[u32]) -> Vec<u8> {
    let size = u32::try_from(16 + size_of_val(body)).unwrap();
    [[command << 16, size, flags, 0].as_bytes(), body.as_bytes()].concat()
}

fn doorbell() -> Vec<u8> {
    message(WRITE, NO_REPLY, &[0, 0, 2, 4, 0x55])
}

fn map_page(address: u32, flags: u32) -> Vec<u8> {
    message(MAP, 0, &[32, flags, 0, 0, address, 0, 0x1000, 0])
}

pub struct TestClient {
    pub client: UnixStream,
    connection: Connection,
    pub device: EchoFunction,
}

impl TestClient {
    fn before_version() -> Self {
        let (client, server) = UnixStream::pair().unwrap();
        client.set_nonblocking(true).unwrap();
        Self {
            client,
            connection: Connection::new(server),
            device: EchoFunction::new(),
        }
    }

    pub fn new() -> Self {
        let mut bench = Self::before_version();
        assert_eq!(bench.call(VERSION, &[0]), Ok(vec![0; 4]));
        bench
    }

    pub fn send(&self, bytes: &[u8], fds: &[BorrowedFd]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(64))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
        let data = [IoSlice::new(bytes)];
        let sent = sendmsg(&self.client, &data, &mut control, SendFlags::empty());
        assert_eq!(sent, Ok(bytes.len()));
    }

    /// Serves until the input is used up or the client has to read.
    pub fn serve(&mut self) -> Result<(), Disconnect> {
        self.connection.serve(&mut self.device)?;
        while ioctl_fionread(&self.connection)? > 0 && !self.connection.is_blocked() {
            self.connection.serve(&mut self.device)?;
        }
        Ok(())
    }

    pub fn reply(&mut self) -> Result<Vec<u8>, Errno> {
        self.serve().unwrap();
        let mut header = [0u32; 4];
        self.client.read_exact(header.as_mut_bytes()).unwrap();
        let mut body = vec![0; header[1] as usize - 16];
        self.client.read_exact(&mut body).unwrap();
        match header {
            [_, _, 0x01, 0] => Ok(body),
            [_, 16, 0x21, errno] => Err(Errno::from_raw_os_error(errno.try_into().unwrap())),
            _ => panic!("not a reply: {header:x?}"),
        }
    }

    pub fn call(&mut self, command: u32, body: &[u32]) -> Result<Vec<u8>, Errno> {
        self.send(&message(command, 0, body), &[]);
        self.reply()
    }

    /// Checks that the next reply belongs to the next request.
    fn assert_in_step(&mut self) {
        let access = [0x40, 0, 7, 4];
        assert_eq!(&self.call(READ, &access).unwrap()[..16], access.as_bytes());
    }
}

#[test]
fn the_version_comes_first_and_once() {
    let mut bench = TestClient::before_version();
    assert_eq!(bench.call(READ, &[0, 0, 7, 4]), Err(Errno::PROTO));
    assert_eq!(bench.call(VERSION, &[1]), Err(Errno::NOTSUP));
    assert!(bench.call(VERSION, &[0; 40]).unwrap().ends_with(b"}}\0"));
    assert_eq!(bench.call(VERSION, &[0]), Err(Errno::PROTO));
}

#[test]
fn bad_commands_get_an_error_and_reach_no_register() {
    let mut bench = TestClient::new();
    let invalid: [(u32, &[u32]); 12] = [
        (READ, &[0, 0]),
        (READ, &[0, 0, 2, 0]),
        (READ, &[0, 0, 2, 4097]),
        (READ, &[8189, 0, 2, 4]),
        (READ, &[!0, !0, 2, 4]),
        (WRITE, &[0, 0, 0, 4, 1]),
        (WRITE, &[0, 0, 99, 4, 1]),
        (WRITE, &[0, 0, 2, 8, 1]),
        (MAP, &[32, 3, 0, 0, !0xfff, !0, 0x2000, 0]),
        (MAP, &[32, 3, 0, 0, 1, 0, 0x1000, 0]),
        (SET_IRQS, &[20, 0x24, 2, 3, 2]),
        (SET_IRQS, &[20, 0x24, 2, !0, !0]),
    ];
    for (command, body) in invalid {
        assert_eq!(bench.call(command, body), Err(Errno::INVAL), "{body:x?}");
    }
    assert_eq!(bench.call(99, &[1, 2, 3]), Err(Errno::NOTSUP));
    assert_eq!(bench.call(WRITE, &[0; 20_000]), Err(Errno::MSGSIZE));
    assert_eq!(bench.device.writes, 0);
    bench.assert_in_step();
}

#[test]
fn replies_and_posted_messages_are_never_answered() {
    let mut bench = TestClient::new();
    bench.send(&message(WRITE, 1, &[0, 0, 2, 4, 1]), &[]);
    bench.send(&message(99, NO_REPLY, &[]), &[]);
    bench.send(&message(WRITE, NO_REPLY, &[0; 2000]), &[]);
    bench.assert_in_step();
    assert_eq!(bench.device.writes, 0);
}

#[test]
fn one_read_takes_a_batch_of_doorbells() {
    let mut bench = TestClient::new();
    (0..100).for_each(|_| bench.send(&doorbell(), &[]));
    bench.connection.serve(&mut bench.device).unwrap();
    assert_eq!(bench.device.writes, 100);
}

#[test]
fn a_file_goes_to_its_own_message_however_the_stream_is_cut() {
    let ram = ram(0x1000);
    for cut in 1..48 {
        let mut bench = TestClient::new();
        let shared = map_page(0x1000, 3);
        bench.send(&map_page(0, 3), &[]);
        bench.send(&shared[..cut], &[ram.as_fd()]);
        bench.serve().unwrap();
        bench.send(&shared[cut..], &[]);
        bench.send(&map_page(0x2000, 1), &[ram.as_fd()]);
        (0..3).for_each(|_| assert_eq!(bench.reply(), Ok(vec![])));

        let memory = &bench.device.guest.memory;
        let pages = [0, 0x1000, 0x2000];
        assert_eq!(pages.map(|at| memory.load(at).is_ok()), [false, true, true]);
        assert_eq!(
            pages.map(|at| memory.store(at, 1).is_ok()),
            [false, true, false]
        );
        bench.call(UNMAP, &[24, 2, 0, 0, 0, 0]).unwrap();
        assert!(bench.device.guest.memory.load(0x1000).is_err());
    }
}

#[test]
fn stray_files_do_not_reach_a_later_message() {
    let mut bench = TestClient::new();
    let ram = ram(0x1000);
    bench.send(&doorbell(), &[ram.as_fd()]);
    bench.send(&message(WRITE, NO_REPLY, &[0; 2000]), &[ram.as_fd()]);
    bench.send(&map_page(0, 3), &[ram.as_fd(); 64]);
    assert_eq!(bench.reply(), Err(Errno::MFILE));
    bench.send(&map_page(0, 3), &[]);
    assert_eq!(bench.reply(), Ok(vec![]));
    assert!(bench.device.guest.memory.is_private());
}

#[test]
fn a_client_that_reads_late_gets_every_reply() {
    let mut bench = TestClient::new();
    bench.send(&message(READ, 0, &[0, 0, 2, 4096]).repeat(1000), &[]);
    bench.serve().unwrap();
    assert!(bench.connection.is_blocked());
    (0..1000).for_each(|_| assert_eq!(bench.reply().unwrap().len(), 16 + 4096));
    bench.assert_in_step();
}

#[test]
fn what_cannot_be_survived_ends_the_connection() {
    let mut bench = TestClient::new();
    bench.send([READ << 16, 15, 0, 0].as_bytes(), &[]);
    assert!(matches!(bench.serve(), Err(Disconnect::BadSize(15))));

    let mut bench = TestClient::new();
    let ram = ram(0);
    (0..4).for_each(|_| bench.send(&[0], &[ram.as_fd(); 16]));
    assert!(matches!(bench.serve(), Err(Disconnect::TooManyFiles)));
}

#[test]
fn random_messages_keep_the_server_in_step() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut bench = TestClient::new();
    let ram = ram(0x2000);
    let words = [0, 0, 0, 0, 1, 2, 3, 4, 7, 0x24, 0x1000, 0x2000, !0xfff, !0];
    for _ in 0..10_000 {
        let len = random.usize(..10);
        let body: Vec<u32> = (0..len).map(|_| random.choice(words).unwrap()).collect();
        let fds = vec![ram.as_fd(); random.usize(..3)];
        bench.send(&message(random.u32(..16), 0, &body), &fds);
        let _ = bench.reply();
        bench.assert_in_step();
    }
}
