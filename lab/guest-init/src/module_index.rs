// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text files in which Kbuild and `depmod` describe a kernel's modules.
//!
//! As everywhere in Linux, `-` and `_` in the name of a module or an alias mean the same.

use std::collections::{BTreeMap, BTreeSet};

use glob::Pattern;

/// What a kernel's folder in `/usr/lib/modules` says about its modules.
#[derive(Default)]
pub struct ModuleIndex {
    modules: BTreeMap<String, Entry>,
    /// Each alias, which is a shell pattern, and the module that it stands for.
    aliases: Vec<(String, String)>,
    built_in: BTreeSet<String>,
}

#[derive(Default)]
struct Entry {
    path: String,
    /// All modules whose symbols this one needs, directly or not. The last is to be loaded first.
    dependencies: Vec<String>,
    /// Soft dependencies: names or aliases to load before and after this module, if they exist.
    pre: Vec<String>,
    post: Vec<String>,
}

/// One module to load.
#[derive(Debug, PartialEq, Eq)]
pub struct LoadStep<'a> {
    /// The module's name, as `/sys/module` spells it.
    pub name: &'a str,
    /// The module's file, relative to the kernel's folder.
    pub path: &'a str,
    /// Whether only a soft dependency asks for the module, so that it may fail to load.
    pub is_optional: bool,
}

impl ModuleIndex {
    /// `read` gives the text of a file such as `modules.dep`. Lines of unknown form are skipped.
    pub fn new(read: impl Fn(&str) -> String) -> Self {
        let mut index = Self::default();
        for line in read("modules.dep").lines() {
            index.add_module(line);
        }
        for line in read("modules.softdep").lines() {
            index.add_soft_dependencies(line);
        }
        for line in read("modules.alias").lines() {
            if let ["alias", alias, module] = *line.split_whitespace().collect::<Vec<_>>() {
                index.aliases.push((normalise(alias), normalise(module)));
            }
        }
        index.built_in = read("modules.builtin").lines().map(name_of).collect();
        for field in read("modules.builtin.modinfo").split('\0') {
            if let Some((module, alias)) = field.split_once(".alias=") {
                index.aliases.push((normalise(alias), normalise(module)));
            }
        }
        index
    }

    /// `line` is like `kernel/net/rds/rds_tcp.ko: kernel/net/rds/rds.ko`.
    fn add_module(&mut self, line: &str) {
        if let Some((path, dependencies)) = line.split_once(':') {
            let entry = Entry {
                path: path.into(),
                dependencies: dependencies.split_whitespace().map(name_of).collect(),
                ..Entry::default()
            };
            self.modules.insert(name_of(path), entry);
        }
    }

    /// `line` is like `softdep ksmbd pre: aes cmac post: nls`.
    fn add_soft_dependencies(&mut self, line: &str) {
        let mut words = line.split_whitespace();
        let (Some("softdep"), Some(module)) = (words.next(), words.next()) else {
            return;
        };
        let Some(entry) = self.modules.get_mut(&normalise(module)) else {
            return;
        };
        let mut section = "";
        for word in words {
            match (word, section) {
                ("pre:" | "post:", _) => section = word,
                (_, "pre:") => entry.pre.push(word.into()),
                (_, "post:") => entry.post.push(word.into()),
                _ => {}
            }
        }
    }

    /// The names of the modules that a name or an alias stands for, built-in ones included.
    pub fn resolve(&self, request: &str) -> BTreeSet<&str> {
        let request = normalise(request);
        let known = self.modules.get_key_value(&request).map(|(name, _)| name);
        if let Some(name) = known.or(self.built_in.get(&request)) {
            return [name.as_str()].into();
        }
        let matches = |alias: &str| Pattern::new(alias).is_ok_and(|it| it.matches(&request));
        let aliases = self.aliases.iter().filter(|(alias, _)| matches(alias));
        aliases.map(|(_, module)| module.as_str()).collect()
    }

    /// Whether the module `name` is part of the kernel's image.
    pub fn is_built_in(&self, name: &str) -> bool {
        self.built_in.contains(name)
    }

    /// The modules that `name` needs, each before those that it needs itself.
    pub fn dependencies(&self, name: &str) -> &[String] {
        self.modules.get(name).map_or(&[], |it| &it.dependencies)
    }

    /// What to load, in order, for the module `name`. That is nothing if the module is built in.
    pub fn load_order(&self, name: &str) -> Vec<LoadStep<'_>> {
        let mut order = Vec::new();
        self.visit(name, &mut BTreeSet::new(), &mut order);
        let needed = self.dependencies(name);
        let step = |(module, entry): (_, _)| LoadStep {
            name: module,
            path: entry,
            is_optional: module != name && !needed.iter().any(|it| it == module),
        };
        order.into_iter().map(step).collect()
    }

    /// Adds the name and the path of a module to `order`, between those of its dependencies.
    fn visit<'a>(
        &'a self,
        name: &str,
        seen: &mut BTreeSet<&'a str>,
        order: &mut Vec<(&'a str, &'a str)>,
    ) {
        let Some((name, entry)) = self.modules.get_key_value(name) else {
            return;
        };
        // Soft dependencies may form a cycle.
        if !seen.insert(name) {
            return;
        }
        let hard = entry.dependencies.iter().rev().map(String::as_str);
        for module in hard.chain(entry.pre.iter().flat_map(|it| self.resolve(it))) {
            self.visit(module, seen, order);
        }
        order.push((name, &entry.path));
        for module in entry.post.iter().flat_map(|it| self.resolve(it)) {
            self.visit(module, seen, order);
        }
    }
}

/// The parameters that the kernel's command line gives a module, as in `ib_core.netns_mode=0`.
pub fn parameters<'a>(command_line: &'a str, module: &str) -> Vec<&'a str> {
    let words = command_line.split_whitespace();
    let settings = words.filter_map(|word| word.split_once('.'));
    let ours = settings.filter(|(name, _)| normalise(name) == module);
    ours.map(|(_, parameter)| parameter).collect()
}

/// `dm_mod` for `kernel/drivers/md/dm-mod.ko`.
fn name_of(path: &str) -> String {
    let file = path.rsplit_once('/').map_or(path, |(_, file)| file);
    normalise(file.split_once('.').map_or(file, |(name, _)| name))
}

/// Replaces `-` by `_`, except in a pattern's range such as `[0-9]`.
fn normalise(name: &str) -> String {
    let mut is_in_range = false;
    let replace = |letter| {
        is_in_range = letter == '[' || (is_in_range && letter != ']');
        if letter == '-' && !is_in_range {
            '_'
        } else {
            letter
        }
    };
    name.chars().map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index() -> ModuleIndex {
        ModuleIndex::new(|file| {
            let text = match file {
                "modules.dep" => {
                    "k/core.ko:\nk/cm.ko: k/core.ko\nk/file-server.ko.zst: k/cm.ko k/core.ko\n\
                     k/cipher.ko: k/maths.ko\nk/maths.ko:\nk/extra.ko:\n"
                }
                "modules.softdep" => {
                    "# A comment\nsoftdep file_server maths pre: crypto-aes absent post: extra\n\
                     softdep extra pre: file-server\n"
                }
                "modules.alias" => {
                    "alias crypto-aes cipher\nalias net-pf-[2-4]* cm\nalias net-pf-21 extra\n"
                }
                "modules.builtin" => "k/fs/ext4.ko\n",
                _ => "ext4.license=GPL\0ext4.alias=fs-ext3\0",
            };
            text.into()
        })
    }

    #[test]
    fn names_and_aliases_lead_to_their_modules() {
        let index = index();
        for (request, expected) in [
            ("file-server", &["file_server"][..]),
            ("crypto_aes", &["cipher"]),
            ("net-pf-21", &["cm", "extra"]),
            ("net-pf-31", &["cm"]),
            ("net-pf-51", &[]),
            ("ext4", &["ext4"]),
            ("fs-ext3", &["ext4"]),
            ("*", &[]),
            ("", &[]),
        ] {
            assert_eq!(Vec::from_iter(index.resolve(request)), expected);
        }
        assert!(index.is_built_in("ext4") && index.load_order("ext4").is_empty());
    }

    #[test]
    fn a_module_loads_between_its_dependencies() {
        let index = index();
        let steps = index.load_order("file_server");
        let steps = steps.iter().map(|step| (step.path, step.is_optional));
        let expected = [
            ("k/core.ko", false),
            ("k/cm.ko", false),
            ("k/maths.ko", true),
            ("k/cipher.ko", true),
            ("k/file-server.ko.zst", false),
            ("k/extra.ko", true),
        ];
        assert_eq!(Vec::from_iter(steps), expected);
    }

    #[test]
    fn a_module_gets_only_its_own_parameters() {
        let line = "quiet ib_core.a=1.5 ib-core.b ib_core2.c=3 x=ib_core.d";
        assert_eq!(parameters(line, "ib_core"), ["a=1.5", "b"]);
    }
}
