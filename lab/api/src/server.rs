// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What all requests share, and the threads on which the library's blocking calls run.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use cnuas_lab::{CancelToken, Host};
use futures_util::{stream, StreamExt};
use tempfile::TempDir;
use tokio::sync::{mpsc, OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::error::{ApiError, Refusal, Result};
use crate::examples;
use crate::jobs::Jobs;
use crate::limits::{CALLS, STREAMS, STREAM_BACKLOG};

pub struct Server {
    pub host: Host,
    pub jobs: Jobs,
    /// Holds the examples, uploads and the results of simulations. Only this user can enter it.
    folder: TempDir,
    call_slots: Arc<Semaphore>,
    stream_slots: Arc<Semaphore>,
}

/// Cancels a call when its request is dropped, as it is when the client goes.
#[derive(Default)]
pub struct CancelOnDrop(pub CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// The body of a streamed answer. A write blocks while the client is behind.
pub struct Sink(mpsc::Sender<Result<Bytes>>);

impl Sink {
    /// Sends the answer's head, as the first write would. An error after that breaks the connection.
    pub fn begin(&mut self) -> io::Result<()> {
        self.write(&[]).map(drop)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Server {
    pub fn new(host: Host) -> io::Result<Self> {
        let folder = TempDir::with_prefix("cnuas-api.")?;
        fs_err::set_permissions(
            folder.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )?;
        let server = Self {
            host,
            jobs: Jobs::default(),
            folder,
            call_slots: Arc::new(Semaphore::new(CALLS)),
            stream_slots: Arc::new(Semaphore::new(STREAMS)),
        };
        examples::write_to(&server.examples_folder())?;
        Ok(server)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn examples_folder(&self) -> PathBuf {
        self.folder().join("examples")
    }

    /// A new folder, which goes when it is dropped.
    pub fn scratch_folder(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.folder())
    }

    /// Ends the jobs, which undo what they have begun, and removes the server's files.
    pub fn finish(&self) {
        self.jobs.cancel_all();
        let _ = fs_err::remove_dir_all(self.folder());
    }

    /// Runs a call that ends soon.
    pub async fn call<T: Send + 'static>(
        self: Arc<Self>,
        call: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self
            .call_slots
            .clone()
            .acquire_owned()
            .await
            .map_err(ApiError::internal)?;
        on_thread(slot, move || call(&self)).await
    }

    /// Runs a call that may last, until it ends or its client goes.
    pub async fn long_call<T: Send + 'static>(
        self: Arc<Self>,
        call: impl FnOnce(&Self, &CancelToken) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (slot, guard) = (self.stream_slot()?, CancelOnDrop::default());
        let cancel = guard.0.clone();
        on_thread(slot, move || call(&self, &cancel)).await
    }

    /// Runs `produce`, and returns the body that it writes once it has begun. So an early failure
    /// still gets its own status.
    pub async fn stream(
        self: Arc<Self>,
        produce: impl FnOnce(&Self, &mut Sink, &CancelToken) -> Result<()> + Send + 'static,
    ) -> Result<Body> {
        let (slot, guard) = (self.stream_slot()?, CancelOnDrop::default());
        let ((sender, mut receiver), cancel) = (mpsc::channel(STREAM_BACKLOG), guard.0.clone());
        spawn_blocking(move || {
            let mut sink = Sink(sender);
            if let Err(error) = produce(&self, &mut sink, &cancel) {
                let _ = sink.0.blocking_send(Err(error));
            }
            drop(slot);
        });
        let first = receiver.recv().await.transpose()?;
        let rest = stream::poll_fn(move |context| {
            let _lives_as_long_as_the_body = &guard;
            receiver.poll_recv(context)
        });
        let pieces = stream::iter(first.map(Ok)).chain(rest);
        Ok(Body::from_stream(
            pieces.map(|piece| piece.map_err(|error| error.message)),
        ))
    }

    pub fn stream_slot(&self) -> Result<OwnedSemaphorePermit> {
        self.stream_slots.clone().try_acquire_owned().map_err(|_| {
            ApiError::new(
                Refusal::Busy,
                format_args!(
                    "{STREAMS} streams, terminals and commands are open, which is the limit"
                ),
            )
        })
    }
}

/// The slot stays taken until the call ends, even if its client has gone.
async fn on_thread<T: Send + 'static>(
    slot: OwnedSemaphorePermit,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let thread = spawn_blocking(move || (call(), slot).0);
    thread.await.map_err(ApiError::internal)?
}
