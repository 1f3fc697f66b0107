// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ioctls of `/dev/cnuasgpuN`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use cnuas_uapi::Plain;
use cnuasgpu_uapi::abi::*;
use rustix::io::{retry_on_intr, Errno};
use vm_memory::FileOffset;

use super::{CpuMapping, Driver};
use crate::error::{Error, Result};
use crate::pages::{HostMemory, Pages};

pub struct KernelDriver(Arc<File>);

impl KernelDriver {
    pub fn open(path: &Path) -> Result<Self> {
        let driver = Self(Arc::new(File::options().read(true).write(true).open(path)?));
        match driver.info()?.abi_version {
            CNUASGPU_ABI_VERSION => Ok(driver),
            _ => Err(Error::NoDriver),
        }
    }

    /// Runs the ioctl `number`, and returns its structure as the kernel has left it.
    fn call<T: Plain>(&self, number: u32, mut argument: T) -> rustix::io::Result<T> {
        let request = libc::_IOWR::<T>(CNUASGPU_IOCTL_TYPE, number);
        retry_on_intr(|| {
            // SAFETY: The request tells the kernel the size of `argument`, for which any bytes are
            // valid. The only other memory that an ioctl uses comes as `Pages` or `HostMemory`,
            // and the kernel pins that.
            match unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut argument) } {
                0.. => Ok(argument),
                _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
            }
        })
    }

    /// Like [`Self::call`], for an ioctl that has no result.
    fn tell<T: Plain>(&self, number: u32, argument: T) -> Result {
        Ok(self.call(number, argument).map(drop)?)
    }
}

fn naming(stream: u32) -> cnuasgpu_stream {
    let reserved = 0;
    cnuasgpu_stream { stream, reserved }
}

impl Driver for KernelDriver {
    fn info(&self) -> Result<cnuasgpu_info> {
        Ok(self.call(CNUASGPU_NR_QUERY_INFO, Default::default())?)
    }

    fn usage(&self) -> Result<cnuasgpu_usage> {
        Ok(self.call(CNUASGPU_NR_QUERY_USAGE, Default::default())?)
    }

    fn link(&self) -> Result<cnuasgpu_link> {
        Ok(self.call(CNUASGPU_NR_QUERY_LINK, Default::default())?)
    }

    fn process(&self, context: u32) -> Result<Option<cnuasgpu_process>> {
        let query = cnuasgpu_process {
            context,
            ..Default::default()
        };
        match self.call(CNUASGPU_NR_QUERY_PROCESS, query) {
            Err(Errno::NOENT) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn create_context(&self) -> Result {
        self.tell(CNUASGPU_NR_CREATE_CONTEXT, cnuasgpu_new_context::default())
    }

    fn allocate(&self, address: u64, length: u64) -> Result {
        self.tell(CNUASGPU_NR_ALLOCATE, cnuasgpu_range { address, length })
    }

    fn map_host(&self, address: u64, memory: HostMemory, flags: u32) -> Result {
        let range = cnuasgpu_host_range {
            address,
            length: memory.length() as u64,
            host_address: memory.address() as u64,
            flags,
            reserved: 0,
        };
        self.tell(CNUASGPU_NR_MAP_HOST, range)
    }

    fn unmap(&self, address: u64) -> Result {
        self.tell(CNUASGPU_NR_UNMAP, cnuasgpu_range { address, length: 0 })
    }

    fn export(&self, address: u64, length: u64) -> Result<OwnedFd> {
        let request = cnuasgpu_export {
            address,
            length,
            ..Default::default()
        };
        let fd = self.call(CNUASGPU_NR_EXPORT, request)?.fd;
        // SAFETY: The kernel has just opened this descriptor for us.
        Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    }

    fn map_for_cpu(&self, address: u64, length: usize) -> Result<CpuMapping> {
        Ok(CpuMapping {
            pages: Pages::share(FileOffset::from_arc(self.0.clone(), address), length)?,
            _buffer: None,
        })
    }

    fn create_stream(&self, work: &Pages, completions: &Pages, entries: u32) -> Result<u32> {
        let request = cnuasgpu_new_stream {
            work: work.address() as u64,
            completions: completions.address() as u64,
            entries,
            stream: 0,
        };
        Ok(self.call(CNUASGPU_NR_CREATE_STREAM, request)?.stream)
    }

    fn destroy_stream(&self, stream: u32) -> Result {
        self.tell(CNUASGPU_NR_DESTROY_STREAM, naming(stream))
    }

    fn ring_doorbell(&self, stream: u32) -> Result {
        self.tell(CNUASGPU_NR_DOORBELL, naming(stream))
    }

    fn wait(&self, interrupts: u32, flags: u32) -> Result<u32> {
        let request = cnuasgpu_wait { interrupts, flags };
        Ok(self.call(CNUASGPU_NR_WAIT, request)?.interrupts)
    }
}
