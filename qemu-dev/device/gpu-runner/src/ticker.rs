// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The timer that ends a kernel's step. Generated code looks at it in each loop and each call.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

const STEP: Duration = Duration::from_millis(10);

pub struct Ticker {
    thread: Thread,
    has_ticked: Arc<AtomicBool>,
}

impl Ticker {
    pub fn start(engine: Engine) -> io::Result<Self> {
        let has_ticked = Arc::<AtomicBool>::default();
        let flag = has_ticked.clone();
        let thread = thread::Builder::new().spawn(move || loop {
            thread::park();
            thread::sleep(STEP);
            flag.store(true, Ordering::Release);
            engine.increment_epoch();
        })?;
        let thread = thread.thread().clone();
        Ok(Self { thread, has_ticked })
    }

    /// Asks for a tick within a step's time.
    pub fn begin_step(&self) {
        self.has_ticked.store(false, Ordering::Release);
        self.thread.unpark();
    }

    pub fn is_step_over(&self) -> bool {
        self.has_ticked.load(Ordering::Acquire)
    }
}
