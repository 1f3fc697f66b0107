// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Signals: numbers that threads change and wait for, and that report the end of a copy.
//!
//! Only the CPU touches them. Each has a lock, which gives every memory order that HSA names.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cnuasdev_client::{required, Output};

use crate::agent::AgentHandle;
use crate::status::{check_argument, Result, Status};
use crate::system::{started, NANOSECONDS_PER_TICK};

const CONDITION_EQ: c_uint = 0;
const CONDITION_NE: c_uint = 1;
const CONDITION_LT: c_uint = 2;
const CONDITION_GTE: c_uint = 3;

/// What a function with no status returns for an invalid handle. A negative value means failure.
const INVALID: i64 = -1;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Signal {
    value: Mutex<i64>,
    changed: Condvar,
}

impl Signal {
    pub fn load(&self) -> i64 {
        *lock(&self.value)
    }

    /// Returns the old value.
    pub fn update(&self, change: impl FnOnce(i64) -> i64) -> i64 {
        let mut value = lock(&self.value);
        let old = *value;
        *value = change(old);
        self.changed.notify_all();
        old
    }

    /// Returns the value that satisfied `is_done`, or the latest one after `timeout`.
    pub fn wait(&self, timeout: Duration, is_done: impl Fn(i64) -> bool) -> i64 {
        let value = lock(&self.value);
        let waited = (self.changed).wait_timeout_while(value, timeout, |value| !is_done(*value));
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

struct Table {
    signals: BTreeMap<u64, Arc<Signal>>,
    last_handle: u64,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    signals: BTreeMap::new(),
    last_handle: 0,
});

/// `hsa_signal_t`. No two signals ever have the same handle.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SignalHandle(u64);

impl SignalHandle {
    pub fn signal(self) -> Result<Arc<Signal>> {
        let signal = lock(&TABLE).signals.get(&self.0).cloned();
        signal.ok_or(Status::INVALID_SIGNAL)
    }

    fn update(self, change: impl FnOnce(i64) -> i64) -> i64 {
        self.signal().map_or(INVALID, |it| it.update(change))
    }

    fn wait(self, condition: c_uint, operand: i64, ticks: u64) -> i64 {
        let timeout = Duration::from_nanos(ticks.saturating_mul(NANOSECONDS_PER_TICK));
        let is_done = |value| match condition {
            CONDITION_EQ => value == operand,
            CONDITION_NE => value != operand,
            CONDITION_LT => value < operand,
            CONDITION_GTE => value >= operand,
            _ => true,
        };
        (self.signal()).map_or(INVALID, |it| it.wait(timeout, is_done))
    }
}

/// The list of consumers is only a hint, so it is not read.
#[unsafe(no_mangle)]
extern "C" fn hsa_signal_create(
    value: i64,
    consumer_count: u32,
    consumers: *const AgentHandle,
    output: Output<SignalHandle>,
) -> Status {
    started(|| {
        let output = required(output)?;
        check_argument(consumer_count == 0 || !consumers.is_null())?;
        let signal = Arc::new(Signal {
            value: Mutex::new(value),
            changed: Condvar::new(),
        });
        let mut table = lock(&TABLE);
        table.last_handle += 1;
        let handle = table.last_handle;
        table.signals.insert(handle, signal);
        output.write(SignalHandle(handle));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_destroy(signal: SignalHandle) -> Status {
    started(|| {
        check_argument(signal.0 != 0)?;
        let removed = lock(&TABLE).signals.remove(&signal.0);
        removed.map(drop).ok_or(Status::INVALID_SIGNAL)
    })
}

/// Defines an operation under each of its names, which differ only in the memory order.
///
/// Where the header declares `void`, the program ignores the returned value.
macro_rules! operations {
    ($([$($name:ident)*] $parameters:tt $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters -> i64 $body
    )*)*};
}

operations! {
    [hsa_signal_load_acquire hsa_signal_load_relaxed hsa_signal_load_scacquire]
    (signal: SignalHandle) { signal.signal().map_or(INVALID, |it| it.load()) }

    [hsa_signal_exchange_acq_rel hsa_signal_exchange_acquire hsa_signal_exchange_relaxed
     hsa_signal_exchange_release hsa_signal_exchange_scacq_screl hsa_signal_exchange_scacquire
     hsa_signal_exchange_screlease hsa_signal_silent_store_relaxed
     hsa_signal_silent_store_screlease hsa_signal_store_relaxed hsa_signal_store_release
     hsa_signal_store_screlease]
    (signal: SignalHandle, operand: i64) { signal.update(|_| operand) }

    [hsa_signal_cas_acq_rel hsa_signal_cas_acquire hsa_signal_cas_relaxed hsa_signal_cas_release
     hsa_signal_cas_scacq_screl hsa_signal_cas_scacquire hsa_signal_cas_screlease]
    (signal: SignalHandle, expected: i64, operand: i64) {
        signal.update(|old| if old == expected { operand } else { old })
    }

    [hsa_signal_add_acq_rel hsa_signal_add_acquire hsa_signal_add_relaxed hsa_signal_add_release
     hsa_signal_add_scacq_screl hsa_signal_add_scacquire hsa_signal_add_screlease]
    (signal: SignalHandle, operand: i64) { signal.update(|old| old.wrapping_add(operand)) }

    [hsa_signal_subtract_acq_rel hsa_signal_subtract_acquire hsa_signal_subtract_relaxed
     hsa_signal_subtract_release hsa_signal_subtract_scacq_screl hsa_signal_subtract_scacquire
     hsa_signal_subtract_screlease]
    (signal: SignalHandle, operand: i64) { signal.update(|old| old.wrapping_sub(operand)) }

    [hsa_signal_and_acq_rel hsa_signal_and_acquire hsa_signal_and_relaxed hsa_signal_and_release
     hsa_signal_and_scacq_screl hsa_signal_and_scacquire hsa_signal_and_screlease]
    (signal: SignalHandle, operand: i64) { signal.update(|old| old & operand) }

    [hsa_signal_or_acq_rel hsa_signal_or_acquire hsa_signal_or_relaxed hsa_signal_or_release
     hsa_signal_or_scacq_screl hsa_signal_or_scacquire hsa_signal_or_screlease]
    (signal: SignalHandle, operand: i64) { signal.update(|old| old | operand) }

    [hsa_signal_xor_acq_rel hsa_signal_xor_acquire hsa_signal_xor_relaxed hsa_signal_xor_release
     hsa_signal_xor_scacq_screl hsa_signal_xor_scacquire hsa_signal_xor_screlease]
    (signal: SignalHandle, operand: i64) { signal.update(|old| old ^ operand) }

    [hsa_signal_wait_acquire hsa_signal_wait_relaxed hsa_signal_wait_scacquire]
    (signal: SignalHandle, condition: c_uint, operand: i64, ticks: u64, _state: c_uint) {
        signal.wait(condition, operand, ticks)
    }
}
