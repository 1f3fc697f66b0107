// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `vfio_user` crate's client drives the server.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::thread;

use cnuas_vfio_user::{Connection, Disconnect};
use rustix::event::{eventfd, poll, EventfdFlags, PollFd, PollFlags};
use vfio_bindings::bindings::vfio::*;
use vfio_user::Client;

use crate::{ram, EchoFunction};

fn with_client(test: impl FnOnce(&mut Client)) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("device.sock");
    let listener = UnixListener::bind(&path).unwrap();
    let server = thread::spawn(move || {
        let mut connection = Connection::new(listener.accept().unwrap().0);
        let mut device = EchoFunction::new();
        loop {
            poll(&mut [PollFd::new(&connection, PollFlags::IN)], None).unwrap();
            if let Err(end) = connection.serve(&mut device) {
                return end;
            }
        }
    });
    test(&mut Client::new(&path).unwrap());
    assert!(matches!(server.join().unwrap(), Disconnect::Closed));
}

#[test]
fn regions_are_trapped_and_there_is_neither_intx_nor_msi() {
    with_client(|client| {
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| client.region(index).unwrap());
        let sizes: Vec<u64> = regions.clone().map(|region| region.size).collect();
        assert_eq!(sizes, [0, 0, 8192, 0, 0, 0, 0, 4096, 0]);
        for region in regions {
            assert_eq!(region.flags & VFIO_REGION_INFO_FLAG_MMAP, 0);
        }
        let counts = [0, 1, 2, 3, 4].map(|index| client.get_irq_info(index).unwrap().count);
        assert_eq!(counts, [0, 0, 4, 1, 0]);
    });
}

#[test]
fn registers_keep_values_until_a_reset() {
    with_client(|client| {
        let mut read = [0; 4];
        // All bits of the upper half of BAR 2 are writable.
        for (region, offset) in [(VFIO_PCI_CONFIG_REGION_INDEX, 0x1c), (2, 8188)] {
            client.region_write(region, offset, b"abcd").unwrap();
            client.region_read(region, offset, &mut read).unwrap();
            assert_eq!(&read, b"abcd");
        }
        client.reset().unwrap();
        client.region_read(2, 8188, &mut read).unwrap();
        assert_eq!(read, [0; 4]);
    });
}

#[test]
fn the_device_reaches_memory_only_while_it_is_mapped() {
    with_client(|client| {
        let ram = ram(0x3000);
        client
            .dma_map(0x2000, 0x1000, 0x1000, ram.as_raw_fd())
            .unwrap();
        client.region_write(2, 0x1010, b"mapped").unwrap();
        client.dma_unmap(0x1000, 0x1000).unwrap();
        client.region_write(2, 0x1010, b"absent").unwrap();
        let mut read = [0; 6];
        ram.read_exact_at(&mut read, 0x2010).unwrap();
        assert_eq!(&read, b"mapped");
    });
}

#[test]
fn vectors_fire_only_while_they_have_an_eventfd() {
    const MSIX: u32 = VFIO_PCI_MSIX_IRQ_INDEX;
    const ASSIGN: u32 = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;
    const DISABLE: u32 = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE;
    with_client(|client| {
        let eventfds = [(); 2].map(|()| eventfd(0, EventfdFlags::NONBLOCK).unwrap());
        let fired = |client: &mut Client, vector: u8| {
            client.region_write(2, 0, &[vector]).unwrap();
            let is_set = |eventfd: &OwnedFd| rustix::io::read(eventfd, &mut [0; 8]).is_ok();
            eventfds.each_ref().map(is_set)
        };
        let raw = eventfds.each_ref().map(AsRawFd::as_raw_fd);
        client.set_irqs(MSIX, ASSIGN, 2, 2, &raw).unwrap();
        client
            .set_irqs(VFIO_PCI_ERR_IRQ_INDEX, ASSIGN, 0, 1, &raw[..1])
            .unwrap();
        assert_eq!(fired(client, 0), [false, false]);
        assert_eq!(fired(client, 2), [true, false]);
        client.set_irqs(MSIX, ASSIGN, 2, 1, &[]).unwrap();
        assert_eq!(fired(client, 2), [false, false]);
        assert_eq!(fired(client, 3), [false, true]);
        client.set_irqs(MSIX, DISABLE, 0, 0, &[]).unwrap();
        assert_eq!(fired(client, 3), [false, false]);
    });
}
