// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All that the library keeps for a process: its GPUs, its memory, and what its handles stand for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::context::{Context, Stream, StreamKind};
use crate::driver::Device;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::lock;
use crate::memory::MemoryTable;
use crate::module::Modules;

/// A number that nothing else has had, in this process or in those that it was forked from. It is
/// never zero. A handle is such a number, so a stale handle is refused.
pub fn new_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Objects of one kind, by their handles.
pub struct Handles<T>(Mutex<BTreeMap<usize, T>>);

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Handles<T> {
    pub fn insert(&self, object: T) -> usize {
        let handle = new_id();
        lock(&self.0).insert(handle, object);
        handle
    }

    pub fn get(&self, handle: usize) -> Result<T> {
        let object = lock(&self.0).get(&handle).cloned();
        object.ok_or(Error::InvalidHandle)
    }

    pub fn remove(&self, handle: usize) -> Result<T> {
        lock(&self.0).remove(&handle).ok_or(Error::InvalidHandle)
    }

    pub fn retain(&self, is_kept: impl Fn(&T) -> bool) {
        lock(&self.0).retain(|_, object| is_kept(object));
    }
}

#[derive(Clone)]
pub struct OpenDevice {
    pub context: Arc<Context>,
    /// The handle of the default stream.
    pub default_stream: usize,
    opens: usize,
}

#[derive(Default)]
pub struct Process {
    devices: OnceLock<Result<Vec<Device>>>,
    pub open_devices: Handles<OpenDevice>,
    pub streams: Handles<Stream>,
    pub events: Handles<Arc<Event>>,
    pub memory: MemoryTable,
    pub modules: Modules,
}

impl Process {
    /// The GPUs, as they were when the process first asked.
    pub fn devices(&self) -> Result<&[Device]> {
        let devices = self.devices.get_or_init(Device::find_all);
        devices.as_deref().map_err(|&error| error)
    }

    pub fn device(&self, index: usize) -> Result<&Device> {
        self.devices()?.get(index).ok_or(Error::InvalidDevice)
    }

    /// The contexts of the GPUs that are open.
    pub fn contexts(&self) -> Vec<Arc<Context>> {
        let open = lock(&self.open_devices.0);
        open.values().map(|it| it.context.clone()).collect()
    }

    pub fn open(&self, index: usize) -> Result<usize> {
        let mut open = lock(&self.open_devices.0);
        if let Some((&handle, device)) = open.iter_mut().find(|it| it.1.context.index == index) {
            device.opens += 1;
            return Ok(handle);
        }
        let (context, handle) = (Context::new(index, self.device(index)?.open()?)?, new_id());
        let device = OpenDevice {
            default_stream: self.streams.insert(context.default_stream()),
            context,
            opens: 1,
        };
        open.insert(handle, device);
        Ok(handle)
    }

    pub fn close(&self, handle: usize) -> Result {
        let mut open = lock(&self.open_devices.0);
        let device = open.get_mut(&handle).ok_or(Error::InvalidHandle)?;
        device.opens -= 1;
        if device.opens == 0 {
            let context = device.context.clone();
            open.remove(&handle);
            drop(open);
            context.drain();
            (self.streams).retain(|stream| !Arc::ptr_eq(&stream.context, &context));
            self.modules.forget(&context);
            self.memory.forget(&context);
        }
        Ok(())
    }

    pub fn destroy_stream(&self, handle: usize) -> Result {
        if self.streams.get(handle)?.kind == StreamKind::Default {
            return Err(Error::InvalidHandle);
        }
        self.streams.remove(handle)?.destroy()
    }
}
