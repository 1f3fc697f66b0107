// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What all objects of one adapter share, and what it reports of itself.

use crate::{
    ah::{self, Ah},
    commands::{QueryRdmaCounters, SetDescription, StartRdma, StopRdma},
    common::{
        abi,
        adapter_handle::{AdapterHandle, Connection},
        command::Channel,
        dma::DmaBuffer,
        loan::{DeviceObject, Lend},
        page_list::PageList,
        reports::KERNEL_SHARE,
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    context::{self, Context, StatusPage},
    counters,
    cq::Cq,
    dm::Dm,
    key,
    mr::{self, Mr},
    mw::Mw,
    numbers::NumberTable,
    paging::Paging,
    pd::Pd,
    port::{self, PortWatcher},
    qp::{self, Qp},
    raw_packet::{Flow, Wq},
    rdma::{
        self,
        counters::Counter,
        device::{flags, Attributes, Description, Driver},
        port::{Layer, Properties},
        udata::Udata,
        workers::Workers,
    },
    srq::Srq,
    xrcd::Xrcd,
};
use core::sync::atomic::AtomicBool;
use kernel::{prelude::*, sync::Arc};

/// 4.096 µs × 2^15 is 134 ms. The delay is long because the device is a process, which a busy host
/// may leave waiting.
const ACK_DELAY: u8 = 15;
/// The device's clock counts nanoseconds.
const CLOCK_KHZ: u64 = 1_000_000;
/// The features that this driver offers. It refuses a device that lacks any of them.
pub(crate) const CAPABILITIES: u64 = (abi::CNUAS_CAP_SRQ
    | abi::CNUAS_CAP_ATOMIC
    | abi::CNUAS_CAP_UC
    | abi::CNUAS_CAP_XRC
    | abi::CNUAS_CAP_MEMORY_WINDOW
    | abi::CNUAS_CAP_INVALIDATE
    | abi::CNUAS_CAP_TIMESTAMP
    | abi::CNUAS_CAP_RESIZE_CQ
    | abi::CNUAS_CAP_MULTICAST
    | abi::CNUAS_CAP_FLUSH
    | abi::CNUAS_CAP_ATOMIC_WRITE
    | abi::CNUAS_CAP_DEBUGGER
    | abi::CNUAS_CAP_ON_DEMAND
    | abi::CNUAS_CAP_DEVICE_MEMORY
    | abi::CNUAS_CAP_RAW_PACKET
    | abi::CNUAS_CAP_RESIZE_SRQ
    | abi::CNUAS_CAP_ECE) as u64;

/// An object in the adapter, which the command `D` destroys.
pub(crate) type AdapterObject<D, T = ()> = DeviceObject<AdapterHandle, D, T>;

/// The state that all RDMA objects of one adapter share.
pub(crate) struct Adapter {
    pub(crate) hardware: Arc<AdapterHandle>,
    /// The adapter's RDMA half, which has the table of address handles and the status page on loan.
    _rdma: AdapterObject<StopRdma>,
    completion_vectors: u32,
    pub(crate) info: abi::cnuas_device_info,
    pub(crate) layer: Layer,
    pub(crate) port_watcher: Pin<KBox<PortWatcher>>,
    pub(crate) events: rdma::device::Events,
    pub(crate) status: StatusPage,
    pub(crate) paging: Arc<Paging>,
    pub(crate) contexts: Arc<NumberTable>,
    pub(crate) pds: Arc<NumberTable>,
    pub(crate) xrcds: Arc<NumberTable>,
    pub(crate) ahs: Arc<NumberTable>,
    pub(crate) keys: Arc<NumberTable>,
    pub(crate) dms: Arc<NumberTable>,
    pub(crate) flows: Arc<NumberTable>,
    pub(crate) cqs: Arc<NumberTable<rdma::cq::Events>>,
    pub(crate) srqs: Arc<NumberTable<rdma::srq::Events>>,
    pub(crate) qps: Arc<NumberTable<qp::QpRecord>>,
    pub(crate) ah_table: Pin<KBox<IrqSpinLock<DmaBuffer>>>,
    /// Set by [`qp::fail_connections`], as the device's removal begins.
    pub(crate) is_leaving: AtomicBool,
}

impl Adapter {
    /// Starts the device's RDMA half for a port in `mode`.
    pub(crate) fn start(
        connection: &Connection<'_>,
        mode: u32,
        workers: Arc<Workers>,
    ) -> Result<Arc<Self>> {
        let (hardware, info) = (connection.handle(), connection.info());
        let missing = CAPABILITIES & !info.capabilities;
        if missing != 0 {
            dev_err!(
                hardware.log(),
                "the device lacks capabilities {missing:#x}\n"
            );
            return Err(ENODEV);
        }
        let ah_memory = DmaBuffer::new(connection.function(), ah::offset(info.max_ah))?;
        let ah_list = PageList::of(&**hardware, &ah_memory)?;
        let status = StatusPage::alive(connection.function())?;
        let status_list = PageList::of(&**hardware, status.memory())?;
        let (rdma, earlier_starts) = DeviceObject::create_with_reply(hardware, (), |loan| {
            StartRdma(abi::cnuas_start_rdma {
                ah_list: ah_list.lend(loan),
                ah_entries: info.max_ah,
                mode,
                status_list: status_list.lend(loan),
            })
        })?;
        let adapter = Self {
            hardware: hardware.clone(),
            _rdma: rdma,
            completion_vectors: connection.completion_vectors(),
            info,
            layer: port::layer(mode)?,
            port_watcher: KBox::pin_init(PortWatcher::new(), GFP_KERNEL)?,
            events: rdma::device::Events::new()?,
            status,
            paging: Paging::new(hardware.clone(), workers)?,
            contexts: NumberTable::new(Context::KERNEL + 1..info.max_contexts, info.max_contexts)?,
            pds: numbers(0, info.max_pd)?,
            xrcds: numbers(0, info.max_xrcd)?,
            ahs: numbers(0, info.max_ah)?,
            keys: numbers(key::FIRST_INDEX, info.max_mr)?,
            dms: NumberTable::new(0..info.max_dm, info.max_dm)?,
            flows: NumberTable::new(0..info.max_flows, info.max_flows)?,
            cqs: numbers(0, info.max_cq)?,
            srqs: numbers(0, info.max_srq)?,
            qps: numbers(qp::FIRST_NUMBER, info.max_qp)?,
            ah_table: KBox::pin_init(new_irq_spinlock!(ah_memory), GFP_KERNEL)?,
            is_leaving: AtomicBool::new(false),
        };
        adapter.keys.start_by(info.mac, earlier_starts.number);
        adapter.srqs.start_by(info.mac, earlier_starts.number);
        adapter.qps.start_by(info.mac, earlier_starts.number);
        Ok(Arc::new(adapter, GFP_KERNEL)?)
    }

    /// The number of the event queue behind a completion vector.
    pub(crate) fn completion_eqn(&self, vector: u32) -> Option<u32> {
        (vector < self.completion_vectors).then(|| abi::CNUAS_EQ_ASYNC + 1 + vector)
    }
}

/// Makes a table that gives out the numbers `first..size`, of which some are kept for the kernel.
fn numbers<T: Send + 'static>(first: u32, size: u32) -> Result<Arc<NumberTable<T>>> {
    NumberTable::new(first..size, size.saturating_sub(KERNEL_SHARE))
}

impl Driver for Adapter {
    const ID: u32 = abi::CNUAS_DRIVER_ID;
    const ABI_VERSION: u32 = abi::CNUAS_ABI_VERSION;
    const COUNTERS: &'static [Counter] = counters::ALL;

    type Context = Context;
    type Pd = Pd;
    type Xrcd = Xrcd;
    type Ah = Ah;
    type Mr = Mr;
    type Mw = Mw;
    type Cq = Cq;
    type Srq = Srq;
    type Qp = Qp;
    type Dm = Dm;
    type Wq = Wq;
    type Flow = Flow;

    fn attributes(&self) -> Attributes {
        let info = &self.info;
        let [a, b, c, d, e, f] = info.mac;
        Attributes {
            description: c"CnuasNIC",
            // The modified EUI-64 of the permanent address.
            guid: [a ^ 2, b, c, 0xff, 0xfe, d, e, f],
            firmware: info.firmware_version,
            vendor_id: abi::CNUAS_PCI_VENDOR,
            part_id: abi::CNUAS_PCI_DEVICE,
            hardware_version: abi::CNUAS_HW_VERSION,
            flags: flags::BAD_PKEY_COUNTER
                | flags::BAD_QKEY_COUNTER
                | flags::CURRENT_QP_STATE
                | flags::RNR_NAK
                | flags::MEMORY_MANAGEMENT
                | flags::WINDOWS
                | flags::WINDOWS_2B
                | flags::XRC
                | flags::FLUSH_GLOBAL
                | flags::ATOMIC_WRITE
                | flags::RESIZE_SRQ,
            local_dma_lkey: abi::CNUAS_DMA_KEY,
            completion_vectors: self.completion_vectors,
            page_sizes: mr::PAGE_SIZES,
            // Only memory limits a region.
            max_mr_size: u64::MAX,
            max_pd: self.pds.user_limit(),
            max_mr: self.keys.user_limit(),
            max_mw: self.keys.user_limit(),
            max_fast_reg_pages: info.max_fast_reg_pages,
            max_ah: self.ahs.user_limit(),
            max_cq: self.cqs.user_limit(),
            max_cqe: info.max_cqe,
            max_qp: self.qps.user_limit(),
            max_srq: self.srqs.user_limit(),
            max_wr: info.max_wr,
            max_sge: info.max_sge,
            max_rd_atomic: info.max_rd_atomic,
            max_multicast_groups: info.max_multicast_groups,
            max_multicast_qps: info.max_multicast_qps,
            max_dm_size: info.max_dm_bytes.into(),
            max_rss: info.max_rss,
            max_rss_entries: info.max_rss_entries,
            clock_khz: CLOCK_KHZ,
            ack_delay: ACK_DELAY,
        }
    }

    /// Repeats the response to `alloc_context`. A program that imports a context has no other way
    /// to learn it.
    fn describe(&self, udata: &Udata) -> Result {
        udata.respond(&context::response(&self.info))
    }

    fn port(&self) -> Properties {
        port::properties(self.layer, &self.info)
    }

    fn read_counters(&self, values: &mut [u64]) -> Result {
        let fresh = counters::values(self.hardware.run(QueryRdmaCounters)?);
        values
            .iter_mut()
            .zip(fresh)
            .for_each(|(value, fresh)| *value = fresh);
        Ok(())
    }

    fn set_description(&self, description: &Description) -> Result {
        match self.layer {
            Layer::Ethernet => Ok(()),
            Layer::InfiniBand => self.hardware.run(SetDescription(abi::cnuas_description {
                text: *description,
            })),
        }
    }
}
