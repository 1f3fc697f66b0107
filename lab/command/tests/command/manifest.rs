// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A manifest like the prebuilt archive's: its paths are relative, and it has no builders.

use std::fs;

use serde_json::{json, Value};

use crate::install::Install;

fn edit_manifest(cnuas: &Install, edit: impl FnOnce(&mut Value)) {
    let path = cnuas.file("share/cnuas/manifest.json");
    let mut manifest = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut manifest);
    fs::write(path, manifest.to_string()).unwrap();
}

#[test]
fn paths_and_arguments_may_be_relative_to_the_prefix() {
    let cnuas = Install::new(&[]);
    std::os::unix::fs::symlink("/bin/sh", cnuas.file("shell")).unwrap();
    fs::write(cnuas.file("script"), "echo version 7.7").unwrap();
    edit_manifest(&cnuas, |manifest| {
        manifest["overlays"] = json!(["./overlay"]);
        manifest["switch"] = json!(["./shell", "./script"]);
    });
    let versions = cnuas.rows("system versions");
    assert!(versions.contains(&"cnuas-vswitchd 7.7".into()));
    // The check of the parts has passed if only the modules are missed.
    cnuas.fails("lab up", 1, &["cnuas_net.ko is missing"]);

    edit_manifest(&cnuas, |manifest| manifest["kernel"] = json!("./lost"));
    let lost = cnuas.file("lost");
    cnuas.fails("lab up", 1, &[lost.to_str().unwrap(), "unpack the archive"]);
}

#[test]
fn without_an_image_builder_packages_are_refused_with_the_way_out() {
    let cnuas = Install::new(&[]);
    edit_manifest(&cnuas, |manifest| manifest["image_builder"] = Value::Null);
    let phrases = ["cannot build images", "--root"];
    cnuas.fails("lab up UP --packages gdb", 1, &phrases);
    cnuas.assert_nothing_left();
    cnuas.ok("lab up UP");
}
