// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks the record of releases against the source that the build was given, and against the
//! installed libibverbs. `make test-libibverbs` runs the provider under other releases.

use super::operations;
use crate::ibverbs::context::CONTEXT_OFFSET;
use crate::ibverbs::{library::Library, loaded::LoadedLibrary, measure, qp::QpCore, qp_ex, sys};
use crate::release::{Release, MAX_SLOTS, RELEASES};
use std::{fs, mem, mem::offset_of};

/// The libibverbs that programs on this system use.
pub fn installed() -> Option<Library> {
    // SAFETY: The name ends in a null, and the handle is that of a libibverbs.
    unsafe {
        libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY);
        Library::identify(LoadedLibrary::all().next()?.handle)
    }
}

fn source(file: &str) -> String {
    fs::read_to_string(format!("{}/{file}", env!("RDMA_CORE_SOURCE"))).unwrap()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

fn release_of_source() -> &'static Release {
    let settings = source("CMakeLists.txt");
    let number = between(&settings, "set(PACKAGE_VERSION \"", ".");
    let number: u32 = number.parse().unwrap();
    RELEASES.iter().rfind(|it| it.first <= number).unwrap()
}

#[test]
fn the_sources_declarations_agree_with_the_record() {
    let (release, header) = (release_of_source(), source("libibverbs/driver.h"));
    let settings = source("CMakeLists.txt");
    let private_abi = between(&settings, "set(IBVERBS_PABI_VERSION \"", "\"");
    assert_eq!(release.private_abi.to_string(), private_abi);
    assert_eq!(
        release.context_offset,
        offset_of!(sys::verbs_context, context)
    );

    let members = between(&header, "struct verbs_context_ops {", ";\n};").split(';');
    let names: Vec<_> = members.map(|it| between(it, "(*", ")")).collect();
    assert_eq!(release.slot_names().collect::<Vec<_>>(), names);

    let parameters = |function| between(&header, function, ")").split(',').count();
    assert_eq!(
        parameters("ibv_cmd_get_context("),
        5 + usize::from(release.has_fd_arr())
    );
    assert_eq!(
        parameters("ibv_cmd_create_cq_ex("),
        8 + usize::from(release.has_prov_attr())
    );
    assert!(matches!(parameters("ibv_cmd_reg_dmabuf_mr("), 7 | 8));
}

#[test]
fn the_sources_structure_is_the_table_that_its_release_gets() {
    const SLOTS: usize = size_of::<sys::verbs_context_ops>() / size_of::<usize>();
    let operations = operations();
    let table = release_of_source().table(&operations);
    // SAFETY: The structure holds nothing but pointers.
    let expected: [usize; SLOTS] = unsafe { mem::transmute(operations) };
    assert_eq!(table.get(..SLOTS), Some(expected.as_slice()));
}

#[test]
fn every_release_fits_the_room_that_is_kept_for_it() {
    for release in &RELEASES {
        assert!(release.context_offset <= CONTEXT_OFFSET);
        assert!(release.slot_names().count() <= MAX_SLOTS);
    }
}

/// In the SDK, the installed library and the source are of one release.
#[test]
fn the_installed_library_measures_as_its_source_says() {
    let library = installed().unwrap();
    assert_eq!(library.release, release_of_source());
    assert_eq!(library.qp_ex_size, offset_of!(sys::verbs_qp, comp_mask));
}

#[test]
fn a_library_with_a_patched_table_fits_no_release() {
    // SAFETY: The library is of a known release.
    let seen = unsafe { measure::table_use(&installed().unwrap()) };
    let (mut longer, mut shifted, mut grown) = (seen, seen, seen);
    longer.slots += 1;
    shifted.copies.rotate_right(1);
    grown.copies = seen.copies.map(|offset| Some(offset? + 8));
    for patched in [longer, shifted, grown] {
        assert_eq!(RELEASES.iter().find(|it| it.fits(&patched)), None);
    }
}

#[test]
fn calls_that_an_older_queue_pair_has_no_room_for_are_left_out() {
    const WORDS: usize = size_of::<QpCore>() / 8;
    let (write, flush) = (sys::IBV_QP_EX_WITH_ATOMIC_WRITE, sys::IBV_QP_EX_WITH_FLUSH);
    let oldest = offset_of!(sys::ibv_qp_ex, wr_atomic_write);
    // Releases 39 to 43, release 44, and all later ones.
    for (size, lacking) in [
        (oldest, write | flush),
        (oldest + 8, flush),
        (oldest + 16, 0),
    ] {
        assert_eq!(qp_ex::lacking(size), lacking.into());
        let mut words = [0u64; WORDS];
        // SAFETY: The array has the size and alignment of the structure, for which zeroes are valid.
        unsafe { qp_ex::install(words.as_mut_ptr().cast(), size) };
        let (calls, rest) = words.split_at(size / 8);
        assert_ne!(calls.last(), Some(&0));
        assert_eq!(rest.get(..2), Some([sys::VERBS_QP_EX.into(), 0].as_slice()));
    }
}
