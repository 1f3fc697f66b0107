// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions that kernels may call.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use cnuas_ir::{BARRIER, IMPORT_MODULE};
use wasmtime::{Engine, Linker, Result};

/// Where a thread that suspends itself at a barrier leaves that barrier's line.
#[derive(Clone, Default)]
pub struct Arrival(Arc<Mutex<Option<u32>>>);

impl Arrival {
    pub fn replace(&self, line: Option<u32>) -> Option<u32> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut slot, line)
    }
}

pub fn linker(engine: &Engine, arrival: Arrival) -> Result<Linker<()>> {
    let mut linker = Linker::new(engine);
    linker.func_wrap_async(IMPORT_MODULE, BARRIER, move |_, (line,): (u32,)| {
        arrival.replace(Some(line));
        let mut has_waited = false;
        Box::new(poll_fn(move |_| {
            match std::mem::replace(&mut has_waited, true) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        }))
    })?;
    // The crate gives the same results on every host, which the host's own library would not.
    macro_rules! math {
        ($($function:ident)*) => {
            $(linker.func_wrap(IMPORT_MODULE, stringify!($function), libm::$function)?;)*
        };
    }
    math! {
        acos asin atan cbrt cos cosh erf exp exp2 expm1 log log10 log1p log2 round sin sinh tan tanh
        atan2 fmod hypot pow
        acosf asinf atanf cbrtf cosf coshf erff expf exp2f expm1f logf log10f log1pf log2f roundf
        sinf sinhf tanf tanhf atan2f fmodf hypotf powf
    }
    Ok(linker)
}
