// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Asks a guest why its programs would see no RDMA device or no GPU, and words the answer.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cnuas_guest_init::diagnosis::{self, printable, Cause, Finding, PROVIDER};
use cnuas_guest_init::PROGRAM;

use super::HealthCheck;
use crate::{CancelToken, ErrorKind, Guest, JobOutcome, Result};

/// How long a guest has for its answer. Its own search ends well before that.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The checks of a guest that is up: one that says so, or one for each finding.
pub fn check(guest: &Guest, subject: &str) -> Vec<HealthCheck> {
    let outcome = match diagnose(guest) {
        Ok(outcome) => outcome,
        Err(error) => {
            let finding = match error.kind() {
                ErrorKind::Cancelled => format!("it has not answered for {TIME_LIMIT:?}"),
                _ => printable(&error.to_string()),
            };
            let (vm, lab) = (guest.name(), guest.lab().name());
            let remedy = format!("read `cnuas vm console {vm} --lab {lab}`");
            return vec![HealthCheck::bad(
                subject,
                format!("up, but {finding}"),
                remedy,
            )];
        }
    };
    match diagnosis::parse(&outcome.stdout) {
        Ok(findings) if outcome.status == 0 && findings.is_empty() => {
            vec![HealthCheck::good(subject, "up")]
        }
        Ok(findings) if outcome.status == 0 => {
            findings.iter().map(|it| explain(subject, it)).collect()
        }
        // A guest that an older release has started has no such role.
        _ => {
            let finding = format!("up; not examined, as {PROGRAM} gave no report");
            vec![HealthCheck::good(subject, finding)]
        }
    }
}

fn diagnose(guest: &Guest) -> Result<JobOutcome> {
    let cancel = &CancelToken::default();
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let _ = ended.recv_timeout(TIME_LIMIT);
            cancel.cancel();
        });
        guest.run([PROGRAM, diagnosis::ROLE], cancel)
    })
}

fn explain(subject: &str, Finding { cause, detail }: &Finding) -> HealthCheck {
    let note = |text: &str| HealthCheck::good(subject, format!("up; {text}"));
    let fault = |finding: &str, remedy: &str| {
        HealthCheck::bad(subject, format!("up, but {finding}"), remedy)
    };
    let variable = format!("RDMAV_DRIVERS={PROVIDER}");
    match cause {
        Cause::DriverNotWanted => note(&format!(
            "{detail} is not loaded, as --no-driver asks; `cnuas-load` in the guest loads it"
        )),
        Cause::BundledLibrary => note(&format!(
            "a wheel bundles {detail}, which works; a program that also uses another libibverbs \
             must load both before it uses either"
        )),
        Cause::SearchCutShort => note(&format!("the search for faults ended after {detail}")),
        Cause::NoModule => fault(
            &format!("{detail} is not loaded"),
            "run `cnuas-load` in the guest",
        ),
        Cause::NoRdmaDevice => fault(
            &format!("the adapter at PCI address {detail} has no RDMA device"),
            "read `dmesg` in the guest, then run `rmmod cnuas_ib cnuas_net` and `cnuas-load` there",
        ),
        Cause::NoDeviceNode => fault(
            &format!("the device node {detail} is missing"),
            "restart the guest with `cnuas vm down` and `cnuas vm up`",
        ),
        Cause::PrivateDeviceNode => fault(
            &format!("ordinary users cannot open {detail}"),
            "run `chmod 666 /dev/infiniband/uverbs* /dev/infiniband/rdma_cm` in the guest",
        ),
        Cause::NoGpu => fault(
            &format!("the GPU {detail} is missing"),
            "read `dmesg` in the guest, then run `rmmod cnuasgpu` and `cnuas-load` there",
        ),
        Cause::NoLibibverbs => fault(
            "it has no libibverbs",
            "install libibverbs1 (Debian, Ubuntu), libibverbs (Fedora) or rdma-core (conda-forge) \
             in its root",
        ),
        Cause::Musl => fault(
            &format!("{detail} belongs to musl, which cannot load the provider"),
            "use a root that has glibc",
        ),
        Cause::BrokenLibrary => fault(
            &format!("a libibverbs cannot be used: {detail}"),
            "install it again, for x86-64 and with the libraries that it needs",
        ),
        Cause::UnknownRelease => fault(
            &format!("the provider does not know the rdma-core release of {detail}"),
            "use a release from 39 to 65 as rdma-core publishes it; replace a wheel's own copy \
             with a link to such a libibverbs.so.1",
        ),
        Cause::ProviderNotLoaded => fault(
            &format!("the provider is not loaded by {detail}"),
            &format!("put {variable} back into the guest's /etc/environment, or restart the guest"),
        ),
        Cause::DeviceNotOpened => fault(
            &format!("an adapter cannot be opened through {detail}"),
            "read `dmesg` in the guest",
        ),
        Cause::VariableCleared => fault(
            &format!("{detail} was started without a variable that its libibverbs needs"),
            &format!("pass {variable} on to it"),
        ),
        Cause::OtherRoot => fault(
            &format!("{detail} runs in a chroot or container that lacks the provider"),
            &format!("mount /usr/lib/cnuas and /dev/infiniband there, and set {variable}"),
        ),
        Cause::StaticProgram => fault(
            &format!("{detail} has libibverbs linked in, and so can load no provider"),
            "link it with the shared libibverbs",
        ),
        Cause::LockedMemory => fault(
            &format!("{detail}, which limits its queues and memory regions"),
            "run `ulimit -l unlimited` as root before it starts",
        ),
    }
}
