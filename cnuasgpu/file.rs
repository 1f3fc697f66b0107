// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An open `/dev/cnuasgpuN`: its ioctls and `mmap()`, and the checks of what programs pass to them.

use crate::{
    abstractions::{miscdevice::Operations, mmap::FileRange, user_pages::PinnedPages},
    buffer::BufferSlice,
    common::{abi::*, ring::Geometry, Plain},
    context::{Context, OwnedContext},
    epoch::Epoch,
    gpu::Gpu,
    ranges::Span,
};
use core::ops::Deref;
use kernel::{
    fs::{
        file::{flags::O_CLOEXEC, FileDescriptorReservation},
        File,
    },
    ioctl::{_IOC_NR, _IOWR},
    mm::virt::VmaNew,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    uaccess::UserSlice,
};

const PAGE: u64 = CNUASGPU_PAGE_SIZE as u64;
/// Allocations end here at the latest, because an address is also an offset for `mmap()`.
const ALLOCATION_LIMIT: u64 = 1 << 63;

pub(crate) struct GpuFile {
    context: Pin<KBox<Mutex<Option<OwnedContext>>>>,
    epoch: Arc<Epoch>,
}

/// Calls the method of each line if `$request` is that line's ioctl, with the right direction and
/// size. Any other request gives `ENOTTY`.
macro_rules! dispatch {
    ($file:ident, $request:ident, $pointer:ident, $($number:ident => $method:ident($type:ty),)*) => {
        match _IOC_NR($request) {
            $($number if $request == _IOWR::<$type>(CNUASGPU_IOCTL_TYPE, $number) => {
                $file.epoch.check()?;
                $file.$method(Argument::read($pointer)?)
            })*
            _ => Err(ENOTTY),
        }
    };
}

impl Operations for GpuFile {
    type Node = Arc<Gpu>;

    fn open(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self {
            context: KBox::pin_init(new_mutex!(None), GFP_KERNEL_ACCOUNT)?,
            epoch: gpu.epoch()?,
        })
    }

    fn ioctl(&self, request: u32, pointer: UserPtr) -> Result {
        dispatch! { self, request, pointer,
            CNUASGPU_NR_QUERY_INFO => query_info(cnuasgpu_info),
            CNUASGPU_NR_QUERY_USAGE => query_usage(cnuasgpu_usage),
            CNUASGPU_NR_QUERY_LINK => query_link(cnuasgpu_link),
            CNUASGPU_NR_QUERY_PROCESS => query_process(cnuasgpu_process),
            CNUASGPU_NR_CREATE_CONTEXT => create_context(cnuasgpu_new_context),
            CNUASGPU_NR_ALLOCATE => allocate(cnuasgpu_range),
            CNUASGPU_NR_MAP_HOST => map_host(cnuasgpu_host_range),
            CNUASGPU_NR_UNMAP => unmap(cnuasgpu_range),
            CNUASGPU_NR_EXPORT => export(cnuasgpu_export),
            CNUASGPU_NR_CREATE_STREAM => create_stream(cnuasgpu_new_stream),
            CNUASGPU_NR_DESTROY_STREAM => destroy_stream(cnuasgpu_stream),
            CNUASGPU_NR_DOORBELL => doorbell(cnuasgpu_stream),
            CNUASGPU_NR_WAIT => wait(cnuasgpu_wait),
        }
    }

    fn mmap(&self, file: &File, area: &VmaNew) -> Result {
        self.epoch.check()?;
        let range = FileRange::new(file, area);
        let slice = self.device_memory(range.offset, range.length)?;
        self.epoch.aperture.map(slice, range, area)
    }
}

impl GpuFile {
    fn query_info(&self, argument: Argument<cnuasgpu_info>) -> Result {
        argument.reply(self.epoch.info)
    }

    fn query_usage(&self, argument: Argument<cnuasgpu_usage>) -> Result {
        argument.reply(self.epoch.usage()?)
    }

    fn query_link(&self, argument: Argument<cnuasgpu_link>) -> Result {
        argument.reply(self.epoch.link()?)
    }

    fn query_process(&self, argument: Argument<cnuasgpu_process>) -> Result {
        argument.reply(self.epoch.process(argument.context)?)
    }

    fn create_context(&self, argument: Argument<cnuasgpu_new_context>) -> Result {
        require(argument.flags == 0 && argument.reserved == 0)?;
        let mut context = self.context.lock();
        if context.is_some() {
            return Err(EBUSY);
        }
        *context = Some(OwnedContext::new(&self.epoch)?);
        Ok(())
    }

    fn allocate(&self, argument: Argument<cnuasgpu_range>) -> Result {
        let context = self.context()?;
        let cnuasgpu_range { address, length } = *argument;
        require(address % PAGE == 0)?;
        if length > self.epoch.info.memory_size {
            return Err(ENOMEM);
        }
        let span = Span::new(address, length)?;
        require(address + length <= ALLOCATION_LIMIT)?;
        context.with(|resources| resources.allocate(span))
    }

    fn map_host(&self, argument: Argument<cnuasgpu_host_range>) -> Result {
        let context = self.context()?;
        let (host_address, flags) = (argument.host_address, argument.flags);
        require(flags & !CNUASGPU_MAP_WRITE == 0 && argument.reserved == 0)?;
        let span = Span::new(argument.address, argument.length)?;
        let pages = PinnedPages::new(host_address, span.len(), flags & CNUASGPU_MAP_WRITE != 0)?;
        context.with(|resources| resources.map_host(span, pages, host_address % PAGE, flags))
    }

    fn unmap(&self, argument: Argument<cnuasgpu_range>) -> Result {
        require(argument.length == 0)?;
        self.context()?
            .with(|resources| resources.unmap(argument.address))
    }

    fn export(&self, argument: Argument<cnuasgpu_export>) -> Result {
        require(argument.flags == 0)?;
        let slice = self.device_memory(argument.address, argument.length)?;
        let descriptor = FileDescriptorReservation::get_unused_fd_flags(O_CLOEXEC)?;
        let dma_buf = self.epoch.aperture.export(slice)?;
        let fd = descriptor.reserved_fd().try_into()?;
        argument.reply(cnuasgpu_export { fd, ..*argument })?;
        // This cannot be undone, so it comes after all that can fail.
        descriptor.fd_install(dma_buf);
        Ok(())
    }

    fn create_stream(&self, argument: Argument<cnuasgpu_new_stream>) -> Result {
        let (context, entries) = (self.context()?, argument.entries);
        require(entries <= self.epoch.info.max_stream_entries)?;
        let work = pin_ring::<cnuasgpu_work>(argument.work, entries)?;
        let completions = pin_ring::<cnuasgpu_completion>(argument.completions, entries)?;
        let stream = context.with(|it| it.create_stream(work, completions, entries))?;
        let replied = argument.reply(cnuasgpu_new_stream {
            stream,
            ..*argument
        });
        if replied.is_err() {
            // This fails only if the stream is gone already.
            let _ = context.with(|resources| resources.destroy_stream(stream));
        }
        replied
    }

    fn destroy_stream(&self, argument: Argument<cnuasgpu_stream>) -> Result {
        require(argument.reserved == 0)?;
        self.context()?
            .with(|resources| resources.destroy_stream(argument.stream))
    }

    fn doorbell(&self, argument: Argument<cnuasgpu_stream>) -> Result {
        require(argument.reserved == 0)?;
        self.context()?
            .with(|resources| resources.ring(argument.stream))
    }

    fn wait(&self, argument: Argument<cnuasgpu_wait>) -> Result {
        self.context()?;
        match argument.flags {
            0 => self.epoch.wait_for_interrupt(argument.interrupts)?,
            CNUASGPU_WAIT_NONBLOCK => {}
            _ => return Err(EINVAL),
        }
        argument.reply(cnuasgpu_wait {
            interrupts: self.epoch.interrupts(),
            ..*argument
        })
    }

    fn context(&self) -> Result<Arc<Context>> {
        self.context
            .lock()
            .as_ref()
            .map(OwnedContext::get)
            .ok_or(EINVAL)
    }

    fn device_memory(&self, address: u64, length: u64) -> Result<BufferSlice> {
        self.context()?
            .with(|resources| resources.device_memory(address, length))
    }
}

/// Fails with `EINVAL` unless `condition` holds.
fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(EINVAL)
}

/// Pins a ring of `T`. The device writes control words in either kind of ring.
fn pin_ring<T>(address: u64, entries: u32) -> Result<PinnedPages> {
    require(address % PAGE == 0)?;
    let geometry = Geometry::new(entries, size_of::<T>() as u32).ok_or(EINVAL)?;
    PinnedPages::new(address, geometry.bytes() as u64, true)
}

/// The kernel's copy of an ioctl's structure, and the way to its original.
struct Argument<T> {
    value: T,
    pointer: UserPtr,
}

impl<T: Plain> Argument<T> {
    fn read(pointer: UserPtr) -> Result<Self> {
        let value = UserSlice::new(pointer, size_of::<T>()).reader().read()?;
        Ok(Self { value, pointer })
    }

    /// Overwrites the program's structure.
    fn reply(&self, reply: T) -> Result {
        UserSlice::new(self.pointer, size_of::<T>())
            .writer()
            .write(&reply)
    }
}

impl<T> Deref for Argument<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
