// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Events.

use cnuasdev_client::{required, store, Event, Output};

use crate::error::{recorded, Error};
use crate::stream::StreamOrNull;

#[unsafe(no_mangle)]
extern "C" fn cnuasEventCreate(output: Output<Event>) -> Error {
    recorded(|| {
        required(output)?.write(Event::create()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasEventDestroy(event: Event) -> Error {
    recorded(|| Ok(event.destroy()?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasEventRecord(event: Event, stream: StreamOrNull) -> Error {
    recorded(|| Ok(event.record(stream.resolve()?)?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasEventQuery(event: Event) -> Error {
    recorded(|| Ok(event.query()?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasEventSynchronize(event: Event) -> Error {
    recorded(|| Ok(event.synchronize()?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasEventElapsedTime(milliseconds: Output<f32>, start: Event, end: Event) -> Error {
    recorded(|| {
        Ok(store(
            milliseconds,
            start.nanoseconds_until(end)? as f32 / 1e6,
        )?)
    })
}
