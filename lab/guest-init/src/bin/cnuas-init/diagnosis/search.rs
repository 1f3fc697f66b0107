// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Looks for copies of libibverbs. The root may be the whole host, so it looks only in known places.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The most entries that are read from one folder.
const MAX_ENTRIES: usize = 4096;
/// The most subfolders of a working folder that are tried as Python environments.
const MAX_SUBFOLDERS: usize = 256;
/// Where a prefix, such as `/usr`, keeps its libraries.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "lib/x86_64-linux-gnu"];

/// The folders in which the user's own files are likely to be.
pub fn working_folders() -> impl Iterator<Item = PathBuf> {
    env::current_dir().into_iter().chain(["/share".into()])
}

/// The files that a command's libibverbs may come from, with links resolved.
pub fn libraries(has_time: impl Fn() -> bool) -> Vec<PathBuf> {
    let in_prefixes = prefixes().into_iter().take_while(|_| has_time());
    let files = paths_in("LD_LIBRARY_PATH")
        .into_iter()
        .map(|folder| folder.join("libibverbs.so.1"))
        .chain(in_prefixes.flat_map(|prefix| in_prefix(&prefix)));
    distinct(files)
}

/// Whether `library` is in a folder such as `site-packages/nixl.libs`, where auditwheel puts the
/// libraries that it bundles.
pub fn is_bundled(library: &Path) -> bool {
    library.parent().is_some_and(holds_bundled_libraries)
}

pub fn is_libibverbs(file: &Path) -> bool {
    let is_library = |name: &str| name.starts_with("libibverbs") && name.contains(".so");
    is_library(&file.file_name().unwrap_or_default().to_string_lossy())
}

/// The first entries of `folder`, or none if it cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(MAX_ENTRIES).map(|entry| entry.path())
}

/// Those of `paths` that exist, each once, with links resolved.
pub fn distinct(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in paths.filter_map(|path| path.canonicalize().ok()) {
        if !found.contains(&path) {
            found.push(path);
        }
    }
    found
}

/// The system's prefixes, the active environments, and the environments in the working folders.
fn prefixes() -> Vec<PathBuf> {
    let system = ["/usr", "/", "/usr/local"].map(PathBuf::from);
    let active = ["CONDA_PREFIX", "VIRTUAL_ENV"].map(env::var_os);
    let on_path = paths_in("PATH").into_iter().map(|bin| bin.join(".."));
    let users = env::var_os("HOME").map(|home| Path::new(&home).join(".local"));
    let nearby = working_folders()
        .flat_map(|folder| {
            entries(&folder)
                .filter(|it| it.is_dir())
                .take(MAX_SUBFOLDERS)
        })
        .filter(|it| it.join("pyvenv.cfg").exists() || it.join("conda-meta").exists());
    let active = active.into_iter().flatten().map(PathBuf::from);
    let chosen = active.chain(on_path).chain(users).chain(nearby);
    distinct(system.into_iter().chain(chosen))
}

/// The paths in a prefix at which there may be a libibverbs: its own, and those of its wheels.
fn in_prefix(prefix: &Path) -> Vec<PathBuf> {
    let own = LIBRARY_FOLDERS.map(|folder| prefix.join(folder).join("libibverbs.so.1"));
    let is_python = |folder: &PathBuf| {
        let name = folder.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"python3")
    };
    let bundled = entries(&prefix.join("lib"))
        .chain(entries(&prefix.join("lib64")))
        .filter(is_python)
        .flat_map(|python| [python.join("site-packages"), python.join("dist-packages")])
        .flat_map(|packages| entries(&packages))
        .filter(|folder| holds_bundled_libraries(folder))
        .flat_map(|folder| entries(&folder))
        .filter(|file| is_libibverbs(file));
    own.into_iter().chain(bundled).collect()
}

fn holds_bundled_libraries(folder: &Path) -> bool {
    folder.extension().is_some_and(|it| it == "libs")
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    let paths = env::var_os(variable).map(|list| env::split_paths(&list).collect());
    paths.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_gives_its_own_library_and_those_of_its_wheels() {
        let prefix = tempfile::tempdir().unwrap();
        let prefix = &prefix.path().canonicalize().unwrap();
        let files = [
            "lib/libibverbs.so.1",
            "lib/python3.12/site-packages/a.libs/libibverbs-1de1263b.so.1.14.48.0",
            "lib/python3.12/site-packages/a.libs/libmlx5-79ef1d27.so.1.24.48.0",
            "lib/python3.12/site-packages/a/libibverbs.py",
        ]
        .map(|file| prefix.join(file));
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink("lib", prefix.join("lib64")).unwrap();
        let [own, bundled, ..] = files;
        assert!(is_bundled(&bundled) && !is_bundled(&own));
        assert_eq!(distinct(in_prefix(prefix).into_iter()), [own, bundled]);
    }
}
