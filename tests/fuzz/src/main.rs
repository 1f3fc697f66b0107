// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Hands libFuzzer the target that `FUZZ_TARGET` names. `scripts/fuzz` builds and runs it.

#![no_main]
#![expect(clippy::expect_used, reason = "only the script starts this program")]

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, process, thread};

use cnuas_fuzz::{Target, TARGETS};
use rustix::process::{getpid, kill_process, Signal};
use rustix::time::{clock_gettime, ClockId};

/// An input that takes this many seconds of CPU time counts as a hang.
const HANG_SECONDS: i64 = 10;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| {
        // This is also how the script learns the names.
        TARGETS.iter().for_each(|it| println!("{}", it.name));
        process::exit(i32::from(!name.is_empty()))
    })
});
static INPUTS: AtomicU64 = AtomicU64::new(0);

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    (TARGET.run)(input);
    INPUTS.fetch_add(1, Relaxed);
});

fn start() {
    let seeds = TARGET.seeds;
    if let Some(folder) = env::var_os("FUZZ_SEEDS").map(PathBuf::from) {
        for (index, seed) in seeds().iter().enumerate() {
            fs::write(folder.join(format!("seed-{index}")), seed).expect("cannot write a seed");
        }
    }
    if let Ok(seconds) = env::var("FUZZ_SECONDS") {
        let seconds = seconds.parse().expect("the duration is not a number");
        thread::spawn(move || watch(seconds));
    }
}

/// Ends the run after `seconds` of CPU time, or at a hang. libFuzzer's own limits go by the wall
/// clock, so on a busy host they would cut the run short and see hangs where there are none.
fn watch(seconds: i64) {
    let (mut inputs, mut last_progress) = (0, 0);
    loop {
        thread::sleep(Duration::from_secs(1));
        let used = clock_gettime(ClockId::ProcessCPUTime).tv_sec;
        if inputs != INPUTS.load(Relaxed) {
            (inputs, last_progress) = (INPUTS.load(Relaxed), used);
        }
        assert!(used - last_progress < HANG_SECONDS, "an input hangs");
        if used >= seconds {
            kill_process(getpid(), Signal::USR1).expect("cannot stop libFuzzer");
        }
    }
}
