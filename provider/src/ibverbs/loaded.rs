// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the copies of libibverbs in this process.
//!
//! There can be several, because a Python wheel may bundle one under a name such as
//! `libibverbs-1de1263b.so.1.14.48.0`. The provider's constructor runs only once, and is not told
//! which copy has loaded it. So it serves them all.

use std::ffi::{c_int, c_void, CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::{mem::MaybeUninit, path::Path, ptr::NonNull};

pub const PATH_MAX: usize = libc::PATH_MAX as usize;

const STANDARD_NAME: &CStr = c"libibverbs.so.1";

/// A libibverbs that is loaded, of any release.
#[derive(Clone, Copy)]
pub struct LoadedLibrary {
    /// From `dlopen`.
    pub handle: NonNull<c_void>,
    /// The address of its `ibv_get_device_list`, which tells one copy from another.
    landmark: NonNull<c_void>,
}

impl LoadedLibrary {
    /// The copies that are loaded now.
    pub fn all() -> impl Iterator<Item = Self> {
        let standard = Self::open(STANDARD_NAME);
        let others = (0..)
            .map_while(candidate)
            .filter_map(Self::open)
            .filter(move |other| standard.is_none_or(|it| it.landmark != other.landmark));
        standard.into_iter().chain(others)
    }

    /// The libibverbs of this name, if it is loaded.
    ///
    /// Nothing is ever loaded here. The system's libibverbs would bring the system's libnl, and a
    /// process that also has a wheel's libnl crashes as it exits.
    fn open(name: &CStr) -> Option<Self> {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: Both names end in a null.
        unsafe {
            let handle = NonNull::new(libc::dlopen(name.as_ptr(), flags))?;
            let landmark = libc::dlsym(handle.as_ptr(), c"ibv_get_device_list".as_ptr());
            NonNull::new(landmark).map(|landmark| Self { handle, landmark })
        }
    }

    /// The file that it was loaded from, with links resolved.
    pub fn path(self, room: &mut [u8; PATH_MAX]) -> Option<&Path> {
        let mut info = MaybeUninit::uninit();
        // SAFETY: `dladdr` takes any address, and `info` has room for its answer. The name in that
        // answer lasts as long as the library is loaded, and `room` holds any path.
        let is_found = unsafe {
            libc::dladdr(self.landmark.as_ptr(), info.as_mut_ptr()) != 0
                && !libc::realpath(info.assume_init().dli_fname, room.as_mut_ptr().cast()).is_null()
        };
        let name = CStr::from_bytes_until_nul(room).ok().filter(|_| is_found)?;
        Some(Path::new(OsStr::from_bytes(name.to_bytes())))
    }
}

/// The path of a loaded object whose file name starts with `libibverbs`: the first for `index` 0,
/// and so on. The path is valid while the object is loaded.
fn candidate(index: usize) -> Option<&'static CStr> {
    struct Search {
        to_skip: usize,
        found: Option<&'static CStr>,
    }

    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: The C library describes an object, which always has a name, and passes `search` on.
        let (path, search) = unsafe {
            (
                CStr::from_ptr((*object).dlpi_name),
                &mut *search.cast::<Search>(),
            )
        };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        if file.is_some_and(|file| file.starts_with(b"libibverbs")) {
            match search.to_skip.checked_sub(1) {
                Some(rest) => search.to_skip = rest,
                None => search.found = Some(path),
            }
        }
        search.found.is_some().into()
    }

    let mut search = Search {
        to_skip: index,
        found: None,
    };
    // SAFETY: `visit` takes a `Search`. No object is unloaded while a constructor runs.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.found
}
