// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Groups: the calls that a thread has made, and that are to start together.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use cnuasdev_client::Stream;

use super::call;
use crate::error::{Error, Result};
use crate::sys::cnuascclResult_t;
use crate::{Call, Communicator};

type Calls = Vec<(Call, Stream)>;

#[derive(Default)]
struct Group {
    depth: usize,
    calls: Vec<(Arc<Communicator>, Calls)>,
    /// A thread for each rank that is joining.
    joins: Vec<JoinHandle<Result>>,
    refusal: Option<Error>,
}

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
}

/// Calls `change` if the thread is in a group.
fn if_open<T>(change: impl FnOnce(&mut Group) -> T) -> Option<T> {
    let open = |group: &mut Group| (group.depth > 0).then(|| change(group));
    GROUP.try_with(|it| open(&mut it.borrow_mut())).ok()?
}

pub fn note_refusal(error: &Error) {
    if_open(|group| group.refusal.get_or_insert(error.clone()).result);
}

/// Starts a call, now or at the end of the group.
pub fn start(communicator: Arc<Communicator>, call: Call, stream: Stream) -> Result {
    let add = |group: &mut Group| {
        communicator.check_call(&call)?;
        match group
            .calls
            .iter_mut()
            .find(|it| Arc::ptr_eq(&it.0, &communicator))
        {
            Some((_, calls)) => calls.push((call, stream)),
            None => group
                .calls
                .push((communicator.clone(), vec![(call, stream)])),
        }
        Ok(())
    };
    if_open(add).unwrap_or_else(|| communicator.start(&[(call, stream)]))
}

/// Runs `join`, which waits for other ranks. In a group, only the group's end waits for it.
pub fn join(join: impl FnOnce() -> Result + Send + 'static) -> Result {
    if if_open(|_| ()).is_none() {
        return join();
    }
    let thread = thread::Builder::new().spawn(join)?;
    if_open(|group| group.joins.push(thread));
    Ok(())
}

pub fn begin() {
    let _ = GROUP.try_with(|it| it.borrow_mut().depth += 1);
}

pub fn end() -> Result {
    let ended = if_open(|group| {
        group.depth -= 1;
        (group.depth == 0).then(|| std::mem::take(group))
    });
    let Some(group) = ended.ok_or_else(|| Error::usage("no group has been started"))? else {
        return Ok(());
    };
    let mut outcome = group.refusal.map_or(Ok(()), Err);
    for thread in group.joins {
        outcome = outcome.and(
            thread
                .join()
                .unwrap_or_else(|_| Err(Error::system("a thread has failed"))),
        );
    }
    outcome?;
    (group.calls.iter()).try_for_each(|(communicator, calls)| communicator.start(calls))
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclGroupStart() -> cnuascclResult_t {
    begin();
    crate::sys::cnuascclSuccess
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclGroupEnd() -> cnuascclResult_t {
    call(end)
}
