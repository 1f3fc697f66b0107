// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Serde helpers for values that are serialised as the same text that users type on the command
//! line.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{de, Deserialize, Deserializer, Serialize, Serializer};

use crate::units::not;

/// An invalid setting, with a message for the user that says why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid(pub String);

impl Display for Invalid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

/// Returns `reason` as an error if `holds` is false.
pub(crate) fn require(holds: bool, reason: impl Display) -> Result<(), Invalid> {
    holds
        .then_some(())
        .ok_or_else(|| Invalid(reason.to_string()))
}

/// Whether `text` is a word that turns a setting off: `none`, `off`, `-` or `null`. The last two
/// are accepted because tables and JSON print an unset value that way.
pub fn is_none(text: &str) -> bool {
    let words = ["none", "off", "-", "null"];
    words.iter().any(|it| text.trim().eq_ignore_ascii_case(it))
}

/// A value that the user can turn off by writing `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrNone<T>(pub Option<T>);

impl<T: FromStr> FromStr for OrNone<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        (!is_none(text)).then(|| text.parse()).transpose().map(Self)
    }
}

impl<T: Display> Display for OrNone<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(out),
            None => out.write_str("none"),
        }
    }
}

impl<T: Display> Serialize for OrNone<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for OrNone<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer).map(|text| text.0)
    }
}

/// Deserialises an optional field, and accepts `"none"` as well as null, because TOML has no null.
pub(crate) fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<OrNone<T>>::deserialize(deserializer)?.and_then(|it| it.0))
}

/// Deserialises a number that may also stand in quotes.
pub(crate) fn number_or_text<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let Text::<String>(text) = Text::deserialize(deserializer)?;
    let refusal = |cause| de::Error::custom(not(&text, &format!("a number for this: {cause}")));
    text.trim().parse().map_err(refusal)
}

/// Serialises a `T` as a string, through `Display` and `FromStr`. A bare number in the input is
/// parsed as if it were in quotes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<T>(pub T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parser = TextVisitor { from_items: None };
        deserializer.deserialize_any(parser).map(Self)
    }
}

/// A function that builds a list from the text of each item.
type FromItems<T> = fn(&[&str]) -> Result<T, Invalid>;

/// Deserialises a list from either a string, such as `"3,4"`, or an array, such as `[3, 4]`.
pub(crate) fn text_or_array<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
    from_items: FromItems<T>,
) -> Result<T, D::Error> {
    let from_items = Some(from_items);
    deserializer.deserialize_any(TextVisitor { from_items })
}

struct TextVisitor<T> {
    /// Set if `T` is a list, which may then be given as an array too.
    from_items: Option<FromItems<T>>,
}

impl<'de, T: FromStr<Err: Display>> de::Visitor<'de> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.from_items {
            Some(_) => "a list, like [3, 4] or \"3,4\"",
            None => "text in quotes",
        })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, array: A) -> Result<T, A::Error> {
        let Some(from_items) = self.from_items else {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        };
        let texts = Vec::<Text<String>>::deserialize(de::value::SeqAccessDeserializer::new(array))?;
        let items: Vec<_> = texts.iter().map(|text| text.0.as_str()).collect();
        from_items(&items).map_err(de::Error::custom)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Implements `Serialize` and `Deserialize` for the given types, by way of [`Text`].
macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $crate::Text(self).serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::Text::deserialize(deserializer).map(|text| text.0)
            }
        }
    )*};
}
pub(crate) use stored_as_text;
