// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command and the API can do the same things.
//!
//! Each operation names its commands in `x-cnuas-commands`. A command's option must be a parameter
//! or a field of one of its operations, and the other way round. The tables list the exceptions.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::collections::{BTreeMap, BTreeSet};

use clap::Command;
use serde_json::Value;

type Names = BTreeSet<String>;

/// Paths name labs and switches, every answer is JSON, and a daemon outside a lab has its own socket.
const GLOBAL_OPTIONS: [&str; 4] = ["lab", "switch", "json", "run_dir"];

/// The start of a command, an option of it, and the field that stands for the option.
const RENAMED: &[(&str, &str, &str)] = &[
    ("inject", "guest", "port"),
    ("sim calibrate", "files", "outputs"),
    ("switch manager", "off", "enabled"),
    ("switch manager", "on", "enabled"),
    ("vm", "vm", "guest"),
];

/// A command, those of its options that the API lacks, and why it needs none of them.
const ONLY_IN_THE_COMMAND: &[(&str, &[&str], &str)] = &[
    ("explain", &["all"], "the answer has every entry"),
    ("lab artifacts", &["dir"], IN_THE_ANSWER),
    ("lab graph", &["output"], IN_THE_ANSWER),
    ("lab record", &["output"], IN_THE_ANSWER),
    (
        "lab run",
        &[
            "artifacts",
            "capture",
            "expect_clean",
            "expect_rdma",
            "keep",
            "trace",
        ],
        "each stands for a call of one of the command's operations",
    ),
    ("link capture", &["write"], IN_THE_ANSWER),
    ("link fault", &["clear"], PUT_CLEARS),
    ("link shape", &["clear"], PUT_CLEARS),
    ("sim calibrate", &["output"], IN_THE_ANSWER),
    ("sim run", &["output"], IN_THE_ANSWER),
    ("switch capture", &["write"], IN_THE_ANSWER),
    ("switch dcqcn", &["clear"], PUT_CLEARS),
    ("switch ecn", &["clear"], PUT_CLEARS),
    ("switch ets", &["clear"], PUT_CLEARS),
    ("switch fault", &["clear"], PUT_CLEARS),
    ("switch link", &["clear"], PUT_CLEARS),
    ("switch partition", &["clear"], "DELETE does that"),
    ("switch pfc", &["clear"], PUT_CLEARS),
    ("switch set-mode", &["clear"], PUT_CLEARS),
    ("switch vlan", &["clear"], PUT_CLEARS),
    ("switch watchdog", &["clear"], PUT_CLEARS),
    ("trace", &["write"], IN_THE_ANSWER),
    (
        "vm cp",
        &["recursive"],
        "folders have operations of their own",
    ),
    ("vm exec", &["all"], "that is an operation of its own"),
];
const IN_THE_ANSWER: &str = "the answer has the content";
const PUT_CLEARS: &str = "PUT does that";

/// Fields that no command has, and what a user of the command has in their place.
const ONLY_IN_THE_API: &[(&[&str], &str)] = &[
    (&["example", "text"], "a file"),
    (&["job", "name"], "a folder for results, and --lab"),
    (
        &["guest", "path", "executable", "to"],
        "the operands of `vm cp`",
    ),
    (&["switch"], "`system health`, which covers every switch"),
    (&["rows", "columns", "stdin"], "a terminal and its input"),
    (&["duration", "timeout", "wait"], "Ctrl-C"),
];

/// The options of each command that a user can run, under its words after `cnuas`.
fn commands() -> BTreeMap<String, Names> {
    fn visit(command: &Command, words: &[&str], found: &mut BTreeMap<String, Names>) {
        if !command.is_subcommand_required_set() {
            let options = command.get_arguments().map(|it| it.get_id().to_string());
            found.insert(words.join(" "), options.collect());
        }
        for inner in command.get_subcommands().filter(|it| !it.is_hide_set()) {
            visit(inner, &[words, &[inner.get_name()]].concat(), found);
        }
    }
    let mut command = cnuas::command()
        .disable_help_subcommand(true)
        .disable_help_flag(true);
    command.build();
    let mut found = BTreeMap::new();
    visit(&command, &[], &mut found);
    found.remove("api");
    found
}

struct Operation {
    path: String,
    commands: Vec<String>,
    /// Its parameters, and the fields of its body.
    fields: Names,
}

fn operations() -> Vec<Operation> {
    let document = cnuas_api::openapi();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut found = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for operation in item.as_object().unwrap().values() {
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let mut body = &operation["requestBody"]["content"]["application/json"]["schema"];
            if let Some(reference) = body["$ref"].as_str() {
                body = document.pointer(&reference[1..]).unwrap();
            }
            let properties = body["properties"].as_object().into_iter().flatten();
            found.push(Operation {
                path: path.clone(),
                commands: operation["x-cnuas-commands"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(text)
                    .collect(),
                fields: parameters
                    .map(|it| text(&it["name"]))
                    .chain(properties.map(|it| it.0.clone()))
                    .collect(),
            });
        }
    }
    found
}

fn field_of<'a>(command: &str, option: &'a str) -> &'a str {
    let row = RENAMED
        .iter()
        .find(|row| command.starts_with(row.0) && row.1 == option);
    row.map_or(option, |row| row.2)
}

#[test]
fn each_command_has_an_operation_and_each_operation_a_command() {
    let operations = operations();
    let named = Names::from_iter(operations.iter().flat_map(|it| it.commands.clone()));
    assert_eq!(named, commands().into_keys().collect());
    // A command is its own job, and its examples are files.
    for Operation { path, commands, .. } in operations {
        assert_eq!(
            commands.is_empty(),
            path.starts_with("/api/v1/jobs") || path == "/api/v1/examples",
            "{path}"
        );
    }
}

#[test]
fn each_option_of_a_command_is_in_the_api() {
    let (operations, mut missing) = (operations(), Names::new());
    for (command, options) in commands() {
        let own = Vec::from_iter(
            operations
                .iter()
                .filter(|it| it.commands.contains(&command)),
        );
        for option in options
            .iter()
            .filter(|it| !GLOBAL_OPTIONS.contains(&it.as_str()))
        {
            if !own
                .iter()
                .any(|it| it.fields.contains(field_of(&command, option)))
            {
                missing.insert(format!("{command}: {option}"));
            }
        }
    }
    let excused = ONLY_IN_THE_COMMAND
        .iter()
        .flat_map(|(command, options, _reason)| {
            options
                .iter()
                .map(move |option| format!("{command}: {option}"))
        });
    assert_eq!(missing, excused.collect());
}

#[test]
fn each_field_of_an_operation_is_in_the_command() {
    let (commands, mut missing) = (commands(), Names::new());
    for operation in operations().iter().filter(|it| !it.commands.is_empty()) {
        let fields = operation.commands.iter().flat_map(|command| {
            commands[command]
                .iter()
                .map(|option| field_of(command, option))
        });
        let known = BTreeSet::from_iter(fields);
        let unknown = operation
            .fields
            .iter()
            .filter(|it| !known.contains(it.as_str()));
        missing.extend(unknown.cloned());
    }
    let excused = ONLY_IN_THE_API
        .iter()
        .flat_map(|(fields, _reason)| fields.iter().map(|it| it.to_string()));
    assert_eq!(missing, excused.collect());
}
