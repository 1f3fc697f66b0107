// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The passive side of librdmacm, behind a safe interface.

#[allow(
    dead_code,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unnecessary_transmutes,
    clippy::all,
    clippy::pedantic,
    clippy::restriction
)]
mod c {
    include!(concat!(env!("OUT_DIR"), "/rdma.rs"));
}

use std::ffi::c_int;
use std::io;
use std::ptr::{null_mut, NonNull};

const AF_INET: u16 = 2;
const BACKLOG: c_int = 1024;

/// Listens for connections. It lives as long as the process, and is never taken down.
pub struct Listener {
    channel: NonNull<c::rdma_event_channel>,
    /// Leaked memory that only the adapter touches.
    buffer: NonNull<[u8]>,
}

/// A connection, from its request on. Dropping it refuses or ends the connection.
pub struct Connection {
    /// An ID that this value owns.
    id: NonNull<c::rdma_cm_id>,
    buffer: NonNull<[u8]>,
    region: Option<NonNull<c::ibv_mr>>,
}

/// What tells one [`Connection`] from the others that exist.
#[derive(PartialEq, Eq, Hash)]
pub struct ConnectionKey(usize);

pub enum Event {
    Request(Connection),
    Ended(ConnectionKey),
    Other,
}

fn check(result: c_int) -> io::Result<()> {
    (result == 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

fn non_null<T>(pointer: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(io::Error::last_os_error)
}

impl Listener {
    /// Listens at `port` of every IPv4 address. All peers will write to one buffer of `bytes`.
    pub fn new(port: u16, bytes: u32) -> io::Result<Self> {
        let buffer = NonNull::from(vec![0; bytes as usize].leak());
        let mut address = c::sockaddr_in {
            sin_family: AF_INET,
            sin_port: port.to_be(),
            ..Default::default()
        };
        let mut id = null_mut();
        // SAFETY: Each call gets only what the one before it has made, and pointers to live locals.
        unsafe {
            let channel = non_null(c::rdma_create_event_channel())?;
            check(c::rdma_create_id(
                channel.as_ptr(),
                &raw mut id,
                null_mut(),
                c::RDMA_PS_TCP,
            ))?;
            check(c::rdma_bind_addr(id, (&raw mut address).cast()))?;
            check(c::rdma_listen(id, BACKLOG))?;
            Ok(Self { channel, buffer })
        }
    }

    /// Waits for the next event.
    pub fn next_event(&self) -> io::Result<Event> {
        let mut event = null_mut();
        // SAFETY: The channel is never destroyed, and the event is valid until it is acknowledged.
        let (kind, id) = unsafe {
            check(c::rdma_get_cm_event(self.channel.as_ptr(), &raw mut event))?;
            let fields = ((*event).event, (*event).id);
            c::rdma_ack_cm_event(event);
            fields
        };
        Ok(match kind {
            // A request comes with a new ID, which its receiver owns.
            c::RDMA_CM_EVENT_CONNECT_REQUEST => Event::Request(Connection {
                id: non_null(id)?,
                buffer: self.buffer,
                region: None,
            }),
            c::RDMA_CM_EVENT_CONNECT_ERROR
            | c::RDMA_CM_EVENT_UNREACHABLE
            | c::RDMA_CM_EVENT_REJECTED
            | c::RDMA_CM_EVENT_DISCONNECTED
            | c::RDMA_CM_EVENT_DEVICE_REMOVAL => Event::Ended(ConnectionKey(id.addr())),
            _ => Event::Other,
        })
    }
}

impl Connection {
    pub fn key(&self) -> ConnectionKey {
        ConnectionKey(self.id.addr().get())
    }

    /// Makes a queue pair, and tells the peer the buffer's address, R_Key and length, big-endian.
    pub fn accept(&mut self) -> io::Result<()> {
        let (id, start, length) = (self.id.as_ptr(), self.buffer.cast(), self.buffer.len());
        let cap = c::ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let mut attributes = c::ibv_qp_init_attr {
            cap,
            qp_type: c::IBV_QPT_RC,
            ..Default::default()
        };
        let access = (c::IBV_ACCESS_LOCAL_WRITE | c::IBV_ACCESS_REMOTE_WRITE).cast_signed();
        // SAFETY: We own the ID. The buffer is never freed, and Rust never reads or writes it.
        let rkey = unsafe {
            check(c::rdma_create_qp(id, null_mut(), &raw mut attributes))?;
            let region = non_null(c::ibv_reg_mr((*id).pd, start.as_ptr(), length, access))?;
            self.region.insert(region).as_ref().rkey
        };
        let length = u32::try_from(length).map_err(io::Error::other)?;
        let answer = [
            &start.addr().get().to_be_bytes()[..],
            &rkey.to_be_bytes(),
            &length.to_be_bytes(),
        ]
        .concat();
        let mut parameters = c::rdma_conn_param {
            private_data: answer.as_ptr().cast(),
            private_data_len: answer.len().try_into().map_err(io::Error::other)?,
            ..Default::default()
        };
        // SAFETY: We own the ID, and `answer` outlives the call.
        check(unsafe { c::rdma_accept(id, &raw mut parameters) })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let id = self.id.as_ptr();
        // SAFETY: We own the ID, its queue pair and the region, and all its events are acknowledged.
        unsafe {
            if !(*id).qp.is_null() {
                c::rdma_destroy_qp(id);
            }
            if let Some(region) = self.region {
                c::ibv_dereg_mr(region.as_ptr());
            }
            c::rdma_destroy_id(id);
        }
    }
}
