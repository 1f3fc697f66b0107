// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `--set KEY=VALUE`: changes to a lab file's text, made before the file is read.
//!
//! A key is a dotted path, as in TOML. After a list of tables such as `workload`, the next part may
//! pick one table by its number from 1 or by its `name`. Without such a part, all tables change.

use anyhow::{bail, ensure, Context, Result};
use toml_edit::{DocumentMut, InlineTable, Item, Key, TableLike, Value};

/// Returns `text` with each of `assignments` made. Text that is not TOML stays as it is, so that the
/// lab file's reader reports its error.
pub fn apply(text: &str, assignments: &[String]) -> Result<String> {
    let document = (!assignments.is_empty()).then(|| text.parse::<DocumentMut>().ok());
    let Some(mut document) = document.flatten() else {
        return Ok(text.into());
    };
    for assignment in assignments {
        assign(&mut document, assignment).with_context(|| format!("--set {assignment}"))?;
    }
    Ok(document.to_string())
}

fn assign(document: &mut DocumentMut, assignment: &str) -> Result<()> {
    let (key, value) = assignment
        .split_once('=')
        .context("write it as KEY=VALUE")?;
    // A shell has usually eaten the quotes, so accept `port.leaf1:8.pfc` and `4MiB` without them.
    let bare = || key.split('.').map(|part| Key::new(part.trim())).collect();
    let path = Key::parse(key).unwrap_or_else(|_| bare());
    let value = value
        .trim()
        .parse()
        .unwrap_or_else(|_| Value::from(value.trim()));
    ensure!(path.len() <= 8, "no key has so many parts");
    set(document.as_table_mut(), &path, &value)
}

fn set(table: &mut dyn TableLike, path: &[Key], value: &Value) -> Result<()> {
    let Some((first, rest)) = path.split_first().filter(|(first, _)| !first.is_empty()) else {
        bail!("a part of the key is missing");
    };
    if rest.is_empty() {
        table.insert(first, Item::Value(value.clone()));
        return Ok(());
    }
    let tables: Vec<&mut dyn TableLike> =
        match table.entry(first).or_insert(InlineTable::new().into()) {
            Item::ArrayOfTables(tables) => tables.iter_mut().map(|it| it as _).collect(),
            Item::Value(Value::Array(values)) => values
                .iter_mut()
                .filter_map(|it| Some(it.as_inline_table_mut()? as _))
                .collect(),
            item => {
                return set(
                    item.as_table_like_mut()
                        .with_context(|| format!("`{first}` is not a table"))?,
                    rest,
                    value,
                )
            }
        };
    set_in_list(tables, rest, value).with_context(|| format!("in `{first}`"))
}

fn set_in_list(mut tables: Vec<&mut dyn TableLike>, path: &[Key], value: &Value) -> Result<()> {
    let count = tables.len();
    ensure!(count > 0, "this list has no table");
    if let Some((choice, rest)) = path.split_first().filter(|(_, rest)| !rest.is_empty()) {
        let has_name = |table: &dyn TableLike| {
            let name = table
                .get("name")
                .or(table.get("pattern"))
                .and_then(Item::as_str);
            name.is_some_and(|it| it.trim().eq_ignore_ascii_case(choice))
        };
        if let Ok(number) = choice.parse::<usize>() {
            let table = number
                .checked_sub(1)
                .and_then(|index| tables.get_mut(index));
            return set(
                *table.with_context(|| format!("the tables have the numbers 1 to {count}"))?,
                rest,
                value,
            );
        } else if let Some(table) = tables.iter_mut().find(|it| has_name(**it)) {
            return set(*table, rest, value);
        }
    }
    tables
        .into_iter()
        .try_for_each(|table| set(table, path, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "cable = { rate = '1G' }\n[[workload]]\nname = \
     'big'\n[[workload]]\npattern = 'incast'\n[port.all]\npfc = [0]\n";

    fn after(assignment: &str) -> Result<toml::Table> {
        Ok(toml::from_str(&apply(FILE, &[assignment.into()])?)?)
    }

    #[test]
    fn a_key_reaches_any_table_and_makes_those_that_are_missing() {
        for (assignment, old, new) in [
            ("seed=7", "cable", "seed = 7\ncable"),
            (" cable.rate = 10 Gbit/s ", "'1G'", "'10 Gbit/s'"),
            (
                "workload.size=4MiB",
                "[[workload]]",
                "[[workload]]\nsize = '4MiB'",
            ),
            ("workload.2.mtu=1024", "'incast'", "'incast'\nmtu = 1024"),
            (
                "workload.incast.mtu=1024",
                "'incast'",
                "'incast'\nmtu = 1024",
            ),
            (
                "workload.BIG.to=['a', 'b']",
                "'big'",
                "'big'\nto = ['a', 'b']",
            ),
            (
                "port.all.dcqcn.gain=1/16",
                "[0]",
                "[0]\ndcqcn.gain = '1/16'",
            ),
            (
                "port.leaf1:8.pfc=[]",
                "[0]",
                "[0]\n[port.'leaf1:8']\npfc = []",
            ),
            (
                "port.\"leaf1:8\".pfc=[]",
                "[0]",
                "[0]\n[port.'leaf1:8']\npfc = []",
            ),
        ] {
            assert_eq!(
                after(assignment).unwrap(),
                toml::from_str(&FILE.replace(old, new)).unwrap(),
                "{assignment}"
            );
        }
    }

    #[test]
    fn a_wrong_assignment_names_its_cause() {
        for (assignment, cause) in [
            ("seed", "KEY=VALUE"),
            ("=1", "missing"),
            ("workload.0.size=1", "numbers 1 to 2"),
            ("cable.rate.x=1", "`rate` is not a table"),
        ] {
            let error = format!("{:#}", after(assignment).unwrap_err());
            assert!(
                error.contains(cause) && error.contains(assignment),
                "{error}"
            );
        }
    }

    #[test]
    fn any_assignment_is_refused_or_leaves_valid_toml() {
        let pieces = [
            "workload", "port", "all", "1", "cable", "x", ".", ".", "=", "\"", "[", "]", "\n", "#",
            "{}",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let assignment = String::from_iter(
                (0..random.usize(1..9)).map(|_| pieces[random.usize(..pieces.len())]),
            );
            if let Ok(text) = apply(FILE, std::slice::from_ref(&assignment)) {
                assert!(
                    toml::from_str::<toml::Table>(&text).is_ok(),
                    "{assignment:?} gives {text}"
                );
            }
        }
    }
}
