// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapters, and reliable connections on which a thread sleeps. Each type owns its objects.

use std::ffi::{c_int, CStr};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{null_mut, without_provenance_mut, NonNull};
use std::sync::Arc;
use std::{io, slice};

use rustix::event::{poll, PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::gpu::Memory;
use crate::sys::*;

const PORT: u8 = 1;
/// The size of each queue. No more than a pipe's slots are ever in use.
const DEPTH: u32 = 4;
const ACCESS: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

/// An object of libibverbs, which any thread may use, and the function that destroys it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: As above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `object` is null, or is new. The caller drops it before the objects that it depends on.
    unsafe fn new(
        verb: &str,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self> {
        let failure = || Error::from(io::Error::last_os_error()).during(verb);
        Ok(Self(NonNull::new(object).ok_or_else(failure)?, destroy))
    }

    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: The object is ours, and nothing that depends on it is left.
        unsafe { self.1(self.raw()) };
    }
}

fn check(verb: &str, errno: c_int) -> Result {
    match errno {
        0 => Ok(()),
        _ => Err(Error::from(io::Error::from_raw_os_error(errno.abs())).during(verb)),
    }
}

/// An adapter whose port is active, with the communicator's memory registered. The fields are
/// dropped in this order.
pub struct Adapter {
    region: Owned<ibv_mr>,
    domain: Owned<ibv_pd>,
    context: Owned<ibv_context>,
    pub name: String,
    port: ibv_port_attr,
    /// On RoCE, the GID of version 2, for IPv4 if there is one.
    gid: Option<(u8, [u8; 16])>,
}

/// Opens the adapters that have one of `names`, or all if there is none.
pub fn open_adapters(names: &[String], memory: &Memory) -> Result<Vec<Arc<Adapter>>> {
    let mut count = 0;
    // SAFETY: `count` has room. The list has that many devices, and is freed after its last use.
    let mut contexts = unsafe {
        let Some(list) = NonNull::new(ibv_get_device_list(&mut count)) else {
            return Ok(Vec::new());
        };
        let devices = slice::from_raw_parts(list.as_ptr(), count.try_into().unwrap_or(0)).iter();
        let named = devices.map(|&it| {
            (
                CStr::from_ptr(ibv_get_device_name(it))
                    .to_string_lossy()
                    .into_owned(),
                it,
            )
        });
        let chosen = named.filter(|(name, _)| names.is_empty() || names.contains(name));
        let open = |(name, it)| {
            (
                name,
                Owned::new("ibv_open_device", ibv_open_device(it), ibv_close_device),
            )
        };
        let contexts = Vec::from_iter(chosen.map(open));
        ibv_free_device_list(list.as_ptr());
        contexts
    };
    contexts.sort_by(|a, b| a.0.cmp(&b.0));
    let open = |(name, context): (String, Result<_>)| {
        let adapter = context.and_then(|it| Adapter::new(name.clone(), it, memory));
        adapter.map_err(|it| it.during(name)).transpose()
    };
    (contexts.into_iter().filter_map(open))
        .map(|it| it.map(Arc::new))
        .collect()
}

impl Adapter {
    /// `None` if the port is not active, or the adapter cannot reach a GPU, as Soft-RoCE cannot.
    fn new(name: String, context: Owned<ibv_context>, memory: &Memory) -> Result<Option<Self>> {
        let mut port = ibv_port_attr::default();
        // SAFETY: The context is open, and `port` starts with the structure that this fills in.
        check("ibv_query_port", unsafe {
            ibv_query_port(context.raw(), PORT, (&raw mut port).cast())
        })?;
        if port.state != IBV_PORT_ACTIVE {
            return Ok(None);
        }
        // SAFETY: Each object is made from the one before, and is dropped before it.
        let (domain, region) = unsafe {
            let domain = Owned::new("ibv_alloc_pd", ibv_alloc_pd(context.raw()), ibv_dealloc_pd)?;
            let (start, access) = (without_provenance_mut(memory.address), ACCESS.cast_signed());
            let region = cnuaspeermem_reg_mr(domain.raw(), start, memory.size, access);
            if region.is_null()
                && io::Error::last_os_error().raw_os_error() == Some(libc::EOPNOTSUPP)
            {
                return Ok(None);
            }
            let region = Owned::new("registering GPU memory", region, ibv_dereg_mr)?;
            (domain, region)
        };
        let is_roce = u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET;
        let gid = is_roce
            .then(|| roce_gid(&context, port.gid_tbl_len))
            .flatten();
        Ok(Some(Self {
            region,
            domain,
            context,
            name,
            port,
            gid,
        }))
    }
}

fn roce_gid(context: &Owned<ibv_context>, table_length: c_int) -> Option<(u8, [u8; 16])> {
    let query = |index: u8| {
        let mut entry = ibv_gid_entry::default();
        // SAFETY: The context is open, `entry` has that size, and any bytes are a GID.
        let (errno, gid) = unsafe {
            let size = size_of_val(&entry);
            (
                _ibv_query_gid_ex(
                    context.raw(),
                    PORT.into(),
                    index.into(),
                    &mut entry,
                    0,
                    size,
                ),
                entry.gid.raw,
            )
        };
        (errno == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2).then_some((index, gid))
    };
    let indices = (0..=u8::MAX).take_while(|&it| c_int::from(it) < table_length);
    let is_ipv6 = |gid: [u8; 16]| std::net::Ipv6Addr::from(gid).to_ipv4_mapped().is_none();
    indices
        .filter_map(query)
        .min_by_key(|&(_, gid)| is_ipv6(gid))
}

/// What the other end of a connection needs to know.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Endpoint {
    qpn: u32,
    lid: u16,
    gid: [u8; 16],
    mtu: u32,
    rkey: u32,
}

/// A queue pair with a CQ of its own. The fields are dropped in this order.
pub struct QueuePair {
    qp: Owned<ibv_qp>,
    cq: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    adapter: Arc<Adapter>,
    remote: Endpoint,
    /// The writes that have arrived and not been awaited, and those that have yet to complete.
    arrived: u32,
    in_flight: u32,
}

impl QueuePair {
    pub fn new(adapter: Arc<Adapter>) -> Result<Self> {
        let context = adapter.context.raw();
        // SAFETY: Each object is made from earlier ones, and is dropped before them.
        let (channel, cq, qp) = unsafe {
            let channel = ibv_create_comp_channel(context);
            let channel = Owned::new("ibv_create_comp_channel", channel, ibv_destroy_comp_channel)?;
            let cq = ibv_create_cq(
                context,
                (2 * DEPTH).cast_signed(),
                null_mut(),
                channel.raw(),
                0,
            );
            let cq = Owned::new("ibv_create_cq", cq, ibv_destroy_cq)?;
            let mut attributes = ibv_qp_init_attr {
                send_cq: cq.raw(),
                recv_cq: cq.raw(),
                qp_type: IBV_QPT_RC,
                sq_sig_all: 1,
                ..Default::default()
            };
            let cap = &mut attributes.cap;
            (
                cap.max_send_wr,
                cap.max_recv_wr,
                cap.max_send_sge,
                cap.max_recv_sge,
            ) = (DEPTH, DEPTH, 1, 1);
            let qp = Owned::new(
                "ibv_create_qp",
                ibv_create_qp(adapter.domain.raw(), &mut attributes),
                ibv_destroy_qp,
            )?;
            (channel, cq, qp)
        };
        Ok(Self {
            qp,
            cq,
            channel,
            adapter,
            remote: Endpoint::default(),
            arrived: 0,
            in_flight: 0,
        })
    }

    pub fn endpoint(&self) -> Endpoint {
        // SAFETY: Both objects exist, and these fields never change.
        let (qpn, rkey) = unsafe { ((*self.qp.raw()).qp_num, (*self.adapter.region.raw()).rkey) };
        let Adapter { port, gid, .. } = &*self.adapter;
        Endpoint {
            qpn,
            lid: port.lid,
            gid: gid.unwrap_or_default().1,
            mtu: port.active_mtu,
            rkey,
        }
    }

    pub fn connect(&mut self, remote: Endpoint, timeout: u8) -> Result {
        self.remote = remote;
        let mut attributes = ibv_qp_attr {
            port_num: PORT,
            qp_access_flags: ACCESS,
            path_mtu: remote.mtu.min(self.adapter.port.active_mtu),
            dest_qp_num: remote.qpn,
            min_rnr_timer: 12,
            timeout,
            retry_cnt: 7,
            rnr_retry: 7,
            ..Default::default()
        };
        let path = &mut attributes.ah_attr;
        (path.dlid, path.port_num) = (remote.lid, PORT);
        if let Some((index, _)) = self.adapter.gid {
            (path.is_global, path.grh.sgid_index, path.grh.hop_limit) = (1, index, 64);
            path.grh.dgid.raw = remote.gid;
        }
        let to_receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let to_send = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN;
        for (state, mask) in [
            (
                IBV_QPS_INIT,
                IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
            ),
            (
                IBV_QPS_RTR,
                to_receive | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
            ),
            (IBV_QPS_RTS, to_send | IBV_QP_MAX_QP_RD_ATOMIC),
        ] {
            attributes.qp_state = state;
            // SAFETY: The queue pair exists, and the call only reads the attributes.
            let errno = unsafe {
                ibv_modify_qp(
                    self.qp.raw(),
                    &mut attributes,
                    (IBV_QP_STATE | mask).cast_signed(),
                )
            };
            check("ibv_modify_qp", errno).map_err(|it| it.during(&self.adapter.name))?;
        }
        (0..DEPTH).try_for_each(|_| self.post_receive())
    }

    /// The provider's functions, which the inline functions of `verbs.h` call.
    fn provider(&self) -> &ibv_context_ops {
        // SAFETY: The context is open, and this table never changes.
        unsafe { &(*self.adapter.context.raw()).ops }
    }

    fn post_receive(&self) -> Result {
        let (mut request, mut refused) = (ibv_recv_wr::default(), null_mut());
        // SAFETY: The queue pair exists, and the request names no memory.
        let post = |function: unsafe extern "C" fn(_, _, _) -> _| unsafe {
            function(self.qp.raw(), &raw mut request, &raw mut refused)
        };
        check(
            "ibv_post_recv",
            self.provider().post_recv.map_or(libc::ENOSYS, post),
        )
    }

    /// Starts to write from the communicator's memory to the peer's. Even a write of no bytes
    /// counts there as an arrival.
    pub fn write(&mut self, to: usize, from: usize, size: usize) -> Result {
        let mut source = ibv_sge {
            addr: from as u64,
            length: size.try_into().map_err(Error::system)?,
            // SAFETY: The region exists, and the field never changes.
            lkey: unsafe { (*self.adapter.region.raw()).lkey },
        };
        let mut request = ibv_send_wr {
            sg_list: &mut source,
            num_sge: (size != 0).into(),
            opcode: IBV_WR_RDMA_WRITE_WITH_IMM,
            ..Default::default()
        };
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (to as u64, self.remote.rkey);
        let mut refused = null_mut();
        // SAFETY: The queue pair exists, and the request's key reaches nothing but device memory.
        let post = |function: unsafe extern "C" fn(_, _, _) -> _| unsafe {
            function(self.qp.raw(), &raw mut request, &raw mut refused)
        };
        check(
            "ibv_post_send",
            self.provider().post_send.map_or(libc::ENOSYS, post),
        )?;
        self.in_flight += 1;
        Ok(())
    }

    /// Sleeps until all writes have completed. This and the next fail once `alarm` is readable.
    pub fn await_writes(&mut self, alarm: BorrowedFd) -> Result {
        self.sleep_until(alarm, |it| it.in_flight == 0)
    }

    /// Sleeps until one more of the peer's writes has arrived.
    pub fn await_arrival(&mut self, alarm: BorrowedFd) -> Result {
        self.sleep_until(alarm, |it| it.arrived != 0)
            .map(|()| self.arrived -= 1)
    }

    fn sleep_until(&mut self, alarm: BorrowedFd, is_over: fn(&Self) -> bool) -> Result {
        let mut is_armed = false;
        loop {
            while self.take_completion()? {}
            if is_over(self) {
                return Ok(());
            }
            if is_armed {
                self.await_event(alarm)?;
            } else {
                // SAFETY: The CQ exists.
                let arm = |function: unsafe extern "C" fn(_, _) -> _| unsafe {
                    function(self.cq.raw(), 0)
                };
                check(
                    "ibv_req_notify_cq",
                    self.provider().req_notify_cq.map_or(libc::ENOSYS, arm),
                )?;
            }
            is_armed = !is_armed;
        }
    }

    fn await_event(&self, alarm: BorrowedFd) -> Result {
        // SAFETY: The channel keeps its descriptor open.
        let channel = unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) };
        let mut sources =
            [alarm.as_fd(), channel].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut sources, None)).map_err(Error::system)?;
        let [alarm, _] = sources;
        if !alarm.revents().is_empty() {
            return Err(Error::remote("the communicator has failed"));
        }
        let (mut cq, mut cq_context) = (null_mut(), null_mut());
        // SAFETY: The channel exists, and both results have room. Its only CQ is ours.
        unsafe {
            if ibv_get_cq_event(self.channel.raw(), &mut cq, &mut cq_context) != 0 {
                return Err(Error::remote(format_args!(
                    "{} has gone",
                    self.adapter.name
                )));
            }
            ibv_ack_cq_events(cq, 1);
        }
        Ok(())
    }

    /// Returns whether there was a completion.
    fn take_completion(&mut self) -> Result<bool> {
        let mut completion = ibv_wc::default();
        // SAFETY: The CQ exists, and there is room for one completion.
        let poll = |function: unsafe extern "C" fn(_, _, _) -> _| unsafe {
            function(self.cq.raw(), 1, &raw mut completion)
        };
        match self.provider().poll_cq.map_or(-libc::ENOSYS, poll) {
            errno @ ..=0 => return check("ibv_poll_cq", errno).map(|()| false),
            _ if completion.status != IBV_WC_SUCCESS => {
                // SAFETY: The function returns a static string for any status.
                let status = unsafe { CStr::from_ptr(ibv_wc_status_str(completion.status)) };
                return Err(Error::remote(format_args!(
                    "{}: {}",
                    self.adapter.name,
                    status.to_string_lossy()
                )));
            }
            _ if completion.opcode & IBV_WC_RECV == 0 => self.in_flight -= 1,
            _ => {
                self.arrived += 1;
                self.post_receive()?;
            }
        }
        Ok(true)
    }
}
