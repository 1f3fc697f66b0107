// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the program that runs an in-process GPU's loadable kernels.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

/// The program lies in the folder `cnuas` beside this library.
pub fn runner_path() -> Option<PathBuf> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills in `object` if it succeeds. The name in that
    // is a string, which lasts as long as this library.
    let name = unsafe {
        let is_found = libc::dladdr(runner_path as *const _, object.as_mut_ptr()) != 0;
        is_found.then(|| CStr::from_ptr(object.assume_init().dli_fname))?
    };
    let library = path::absolute(Path::new(OsStr::from_bytes(name.to_bytes()))).ok()?;
    Some(library.with_file_name("cnuas").join(cnuas_gpu::RUNNER_NAME))
}
