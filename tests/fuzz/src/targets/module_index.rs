// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files that describe a kernel's modules, as a guest's `modprobe` reads them.
//!
//! Whatever the files say, a request must end, and load no module twice.

use std::collections::BTreeSet;

use cnuas_guest_init::module_index::{parameters, ModuleIndex};

use crate::RequestCounts;

/// The first line is the request. The other lines serve as each of the files.
pub fn run(input: &[u8]) -> RequestCounts {
    let (text, mut counts) = (String::from_utf8_lossy(input), RequestCounts::default());
    let (request, files) = text.split_once('\n').unwrap_or_default();
    let index = ModuleIndex::new(|_| files.into());
    let names = index.resolve(request);
    counts.count(!names.is_empty());
    for name in names {
        let (steps, mut loaded) = (index.load_order(name), BTreeSet::new());
        assert!(steps.iter().all(|step| loaded.insert(step.name)));
        assert!(steps.iter().all(|step| text.contains(step.path)));
        let mut required = steps.iter().filter(|step| !step.is_optional);
        assert!(steps.is_empty() || required.any(|step| step.name == name));
        assert!(parameters(&text, name).iter().all(|it| text.contains(it)));
    }
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files = "k/rds.ko:\nk/rds-rdma.ko: k/rds.ko\nk/aes.ko:\nalias net-pf-[12]* rds_rdma\n\
                 softdep rds pre: crypto-aes post: rds-rdma\nalias crypto-aes aes\n\
                 \0ext4.alias=fs-ext3\0 rds.debug=1";
    let seed = |request| format!("{request}\n{files}").into_bytes();
    ["rds", "net-pf-21", "fs-ext3"].map(seed).into()
}
