// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads the command's options from a JSON object, so that both have the same names, limits and
//! help. `{"nodes": 3, "gpu_memory": "1G", "check": true}` is `--nodes=3 --gpu-memory=1G --check`.

use std::borrow::Cow;

use clap::{Arg, ArgAction, Args, Command};
use schemars::{json_schema, JsonSchema, Schema, SchemaGenerator};
use serde::{de, Deserialize, Deserializer};
use serde_json::{json, Map, Value};

/// The options `T`, from JSON.
pub struct Arguments<T>(pub T);

/// Reads `object` as the options of `command`. An error names the key and the cause.
pub fn matches(command: Command, object: &Map<String, Value>) -> Result<clap::ArgMatches, String> {
    let (mut options, mut positionals) = (Vec::new(), vec!["--".to_owned()]);
    for (key, value) in object {
        let Some(argument) = command
            .get_arguments()
            .find(|it| it.get_id() == key.as_str())
        else {
            let known = Vec::from_iter(command.get_arguments().map(|it| it.get_id().as_str()));
            return Err(format!(
                "unknown field `{key}`; the options are {}",
                known.join(", ")
            ));
        };
        for text in
            texts(argument, value).map_err(|expected| format!("`{key}` must be {expected}"))?
        {
            match (argument.get_long(), text) {
                (Some(name), Some(text)) => options.push(format!("--{name}={text}")),
                (Some(name), None) => options.push(format!("--{name}")),
                (None, text) => positionals.extend(text),
            }
        }
    }
    let command = command.no_binary_name(true).disable_help_flag(true);
    command
        .try_get_matches_from(options.into_iter().chain(positionals))
        .map_err(|error| describe(&error))
}

/// The first paragraph of clap's message. The others are about the command line's syntax.
fn describe(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .next()
        .unwrap_or_default();
    Vec::from_iter(cause.split_whitespace()).join(" ")
}

/// An item for each time that `argument` is to be given, with its value unless it is a flag.
fn texts(argument: &Arg, value: &Value) -> Result<Vec<Option<String>>, &'static str> {
    let text = |value: &Value| match value {
        Value::String(text) => Ok(Some(text.clone())),
        // An `f64` prints 4.0 as `4`, which an integer option accepts.
        Value::Number(number) if number.is_f64() => Ok(number.as_f64().map(|it| it.to_string())),
        Value::Number(number) => Ok(Some(number.to_string())),
        _ => Err("text or a number"),
    };
    match (argument.get_action(), value) {
        (_, Value::Null) => Ok(Vec::new()),
        (ArgAction::SetTrue, Value::Bool(is_set)) => Ok(Vec::from_iter(is_set.then_some(None))),
        (ArgAction::SetTrue, _) => Err("true or false"),
        (ArgAction::Append, Value::Array(items)) => items.iter().map(text).collect(),
        (_, value) => Ok(vec![text(value)?]),
    }
}

/// The schema of the object that [`matches`] reads.
pub fn schema(command: &Command) -> Schema {
    let property = |argument: &Arg| {
        let mut schema = match argument.get_action() {
            ArgAction::SetTrue => json!({ "type": ["boolean", "null"] }),
            ArgAction::Append => {
                json!({ "type": ["array", "string", "null"], "items": { "type": "string" } })
            }
            _ => json!({ "type": ["string", "number", "null"] }),
        };
        let mut description = argument
            .get_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        if argument.get_action().takes_values() {
            let mut forms = Vec::from_iter(
                argument
                    .get_possible_values()
                    .iter()
                    .map(|it| it.get_name().to_owned()),
            );
            if forms.is_empty() {
                forms.extend(
                    argument
                        .get_value_names()
                        .into_iter()
                        .flatten()
                        .map(ToString::to_string),
                );
            }
            description += &format!(" (`{}`)", forms.join("|"));
        }
        if let Some(schema) = schema.as_object_mut() {
            schema.insert("description".into(), description.into());
        }
        (argument.get_id().to_string(), schema)
    };
    let properties = Map::from_iter(command.get_arguments().map(property));
    json_schema!({ "type": "object", "properties": properties, "additionalProperties": false, "examples": [{}] })
}

fn command<T: Args>() -> Command {
    T::augment_args(Command::new("options"))
}

impl<'de, T: Args> Deserialize<'de> for Arguments<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let matches =
            matches(command::<T>(), &Map::deserialize(deserializer)?).map_err(de::Error::custom)?;
        T::from_arg_matches(&matches)
            .map(Self)
            .map_err(|error| de::Error::custom(describe(&error)))
    }
}

impl<T: Args> JsonSchema for Arguments<T> {
    fn schema_name() -> Cow<'static, str> {
        T::group_id().map_or("Options".into(), |id| id.to_string().into())
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema(&command::<T>())
    }
}

#[cfg(test)]
mod tests {
    use cnuas_lab::Options;

    use super::*;

    fn read(object: Value) -> Result<Options, String> {
        serde_json::from_value(object)
            .map(|Arguments(it)| it)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn json_reads_like_the_command_line() {
        let options = read(json!({
            "nodes": 3.0, "cpus": " 2", "check": true, "gdb": false, "link": null, "packages": ["gdb", "g++,vim"],
        }))
        .unwrap();
        assert_eq!(
            (
                options.nodes,
                options.cpus.unwrap().0,
                options.check,
                options.gdb
            ),
            (Some(3), 2, true, false)
        );
        assert_eq!(
            Vec::from_iter(options.packages.iter().map(|it| &it.0)),
            ["gdb", "g++", "vim"]
        );
    }

    #[test]
    fn an_error_names_its_cause() {
        for (object, cause) in [
            (
                json!({ "node": 3 }),
                "unknown field `node`; the options are file, nodes",
            ),
            (json!({ "nodes": 9 }), "9 is not in 1..=8"),
            (json!({ "nodes": [1] }), "`nodes` must be text or a number"),
            (json!({ "check": "no" }), "`check` must be true or false"),
            (json!({ "nodes": 2, "file": "x" }), "cannot be used with"),
        ] {
            let error = read(object).err().unwrap();
            assert!(error.contains(cause) && !error.contains("Usage"), "{error}");
        }
    }

    #[test]
    fn a_value_never_becomes_another_option() {
        let mut random = fastrand::Rng::with_seed(2);
        let pieces = ["--gdb", " ", "=", "-", "--", "a", "\n", ",", "-h"];
        for _ in 0..500 {
            let text = String::from_iter(
                (0..random.usize(..5)).map(|_| pieces[random.usize(..pieces.len())]),
            );
            let options = read(json!({ "file": text }));
            assert_eq!(
                options.is_ok_and(|it| !it.gdb && it.file == Some(text.clone().into())),
                !text.is_empty(),
                "{text:?}"
            );
        }
    }
}
