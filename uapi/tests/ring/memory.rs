// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ring's memory, which the ring code and the test's device share.

use cnuas_uapi::ring::{Geometry, Memory};
use cnuas_uapi::Plain;
use std::{cell::RefCell, rc::Rc};

type Device = dyn Fn(&mut Shared);

/// Panics at an access that is out of range or misaligned.
#[derive(Clone)]
pub struct Shared {
    bytes: Rc<RefCell<Vec<u8>>>,
    /// Runs before each access through this handle.
    device: Option<Rc<Device>>,
}

impl Shared {
    pub fn new(geometry: Geometry) -> Self {
        let bytes = Rc::new(RefCell::new(vec![0; geometry.bytes()]));
        Self {
            bytes,
            device: None,
        }
    }

    /// Returns another handle on the same memory. `device` runs before each access through that
    /// handle.
    pub fn racing(&self, device: impl Fn(&mut Self) + 'static) -> Self {
        Self {
            bytes: self.bytes.clone(),
            device: Some(Rc::new(device)),
        }
    }

    pub fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        self.bytes.borrow()[offset..][..length].to_vec()
    }

    /// Changes a control word, as a request for a doorbell or an event does.
    pub fn bump(&mut self, word: usize) {
        self.store(word, self.load(word).wrapping_add(1));
    }

    fn let_device_run(&self) {
        if let Some(device) = &self.device {
            let bytes = self.bytes.clone();
            device(&mut Self {
                bytes,
                device: None,
            });
        }
    }
}

impl Memory for Shared {
    fn load(&self, offset: usize) -> u32 {
        self.read(offset)
    }

    fn store(&mut self, offset: usize, value: u32) {
        self.write(offset, &value);
    }

    fn read<T: Plain>(&self, offset: usize) -> T {
        assert_eq!(offset % align_of::<T>(), 0);
        self.let_device_run();
        T::read_from_bytes(&self.bytes(offset, size_of::<T>())).unwrap()
    }

    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        assert_eq!(offset % align_of::<T>(), 0);
        self.write_bytes(offset, value.as_bytes());
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.let_device_run();
        self.bytes.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn fence(&self) {}
}
