// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuascc`: compiles kernels into CnuasIR, and checks and disassembles objects.
//!
//! Clang does all the compiling. This program gives it `cnuas_kernel.h`, asks it which functions
//! are kernels, and adds an entry point for each.

mod clang;
mod entry_points;
mod kernels;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};
use clap::{CommandFactory, Parser};
use cnuas_ir::Object;
use cnuasgpu_uapi::abi::CNUASGPU_MAX_OBJECT_SIZE;

/// Compiles kernels for CnuasGPU into a CnuasIR object, or checks or disassembles one.
///
/// The source is C with CUDA's vocabulary. A file that ends in .cu, .cc or .cpp is C++.
#[derive(Parser)]
#[command(name = "cnuascc", version)]
struct Options {
    /// The source, or the object to check or disassemble
    file: PathBuf,
    /// The object to write [default: the source's name with .cnuasir, in this folder]
    #[arg(short, long, value_name = "FILE", group = "action")]
    output: Option<PathBuf>,
    /// Check an object, and list its kernels
    #[arg(long, group = "action")]
    check: bool,
    /// Print an object as WebAssembly's text
    #[arg(short, long, group = "action")]
    disassemble: bool,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Look for headers in this folder too
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// How much to optimise
    #[arg(short = 'O', value_name = "LEVEL", default_value = "3", value_parser = ["0", "1", "2", "3", "s"])]
    optimization: String,
    /// Turn one of clang's warnings on or off, as in -Wall or -Werror
    #[arg(short = 'W', value_name = "WARNING")]
    warning: Vec<String>,
    /// The clang to run, which needs its wasm-ld
    #[arg(
        long,
        value_name = "PROGRAM",
        env = "CNUASCC_CLANG",
        default_value = "clang"
    )]
    clang: PathBuf,
}

/// Reads a byte more than an object may have, so that a larger file is refused as such.
fn read_object(path: &Path) -> Result<(Object, Vec<u8>)> {
    let (mut bytes, most) = (Vec::new(), u64::from(CNUASGPU_MAX_OBJECT_SIZE) + 1);
    File::open(path)?.take(most).read_to_end(&mut bytes)?;
    Ok((Object::parse(&bytes)?, bytes))
}

fn list(object: &Object, out: &mut impl Write) -> io::Result<()> {
    for kernel in &object.kernels {
        let sizes = Vec::from_iter(kernel.parameters.iter().map(|it| it.size.to_string()));
        let parameters = match sizes.is_empty() {
            true => "no parameters".into(),
            false => format!("parameters of {} bytes", sizes.join(", ")),
        };
        let barriers = if kernel.has_barrier { "with" } else { "no" };
        writeln!(out, "{}: {parameters}; {barriers} barriers", kernel.name)?;
    }
    Ok(())
}

fn compile(options: &Options) -> Result<()> {
    let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino()));
    let source = identity(&options.file)?;
    let name = Path::new(options.file.file_name().unwrap_or_default()).with_extension("cnuasir");
    let output = options.output.as_ref().unwrap_or(&name);
    ensure!(
        identity(output).ok() != Some(source),
        "the object would replace its source; to look at an object, give --check or --disassemble"
    );
    let workspace = tempfile::tempdir().context("cannot make a temporary folder")?;
    let object = clang::compile(options, workspace.path())?;
    Object::parse(&object)?;
    fs::write(output, object).with_context(|| format!("cannot write {}", output.display()))
}

fn run(options: &Options) -> Result<()> {
    if !options.check && !options.disassemble {
        return compile(options);
    }
    let ((object, bytes), out) = (read_object(&options.file)?, &mut io::stdout().lock());
    match options.check {
        true => Ok(list(&object, out)?),
        false => Ok(out.write_all(wasmprinter::print_bytes(bytes)?.as_bytes())?),
    }
}

/// The command line, for the manual page and the shells' completions.
pub fn command() -> clap::Command {
    Options::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    let options = Options::parse();
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(
                io::stderr(),
                "cnuascc: {}: {error:#}",
                options.file.display()
            );
            ExitCode::FAILURE
        }
    }
}
