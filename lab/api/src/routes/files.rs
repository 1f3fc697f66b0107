// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copying files into, out of and between guests. They pass through the server's private folder, so
//! no request names a path of the host.

use std::cell::RefCell;
use std::fs::Permissions;
use std::io::{self, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::slice;

use aide::generate::GenContext;
use aide::openapi::{Operation, RequestBody};
use aide::OperationInput;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::Json;
use cnuas_lab::{CancelToken, Guest, Name, Progress, ProgressSink};
use cnuas_switch_settings::Changed;
use fs_err as fs;
use schemars::JsonSchema;
use serde::Deserialize;
use tempfile::TempDir;

use super::labs::write_tar;
use crate::error::{ApiError, Result};
use crate::extract::{read_body, At, Body, GuestPath, Query};
use crate::limits::FILE_BYTES;
use crate::reply::{self, FileContent, TarArchive};
use crate::router::{operations, Answer, Routes};
use crate::server::Sink;

pub fn routes() -> Routes {
    operations! { "Files":
        /// Download a file from a guest.
        get "/labs/{lab}/guests/{guest}/file" download_file ["vm cp"];
        /// Upload a file to a guest.
        /// If that fails, an older file of this path stays as it was.
        put "/labs/{lab}/guests/{guest}/file" upload_file ["vm cp"];
        /// Download the content of a guest's folder, as a tar archive.
        get "/labs/{lab}/guests/{guest}/folder" download_folder ["vm cp"];
        /// Unpack a tar archive into a guest's folder.
        put "/labs/{lab}/guests/{guest}/folder" upload_folder ["vm cp"];
        /// Copy files and folders from this guest to another.
        post "/labs/{lab}/guests/{guest}/copy" copy_to_guest ["vm cp"];
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PathQuery {
    /// The path in the guest.
    path: PathBuf,
}

/// Copies `source` out of the guest, to the name `copy` in `scratch`.
fn fetch(
    guest: &Guest,
    source: &PathBuf,
    scratch: &TempDir,
    cancel: &CancelToken,
) -> Result<(PathBuf, std::fs::FileType)> {
    let copy = scratch.path().join("copy");
    guest.copy_out(
        slice::from_ref(source),
        &copy,
        Some(FILE_BYTES as u64),
        cancel,
        &|_| {},
    )?;
    let metadata = fs::symlink_metadata(&copy);
    let kind = metadata.map_err(|_| {
        ApiError::invalid(format_args!(
            "{} is neither a file nor a folder",
            source.display()
        ))
    })?;
    Ok((copy, kind.file_type()))
}

pub fn write_file(path: &Path, sink: &mut Sink) -> Result<()> {
    io::copy(
        &mut BufReader::with_capacity(1 << 16, fs::File::open(path)?),
        sink,
    )?;
    Ok(())
}

async fn download_file(at: At<GuestPath>, Query(query): Query<PathQuery>) -> Result<FileContent> {
    let scratch = at.server.scratch_folder()?;
    at.stream(
        move |guest, sink, cancel| match fetch(&guest, &query.path, &scratch, cancel)? {
            (copy, kind) if kind.is_file() => write_file(&copy, sink),
            _ => Err(ApiError::invalid(format_args!(
                "{} is not a plain file",
                query.path.display()
            ))),
        },
    )
    .await
}

async fn download_folder(at: At<GuestPath>, Query(query): Query<PathQuery>) -> Result<TarArchive> {
    let scratch = at.server.scratch_folder()?;
    at.stream(
        move |guest, sink, cancel| match fetch(&guest, &query.path, &scratch, cancel)? {
            (copy, kind) if kind.is_dir() => write_tar(&copy, sink),
            _ => Err(ApiError::invalid(format_args!(
                "{} is not a folder",
                query.path.display()
            ))),
        },
    )
    .await
}

/// A body that has not been read yet.
struct Upload(Request);

impl OperationInput for Upload {
    fn operation_input(_: &mut GenContext, operation: &mut Operation) {
        let content = reply::content(&["application/octet-stream"], &reply::binary()).collect();
        operation.request_body = Some(aide::openapi::ReferenceOr::Item(RequestBody {
            content,
            ..Default::default()
        }));
    }
}

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Ok(Self(request))
    }
}

impl Upload {
    /// Saves the body as the file `name` in a new scratch folder.
    async fn save(self, at: &At<GuestPath>, name: &Path) -> Result<(TempDir, PathBuf)> {
        let (_slot, scratch) = (at.server.stream_slot()?, at.server.scratch_folder()?);
        let path = scratch.path().join(name);
        let mut file = fs::File::create(&path).map_err(ApiError::invalid)?;
        read_body(self.0, FILE_BYTES, move |piece: Bytes| {
            Ok(file.write_all(&piece)?)
        })
        .await?;
        Ok((scratch, path))
    }
}

/// Runs a copy, and answers with its warnings.
fn with_notes(copy: impl FnOnce(ProgressSink) -> cnuas_lab::Result<()>) -> Answer<Changed> {
    let notes = RefCell::new(Vec::new());
    copy(&|progress| {
        if let Progress::Warning(text) = progress {
            notes.borrow_mut().push(text);
        }
    })?;
    Ok(Json(Changed {
        notes: notes.into_inner(),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UploadQuery {
    /// The file's path in the guest.
    path: PathBuf,
    /// Make it a program.
    #[serde(default)]
    executable: bool,
}

async fn upload_file(
    at: At<GuestPath>,
    Query(query): Query<UploadQuery>,
    upload: Upload,
) -> Answer<Changed> {
    let name = query.path.file_name().filter(|name| {
        query
            .path
            .as_os_str()
            .as_encoded_bytes()
            .ends_with(name.as_encoded_bytes())
    });
    let name = name.ok_or_else(|| ApiError::invalid("`path` must end in the file's name"))?;
    let (scratch, file) = upload.save(&at, Path::new(name)).await?;
    at.long_call(move |guest, cancel| {
        let _lives_until_the_copy_ends = scratch;
        fs::set_permissions(
            &file,
            Permissions::from_mode(if query.executable { 0o755 } else { 0o644 }),
        )?;
        // A copy into the folder, and not to the path, fails if the path is itself a folder.
        let folder = query.path.with_file_name(".");
        with_notes(|progress| guest.copy_in(&[file], &folder, cancel, progress))
    })
    .await
}

async fn upload_folder(
    at: At<GuestPath>,
    Query(query): Query<PathQuery>,
    upload: Upload,
) -> Answer<Changed> {
    let (scratch, archive) = upload.save(&at, Path::new("archive")).await?;
    at.long_call(move |guest, cancel| {
        let content = scratch.path().join("content");
        let unpacked = tar::Archive::new(BufReader::new(fs::File::open(archive)?)).unpack(&content);
        unpacked.map_err(|error| {
            ApiError::invalid(
                anyhow::Error::from(error).context("the body must be a tar archive, uncompressed"),
            )
        })?;
        with_notes(|progress| guest.copy_in(&[content.join(".")], &query.path, cancel, progress))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GuestCopy {
    /// The files and folders in this guest. `DIR/.` is the content of DIR.
    #[schemars(length(min = 1))]
    sources: Vec<PathBuf>,
    /// The guest to copy them to.
    to: Name,
    /// The folder there, or the new name of one source.
    destination: PathBuf,
}

async fn copy_to_guest(at: At<GuestPath>, Body(copy): Body<GuestCopy>) -> Answer<Changed> {
    if copy.sources.is_empty() {
        return Err(ApiError::invalid("`sources` names nothing to copy"));
    }
    at.long_call(move |guest, cancel| {
        let peer = guest.lab().guest(&copy.to)?;
        with_notes(|progress| {
            guest.copy_to(&copy.sources, &peer, &copy.destination, cancel, progress)
        })
    })
    .await
}
