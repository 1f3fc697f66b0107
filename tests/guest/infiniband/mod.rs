// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Guests on InfiniBand, with Debian's unmodified programs.

mod ipoib;
mod mode;
mod port;
mod programs;
mod removal;

use anyhow::{Context, Result};
use cnuas_tests::Lab;

use crate::suite::{Setup, Suite};

pub use port::watch;

type Check = Box<dyn Fn(&Lab) -> Result<()> + Send>;

/// Checks that must pass on any subnet of two guests, under any subnet manager. Each leaves the lab
/// as it found it.
#[derive(Default)]
struct Checks(Vec<(String, Check)>);

impl Checks {
    fn all() -> Self {
        let mut checks = Self::default();
        port::add_checks(&mut checks);
        programs::add_checks(&mut checks);
        ipoib::add_checks(&mut checks);
        checks
    }

    fn add(&mut self, name: &str, check: impl Fn(&Lab) -> Result<()> + Send + 'static) {
        self.0.push((name.to_owned(), Box::new(check)));
    }
}

pub fn add(suite: &mut Suite) {
    for (name, check) in Checks::all().0 {
        suite.add_named(Setup::INFINIBAND, &format!("infiniband::{name}"), check);
    }
    port::add(suite);
    mode::add(suite);
    removal::add(suite);
}

/// Runs all of [`Checks`], once IPoIB is up. The lab needs the test programs in `/share`.
pub fn all_works(lab: &Lab) -> Result<()> {
    lab.guests()
        .try_for_each(|guest| guest.wait_for_infiniband())?;
    let mut checks = Checks::all().0.into_iter();
    checks.try_for_each(|(name, check)| check(lab).context(name))
}
