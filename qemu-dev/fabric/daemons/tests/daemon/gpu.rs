// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! GPUs, with the `vfio_user` crate's client in QEMU's place.

use std::os::unix::fs::FileExt;

use cnuas_management_protocol::MAX_GPUS;
use vfio_bindings::bindings::vfio::VFIO_REGION_INFO_FLAG_MMAP;
use vfio_user::Client;

use crate::{wait_until, Daemon};

const MEMORY_BAR: u32 = 2;

#[test]
fn qemu_can_map_the_memory_and_each_machine_gets_new_memory() {
    let daemon = Daemon::start();
    let socket = daemon.client.attach_gpu(9, 100, None).unwrap().socket;
    let is_connected = || daemon.client.gpus().unwrap()[0].connected;
    for _ in 0..2 {
        wait_until(|| !is_connected());
        let mut client = Client::new(&socket).unwrap();
        assert!(is_connected());
        assert_eq!(
            client.region(0).unwrap().flags & VFIO_REGION_INFO_FLAG_MMAP,
            0
        );
        let region = client.region(MEMORY_BAR).unwrap();
        assert_ne!(region.flags & VFIO_REGION_INFO_FLAG_MMAP, 0);
        assert_eq!(region.size, 128 << 20);

        let file = region.file_offset.as_ref().unwrap().file();
        file.write_all_at(b"new", 5000).unwrap();
        assert!(file.set_len(0).is_err());
        let mut bytes = [1; 4];
        client.region_read(MEMORY_BAR, 5000, &mut bytes).unwrap();
        assert_eq!(&bytes, b"new\0");
        client.region_write(MEMORY_BAR, 5003, b"!").unwrap();
    }
    assert_eq!(daemon.client.gpus().unwrap()[0].memory_bytes, 100 << 20);
}

#[test]
fn a_gpu_can_be_removed_from_under_its_machine() {
    let daemon = Daemon::start();
    let socket = daemon.client.attach_gpu(0, 64, None).unwrap().socket;
    let mut client = Client::new(&socket).unwrap();
    daemon.client.detach_gpu(0).unwrap();
    assert!(!socket.exists() && daemon.client.gpus().unwrap().is_empty());
    assert!(client.region_read(0, 0, &mut [0; 4]).is_err());
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let daemon = Daemon::start();
    let refusal = |id, mib| {
        daemon
            .client
            .attach_gpu(id, mib, None)
            .unwrap_err()
            .to_string()
    };
    for mib in [0, 63, 65_537, u64::MAX] {
        assert!(refusal(0, mib).contains("from 64 to 65536 MiB"));
    }
    let missing = daemon.client.detach_gpu(0).unwrap_err();
    assert!(missing.to_string().contains("there is no GPU 0"));
    for id in (0..).take(MAX_GPUS) {
        daemon.client.attach_gpu(id, 65_536, None).unwrap();
    }
    assert!(refusal(3, 64).contains("there is a GPU 3 already"));
    assert!(refusal(1000, 64).contains("at most 256 GPUs"));
}

#[test]
fn a_new_daemon_clears_away_the_sockets_of_a_killed_one() {
    let mut daemon = Daemon::start();
    let socket = daemon.client.attach_gpu(70_000, 64, None).unwrap().socket;
    daemon.restart(&[]);
    assert!(!socket.exists());
    daemon.client.attach_gpu(70_000, 64, None).unwrap();
}
