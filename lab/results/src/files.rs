// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The folder that results are written to.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use serde::Serialize;

/// A folder for results. Writing a file replaces that of an earlier run, and leaves all others.
pub struct ResultFolder(PathBuf);

impl ResultFolder {
    /// Makes the folder, if need be.
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        Ok(Self(path.into()))
    }

    /// Opens the file `name`, empty.
    pub fn file(&self, name: &str) -> Result<BufWriter<fs::File>> {
        Ok(BufWriter::with_capacity(
            1 << 16,
            fs::File::create(self.0.join(name))?,
        ))
    }

    /// Writes `text` as the file `name`.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.0.join(name), text)?)
    }

    /// Writes a JSON array, with one of `rows` on each line.
    pub fn write_json<T: Serialize>(
        &self,
        name: &str,
        rows: impl Iterator<Item = T>,
    ) -> Result<()> {
        let mut out = self.file(name)?;
        out.write_all(b"[")?;
        for (index, row) in rows.enumerate() {
            out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
            serde_json::to_writer(&mut out, &row)?;
        }
        out.write_all(b"\n]\n")?;
        Ok(out.flush()?)
    }

    /// Writes a CSV file, whose headings are the names of the rows' fields.
    pub fn write_csv<T: Serialize>(
        &self,
        name: &str,
        mut rows: impl Iterator<Item = T>,
    ) -> Result<()> {
        let mut out = csv::Writer::from_writer(self.file(name)?);
        rows.try_for_each(|row| out.serialize(row))
            .with_context(|| format!("cannot write {name}"))?;
        Ok(out.flush()?)
    }
}
