// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The report of `init diagnose`, which says why a guest's program would see no RDMA device,
//! or no GPU.
//!
//! Each line names a [`Cause`] and then gives a detail, such as a path. The host words the finding
//! and the remedy itself, so that a guest cannot tell the user what to run.

use std::fmt;

use anyhow::{ensure, Context, Result};

/// The argument that makes init print a report.
pub const ROLE: &str = "diagnose";
/// The value of `RDMAV_DRIVERS` that makes a libibverbs load the provider.
pub const PROVIDER: &str = "/usr/lib/cnuas/provider/libcnuas";
/// The most findings in a report.
pub const MAX_FINDINGS: usize = 32;
/// The most bytes of a detail that the host keeps.
pub const MAX_DETAIL_BYTES: usize = 500;

macro_rules! causes {
    ($($(#[$documentation:meta])* $name:ident,)*) => {
        /// What was found. Each variant says what its detail is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause {
            $($(#[$documentation])* $name,)*
        }

        impl Cause {
            /// Every cause.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

causes! {
    /// The lab was started with `--no-driver`, and this module has not been loaded since.
    DriverNotWanted,
    /// This module is not loaded.
    NoModule,
    /// The adapter at this PCI address has no RDMA device, although the modules are loaded.
    NoRdmaDevice,
    /// This device node is missing.
    NoDeviceNode,
    /// Ordinary users cannot open this device node.
    PrivateDeviceNode,
    /// The GPU with this device node is missing, although its module is loaded.
    NoGpu,
    /// No libibverbs was found. There is no detail.
    NoLibibverbs,
    /// This libibverbs, or this loader, belongs to musl.
    Musl,
    /// This libibverbs cannot be loaded, with the reason.
    BrokenLibrary,
    /// The provider does not know the release of this libibverbs.
    UnknownRelease,
    /// This libibverbs does not load the provider, with the reason if it gave one.
    ProviderNotLoaded,
    /// This libibverbs lists a device and cannot open it, with the reason.
    DeviceNotOpened,
    /// This libibverbs works, and is bundled in a wheel.
    BundledLibrary,
    /// This process has a libibverbs that needs `RDMAV_DRIVERS`, and lacks that variable.
    VariableCleared,
    /// This process uses libibverbs in another root, which lacks the provider.
    OtherRoot,
    /// This program has libibverbs linked in.
    StaticProgram,
    /// This process may lock little memory, with its limit.
    LockedMemory,
    /// The search reached this limit.
    SearchCutShort,
}

/// One line of a report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// What was found.
    pub cause: Cause,
    /// Printable ASCII, of at most [`MAX_DETAIL_BYTES`].
    pub detail: String,
}

impl Finding {
    /// Makes a finding whose detail is safe to print on a terminal.
    pub fn new(cause: Cause, detail: impl fmt::Display) -> Self {
        let detail = printable(&detail.to_string());
        Self { cause, detail }
    }
}

/// The start of `text`, with a question mark for each character that is not printable ASCII.
pub fn printable(text: &str) -> String {
    let shown = |it: char| if matches!(it, ' '..='~') { it } else { '?' };
    text.chars().map(shown).take(MAX_DETAIL_BYTES).collect()
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.cause, self.detail)
    }
}

/// Reads a report, which may be anything that a guest has printed.
pub fn parse(report: &[u8]) -> Result<Vec<Finding>> {
    let report = String::from_utf8_lossy(report);
    ensure!(
        report.lines().count() <= MAX_FINDINGS,
        "the report has over {MAX_FINDINGS} lines"
    );
    let finding = |line: &str| {
        let (name, detail) = line.split_once(' ')?;
        let cause = Cause::ALL.iter().find(|it| format!("{it:?}") == name)?;
        Some(Finding::new(*cause, detail))
    };
    let findings: Option<_> = report.lines().map(finding).collect();
    findings.context("the report has a line that names no cause")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_survives_the_report_with_any_detail() {
        let long = "x".repeat(2 * MAX_DETAIL_BYTES);
        for detail in ["", "/a b/c", "two\nNoModule lines\r", "é", &long] {
            let finding = |&cause| Finding::new(cause, detail);
            let findings: Vec<_> = Cause::ALL.iter().map(finding).collect();
            let report: String = findings.iter().map(|it| format!("{it}\n")).collect();
            assert_eq!(parse(report.as_bytes()).unwrap(), findings);
        }
    }

    #[test]
    fn a_guest_cannot_write_to_the_users_terminal() {
        let findings = parse(b"Musl \x1b[2J\ta\xff\xe2\x80\xae\n").unwrap();
        assert_eq!(findings, [Finding::new(Cause::Musl, "?[2J?a??")]);
    }

    #[test]
    fn anything_but_a_short_list_of_causes_is_refused() {
        assert_eq!(parse(b"").unwrap(), []);
        assert!(parse(b"Remedy run this\n").is_err());
        assert!(parse("Musl x\n".repeat(MAX_FINDINGS + 1).as_bytes()).is_err());
    }
}
