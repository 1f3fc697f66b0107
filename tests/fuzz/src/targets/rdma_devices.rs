// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's list of RDMA devices, as a guest's init reads it from netlink.
//!
//! A device may be found only if the input holds both its name and the index that is returned.

use cnuas_guest_init::rdma_devices::{
    find_index, HEADER_BYTES, RDMA_NLDEV_ATTR_DEV_INDEX, RDMA_NLDEV_ATTR_DEV_NAME,
    RDMA_NLDEV_CMD_GET,
};
use memchr::memmem;

use crate::RequestCounts;

const NAMES: [&str; 3] = ["rxe0", "cnuas1", "cnuas10"];

pub fn run(input: &[u8]) -> RequestCounts {
    let mut tally = RequestCounts::default();
    for name in NAMES {
        let result = find_index(input, name);
        tally.count(result.is_ok());
        if let Ok(Some(index)) = result {
            assert!(memmem::find(input, name.as_bytes()).is_some());
            assert!(memmem::find(input, &index.to_ne_bytes()).is_some());
        }
    }
    tally
}

/// One list, in which each device has its place in [`NAMES`] as its index.
pub fn seeds() -> Vec<Vec<u8>> {
    let messages = (0..).zip(NAMES).map(|(index, name)| message(index, name));
    vec![messages.flatten().collect()]
}

fn message(index: u32, name: &str) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES];
    for (kind, value) in [
        (RDMA_NLDEV_ATTR_DEV_NAME, format!("{name}\0").as_bytes()),
        (RDMA_NLDEV_ATTR_DEV_INDEX, &index.to_ne_bytes()),
    ] {
        bytes.extend(u16::try_from(4 + value.len()).unwrap().to_ne_bytes());
        bytes.extend(kind.to_ne_bytes());
        bytes.extend(value);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    let length = u32::try_from(bytes.len()).unwrap();
    bytes[..4].copy_from_slice(&length.to_ne_bytes());
    bytes[4..6].copy_from_slice(&RDMA_NLDEV_CMD_GET.to_ne_bytes());
    bytes
}

#[test]
fn each_listed_device_is_found_by_its_whole_name() {
    let mut list = seeds().concat();
    for (index, name) in (0..).zip(NAMES) {
        assert_eq!(find_index(&list, name).unwrap(), Some(index));
    }
    assert_eq!(find_index(&list, "cnuas").unwrap(), None);

    // A message of any other type ends the list.
    list.extend([0; HEADER_BYTES]);
    assert!(find_index(&list, "cnuas").is_err());
}
