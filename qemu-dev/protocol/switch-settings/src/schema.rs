// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The JSON schemas of the values that serde reads and writes by hand. Each schema is the form that
//! is written. Reading also takes a number in place of text, and text in place of a list.

use std::borrow::Cow;

use schemars::{json_schema, JsonSchema, Schema, SchemaGenerator};

use crate::{
    Amount, Chance, DcqcnMode, Delay, Direction, Gain, Mode, OrNone, PartitionKey, Period,
};
use crate::{PrioritySet, Rate, Size, Text, VlanSet};

macro_rules! inline_schemas {
    ($($name:ident $(<$item:ident>)?: $schema:tt)*) => {$(
        impl $(<$item>)? JsonSchema for $name $(<$item>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

inline_schemas! {
    Text<T>: { "type": "string" }
    OrNone<T>: { "type": "string", "examples": ["none"] }
    Amount: { "type": "string", "examples": ["10MiB"] }
    Chance: { "type": "string", "examples": ["1%"] }
    DcqcnMode: { "type": "string", "enum": ["auto", "standard", "scaled", "off"] }
    Delay: { "type": "string", "examples": ["2ms"] }
    Direction: { "type": "string", "enum": ["both", "in", "out"] }
    Gain: { "type": "string", "examples": ["1/256"] }
    Mode: { "type": "string", "enum": ["STRICT_ETH", "STRICT_IB", "AUTO"] }
    PartitionKey: { "type": "string", "examples": ["0x0010"] }
    Period: { "type": "string", "examples": ["100ms"] }
    Rate: { "type": "string", "examples": ["1Gbit"] }
    Size: { "type": "string", "examples": ["64KiB"] }
    PrioritySet: {
        "type": ["array", "string"],
        "items": { "type": "integer", "minimum": 0, "maximum": 7 },
        "examples": [[3, 4], "all"]
    }
    VlanSet: {
        "type": ["array", "string"],
        "items": { "type": "integer", "minimum": 1, "maximum": 4094 },
        "examples": [[6, 7], "all"]
    }
}
