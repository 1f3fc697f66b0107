// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The settings of a user's root, as a guest's init reads them. They must read the same once they are
//! written again.

use cnuas_guest_init::root_settings::RootSettings;

use crate::RequestCounts;

pub fn run(input: &[u8]) -> RequestCounts {
    let (settings, mut counts) = (RootSettings::decode(input), RequestCounts::default());
    counts.count(settings.is_ok());
    if let Ok(settings) = settings {
        assert!(RootSettings::decode(&settings.encode()).unwrap() == settings);
    }
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = b"KIND=host\0SUBMOUNT=/a\0SHARE_PATH=/b\0WORKING_FOLDER=/c\0VARIABLE=D=e=\xff\0";
    vec![seed.into()]
}
