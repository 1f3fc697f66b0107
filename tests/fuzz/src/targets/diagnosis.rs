// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest's report for `cnuas system health`, as the host reads it.
//!
//! Whatever is accepted must be short and printable, and must read back as itself.

use cnuas_guest_init::diagnosis::{parse, Cause, Finding, MAX_DETAIL_BYTES, MAX_FINDINGS};

use crate::RequestCounts;

pub fn run(input: &[u8]) -> RequestCounts {
    let mut tally = RequestCounts::default();
    let result = parse(input);
    tally.count(result.is_ok());
    let findings = result.unwrap_or_default();
    assert!(findings.len() <= MAX_FINDINGS);
    for Finding { detail, .. } in &findings {
        assert!(detail.len() <= MAX_DETAIL_BYTES);
        assert!(detail.bytes().all(|it| it == b' ' || it.is_ascii_graphic()));
    }
    assert_eq!(parse(&report(&findings)).unwrap(), findings);
    tally
}

/// One report with every cause.
pub fn seeds() -> Vec<Vec<u8>> {
    let finding = |&cause| Finding::new(cause, "/usr/lib/libibverbs.so.1 (a reason)");
    vec![report(&Cause::ALL.iter().map(finding).collect::<Vec<_>>())]
}

fn report(findings: &[Finding]) -> Vec<u8> {
    let lines = findings.iter().map(|it| format!("{it}\n"));
    lines.collect::<String>().into_bytes()
}
