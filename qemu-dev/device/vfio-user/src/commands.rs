// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The handlers of the vfio-user commands. Each finishes all its checks before it has any effect.

use std::ops::Range;
use std::os::fd::OwnedFd;

use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::config::{ConfigSpace, CONFIG_SIZE};
use cnuas_pci::Function;
use rustix::io::{Errno, Result};
use rustix::mm::ProtFlags;
use vfio_bindings::bindings::vfio::{
    VFIO_DEVICE_FLAGS_PCI, VFIO_DEVICE_FLAGS_RESET, VFIO_DMA_MAP_FLAG_READ,
    VFIO_DMA_MAP_FLAG_WRITE, VFIO_DMA_UNMAP_FLAG_ALL, VFIO_IRQ_INFO_EVENTFD,
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_IRQ_SET_DATA_NONE,
    VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_ERR_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
    VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_MMAP,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::protocol::{
    self, DeviceInfo, DmaMap, DmaUnmap, IrqInfo, RegionAccess, RegionInfo, SetIrqs, Version,
    MAX_FDS, MAX_MAPS, MAX_TRANSFER,
};
use crate::{GuestBus, GuestMemory};

/// A map must start on such a boundary, so that an address that is aligned for the guest is also
/// aligned for the host.
const PAGE_SIZE: u64 = 4096;

/// Agrees on protocol version 0.0. The client's capabilities are ignored, because we never send it
/// more than a page at once.
pub fn version(body: &[u8], reply: &mut Vec<u8>) -> Result<()> {
    let (request, theirs) = split::<Version>(body)?;
    if request.major != 0 {
        return Err(Errno::NOTSUP);
    }
    put(reply, &Version { major: 0, minor: 0 });
    let ours = format!(
        "{{\"capabilities\":{{\"max_msg_fds\":{MAX_FDS},\"max_data_xfer_size\":{MAX_TRANSFER},\
         \"max_dma_maps\":{MAX_MAPS}}}}}\0"
    );
    // QEMU receives the reply into the buffer of its request, so the reply must not be longer.
    // Capabilities are optional, so leave ours out if they do not fit.
    if ours.len() <= theirs.len() {
        put(reply, ours.as_bytes());
    }
    Ok(())
}

/// Carries out any other command, and appends the body of its reply to `reply`. Returns the memory
/// whose file goes with the reply, if there is one.
pub fn execute(
    device: &mut impl Function<Bus = GuestBus>,
    command: u16,
    body: &[u8],
    fds: Vec<OwnedFd>,
    reply: &mut Vec<u8>,
) -> Result<Option<BarMemory>> {
    match command {
        protocol::REGION_WRITE => put(reply, &write_region(device, body)?),
        protocol::REGION_READ => read_region(device, parse(body)?, reply)?,
        protocol::DMA_MAP => map(&mut device.bus_mut().memory, parse(body)?, fds)?,
        protocol::DMA_UNMAP => put(reply, &unmap(&mut device.bus_mut().memory, parse(body)?)?),
        protocol::DEVICE_GET_INFO => put(reply, &device_info(parse(body)?)?),
        protocol::DEVICE_GET_REGION_INFO => {
            let (info, memory) = region_info(device, parse(body)?)?;
            put(reply, &info);
            return Ok(memory);
        }
        protocol::DEVICE_GET_IRQ_INFO => put(reply, &irq_info(device.config(), parse(body)?)?),
        protocol::DEVICE_SET_IRQS => set_irqs(device, parse(body)?, fds)?,
        protocol::DEVICE_RESET => {
            device.reset();
            follow_bars(device);
        }
        _ => return Err(Errno::NOTSUP),
    }
    Ok(None)
}

fn write_region(device: &mut impl Function<Bus = GuestBus>, body: &[u8]) -> Result<RegionAccess> {
    let (access, data) = split::<RegionAccess>(body)?;
    require(access_len(device.config(), &access)? == data.len())?;
    match access.region {
        VFIO_PCI_CONFIG_REGION_INDEX => {
            device.write_config(access.offset, data);
            follow_bars(device);
        }
        bar => device.write_bar(bar as usize, access.offset, data),
    }
    Ok(access)
}

/// Tells the machine where the function's BARs are now. This comes before the reply to QEMU, so the
/// guest's write to configuration space is a DMA fence for the old addresses.
fn follow_bars(device: &mut impl Function<Bus = GuestBus>) {
    let config = device.config();
    let addresses = std::array::from_fn(|slot| {
        span(
            config.bar_address(slot)?,
            config.description().bar_size(slot),
        )
        .ok()
    });
    device.bus_mut().memory.follow_bars(addresses);
}

fn read_region(
    device: &mut impl Function<Bus = GuestBus>,
    access: RegionAccess,
    reply: &mut Vec<u8>,
) -> Result<()> {
    let mut data = vec![0; access_len(device.config(), &access)?];
    match access.region {
        VFIO_PCI_CONFIG_REGION_INDEX => device.config().read(access.offset, &mut data),
        bar => device.read_bar(bar as usize, access.offset, &mut data),
    }
    put(reply, &access);
    put(reply, data.as_slice());
    Ok(())
}

fn access_len(config: &ConfigSpace, access: &RegionAccess) -> Result<usize> {
    let len = access.count as usize;
    let end = span(access.offset, access.count.into())?.end;
    require(len <= MAX_TRANSFER && end <= region_size(config, access.region))?;
    Ok(len)
}

fn region_size(config: &ConfigSpace, index: u32) -> u64 {
    match index {
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE as u64,
        bar => config.description().bar_size(bar as usize),
    }
}

fn map(memory: &mut GuestMemory, request: DmaMap, mut fds: Vec<OwnedFd>) -> Result<()> {
    let addresses = span(request.address, request.size)?;
    require(request.flags & !(VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE) == 0)?;
    require(request.address.is_multiple_of(PAGE_SIZE) && fds.len() <= 1)?;
    let allows = |flag| request.flags & flag != 0;
    let mut rights = ProtFlags::empty();
    rights.set(ProtFlags::READ, allows(VFIO_DMA_MAP_FLAG_READ));
    rights.set(ProtFlags::WRITE, allows(VFIO_DMA_MAP_FLAG_WRITE));
    match fds.pop() {
        Some(fd) => memory.map(addresses, rights, fd.into(), request.offset)?,
        None => memory.note_private(rights),
    }
    Ok(())
}

fn unmap(memory: &mut GuestMemory, request: DmaUnmap) -> Result<DmaUnmap> {
    memory.unmap(match request.flags {
        0 => span(request.address, request.size)?,
        VFIO_DMA_UNMAP_FLAG_ALL => 0..u64::MAX,
        _ => return Err(Errno::NOTSUP),
    })?;
    Ok(request)
}

fn device_info(request: DeviceInfo) -> Result<DeviceInfo> {
    Ok(DeviceInfo {
        argsz: reply_size::<DeviceInfo>(request.argsz)?,
        flags: VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
        regions: VFIO_PCI_NUM_REGIONS,
        irqs: VFIO_PCI_NUM_IRQS,
    })
}

/// Describes a region, and returns its memory if QEMU may map that.
fn region_info(
    device: &mut impl Function<Bus = GuestBus>,
    request: RegionInfo,
) -> Result<(RegionInfo, Option<BarMemory>)> {
    const ACCESSIBLE: u32 = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;

    require(request.index < VFIO_PCI_NUM_REGIONS)?;
    let size = region_size(device.config(), request.index);
    let memory = device.bus_mut().memory.offered_bar(request.index as usize);
    let memory = memory.filter(|memory| memory.size() == size).cloned();
    let info = RegionInfo {
        argsz: reply_size::<RegionInfo>(request.argsz)?,
        flags: match (size, &memory) {
            (0, _) => 0,
            (_, None) => ACCESSIBLE,
            (_, Some(_)) => ACCESSIBLE | VFIO_REGION_INFO_FLAG_MMAP,
        },
        index: request.index,
        cap_offset: 0,
        size,
        offset: 0,
    };
    Ok((info, memory))
}

/// Leaves out the `NORESIZE` flag, so that QEMU adds vectors one by one. With that flag, QEMU would
/// disable all vectors for a moment whenever it adds one, and interrupts would be lost.
fn irq_info(config: &ConfigSpace, request: IrqInfo) -> Result<IrqInfo> {
    Ok(IrqInfo {
        argsz: reply_size::<IrqInfo>(request.argsz)?,
        flags: VFIO_IRQ_INFO_EVENTFD,
        index: request.index,
        count: irq_count(config, request.index)?,
    })
}

fn irq_count(config: &ConfigSpace, index: u32) -> Result<u32> {
    match index {
        VFIO_PCI_MSIX_IRQ_INDEX => Ok(config.description().msix.vectors.into()),
        // QEMU warns if a device has no error interrupt, so offer one. It is never raised.
        VFIO_PCI_ERR_IRQ_INDEX => Ok(1),
        VFIO_PCI_NUM_IRQS.. => Err(Errno::INVAL),
        _ => Ok(0),
    }
}

fn set_irqs(
    device: &mut impl Function<Bus = GuestBus>,
    request: SetIrqs,
    fds: Vec<OwnedFd>,
) -> Result<()> {
    const DISABLE: u32 = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE;
    const ASSIGN: u32 = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;

    let limit = irq_count(device.config(), request.index)?;
    // An assignment without descriptors disables its vectors.
    require(fds.is_empty() || fds.len() == request.count as usize)?;
    let vectors = match (request.flags, request.count) {
        (DISABLE, 0) => 0..limit,
        (ASSIGN, count) => request.start..request.start.saturating_add(count),
        _ => return Err(Errno::NOTSUP),
    };
    require(vectors.end <= limit)?;
    match request.index {
        VFIO_PCI_MSIX_IRQ_INDEX => device.bus_mut().interrupts.set(vectors, fds),
        _ => Ok(()),
    }
}

fn require(condition: bool) -> Result<()> {
    condition.then_some(()).ok_or(Errno::INVAL)
}

/// A range that is not empty and does not wrap.
fn span(start: u64, size: u64) -> Result<Range<u64>> {
    require(size != 0)?;
    Ok(start..start.checked_add(size).ok_or(Errno::INVAL)?)
}

/// The size of a `T`, if that fits in the `room` that the client has for the reply.
fn reply_size<T>(room: u32) -> Result<u32> {
    let size = u32::try_from(size_of::<T>()).ok();
    size.filter(|&size| size <= room).ok_or(Errno::INVAL)
}

fn split<T: FromBytes>(body: &[u8]) -> Result<(T, &[u8])> {
    T::read_from_prefix(body).map_err(|_| Errno::INVAL)
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<T> {
    Ok(split(body)?.0)
}

fn put<T: IntoBytes + Immutable + ?Sized>(reply: &mut Vec<u8>, value: &T) {
    reply.extend_from_slice(value.as_bytes());
}
