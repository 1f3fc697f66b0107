// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `modprobe`, for roots that have none.
//!
//! It reads no `modprobe.d`, because a root's settings were written for some other kernel.

use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::process::ExitCode;

use anyhow::{bail, ensure, Context, Result};
use cnuas_guest_init::module_index::{self, ModuleIndex};
use rustix::io::Errno;
use rustix::system::{delete_module, finit_module, uname};

use crate::read_value;

const USAGE: &str = "usage: modprobe [-q] MODULE [PARAMETER=VALUE]...
       modprobe [-q] -a|-r MODULE...";

/// A flag of `finit_module`, from linux/module.h.
const MODULE_INIT_COMPRESSED_FILE: i32 = 4;

/// The kernel itself asks for a module with `modprobe -q -- ALIAS`.
pub fn command(arguments: &[OsString]) -> Result<ExitCode> {
    let request = Request::parse(arguments)?;
    match request.run(&Modules::of_running_kernel()) {
        Err(_) if request.is_quiet => Ok(ExitCode::FAILURE),
        result => result.map(|()| ExitCode::SUCCESS),
    }
}

/// Loads a module with its dependencies, unless the kernel has no such module.
pub fn load_if_known(name: &str) -> Result<()> {
    Modules::of_running_kernel().load(name, &[])
}

/// Loads one file. The module gets its parameters from the kernel's command line, and then `more`.
pub fn insert(name: &str, path: &str, more: &[&str]) -> Result<()> {
    let command_line = read_value("/proc/cmdline");
    let parameters = [&module_index::parameters(&command_line, name), more].concat();
    let flags = match path.rsplit_once('.') {
        Some((_, "ko")) => 0,
        _ => MODULE_INIT_COMPRESSED_FILE,
    };
    let load = || {
        let parameters = CString::new(parameters.join(" "))?;
        match finit_module(File::open(path)?, &parameters, flags) {
            Err(Errno::EXIST) => Ok(()),
            result => anyhow::Ok(result?),
        }
    };
    load().with_context(|| format!("could not load {name}"))
}

#[derive(Debug, Default, PartialEq)]
struct Request<'a> {
    is_quiet: bool,
    removes: bool,
    /// Names or aliases.
    modules: Vec<&'a str>,
    parameters: Vec<&'a str>,
}

impl<'a> Request<'a> {
    fn parse(arguments: &'a [OsString]) -> Result<Self> {
        let (mut request, mut all, mut has_options) = (Self::default(), false, true);
        for word in arguments {
            let word = word.to_str().context("an argument is not UTF-8")?;
            let letters = match word.strip_prefix('-').filter(|_| has_options) {
                None => {
                    request.modules.push(word);
                    continue;
                }
                Some("-quiet") => "q",
                Some("-all") => "a",
                Some("-remove") => "r",
                Some("-") => {
                    has_options = false;
                    continue;
                }
                Some(letters) => letters,
            };
            let is_known = letters.chars().all(|letter| "qar".contains(letter));
            ensure!(is_known, "there is no option {word}\n{USAGE}");
            request.is_quiet |= letters.contains('q');
            request.removes |= letters.contains('r');
            all |= letters.contains('a');
        }
        ensure!(!request.modules.is_empty(), "no module is named\n{USAGE}");
        if !all && !request.removes {
            request.parameters = request.modules.split_off(1);
        }
        Ok(request)
    }

    fn run(&self, modules: &Modules) -> Result<()> {
        for request in &self.modules {
            let names = modules.index.resolve(request);
            if names.is_empty() {
                bail!("there is no module {request} in {}", modules.folder);
            }
            for name in names {
                if self.removes {
                    modules.remove(name)?;
                } else {
                    modules.load(name, &self.parameters)?;
                }
            }
        }
        Ok(())
    }
}

/// A kernel's folder of modules.
struct Modules {
    folder: String,
    index: ModuleIndex,
}

impl Modules {
    fn of_running_kernel() -> Self {
        let folder = format!("/usr/lib/modules/{}", uname().release().to_string_lossy());
        let index = ModuleIndex::new(|file| {
            let bytes = fs::read(format!("{folder}/{file}")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Self { folder, index }
    }

    fn load(&self, name: &str, parameters: &[&str]) -> Result<()> {
        for step in self.index.load_order(name) {
            if is_loaded(step.name) {
                continue;
            }
            let parameters = if step.name == name { parameters } else { &[] };
            let path = format!("{}/{}", self.folder, step.path);
            let result = insert(step.name, &path, parameters);
            if !step.is_optional {
                result?;
            }
        }
        Ok(())
    }

    /// Removes a module, and then those of its dependencies that nothing else uses.
    fn remove(&self, name: &str) -> Result<()> {
        ensure!(!self.index.is_built_in(name), "{name} is built in");
        if !is_loaded(name) {
            return Ok(());
        }
        delete(name)?;
        for dependency in self.index.dependencies(name) {
            // The kernel refuses to remove a module that is in use.
            let _ = delete(dependency);
        }
        Ok(())
    }
}

fn delete(name: &str) -> Result<()> {
    match delete_module(&CString::new(name)?, 0) {
        Err(Errno::WOULDBLOCK) => bail!("{name} is in use"),
        result => result.with_context(|| format!("could not remove {name}")),
    }
}

/// A module that is still starting does not count. Loading it again waits until it has started.
fn is_loaded(name: &str) -> bool {
    read_value(format!("/sys/module/{name}/initstate")) == "live"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(OsString::from).collect()
    }

    #[test]
    fn words_after_the_module_are_parameters_or_more_modules() {
        for (line, is_quiet, removes, modules, parameters) in [
            ("-q -- -r", true, false, vec!["-r"], vec![]),
            ("brd rd_nr=1", false, false, vec!["brd"], vec!["rd_nr=1"]),
            ("a b --all", false, false, vec!["a", "b"], vec![]),
            ("-qr a b", true, true, vec!["a", "b"], vec![]),
        ] {
            let expected = Request {
                is_quiet,
                removes,
                modules,
                parameters,
            };
            assert_eq!(Request::parse(&words(line)).unwrap(), expected);
        }
        for line in ["", "-q", "--force a", "-x a"] {
            assert!(Request::parse(&words(line)).is_err(), "{line}");
        }
    }
}
