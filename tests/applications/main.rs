// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Third-party stacks, as Debian ships them, between two guests. The tests configure nothing in a
//! stack except which device and transport to use. `make test-applications` builds and runs them.

mod checked;
mod collectives;
mod cuda;
mod gloo;
mod libfabric;
mod mpi;
mod nccl;
mod nfs;
mod nvme;
mod racks;
mod rails;
mod rocm;
mod spines;
mod ucx;

fn main() -> std::process::ExitCode {
    let mut suite = cnuas_tests::suite::Suite::default();
    ucx::add(&mut suite);
    mpi::add(&mut suite);
    libfabric::add(&mut suite);
    gloo::add(&mut suite);
    nvme::add(&mut suite);
    nfs::add(&mut suite);
    checked::add(&mut suite);
    rails::add(&mut suite);
    racks::add(&mut suite);
    spines::add(&mut suite);
    rocm::add(&mut suite);
    cuda::add(&mut suite);
    nccl::add(&mut suite);
    collectives::add(&mut suite);
    suite.run()
}
