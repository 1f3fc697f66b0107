// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Makes a process's name safe to print. Any process can give itself any 15 bytes as its name.

fn escaped(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect()
}

/// Escapes each character of `text` that `is_safe` refuses. It also gets the character's offset.
fn escape_unless(text: &str, is_safe: impl Fn(usize, char) -> bool) -> String {
    let show = |(offset, character): (usize, char)| {
        let text = character.to_string();
        if is_safe(offset, character) {
            text
        } else {
            escaped(text.as_bytes())
        }
    };
    text.char_indices().map(show).collect()
}

/// Keeps the letters and digits of any script, and ASCII's punctuation and space. Every other byte
/// becomes `\xNN`, and so does a backslash. The result can neither steer a terminal nor add a row.
pub fn printable(name: &[u8]) -> String {
    let is_safe = |_, it: char| it.is_alphanumeric() || matches!(it, ' '..='~' if it != '\\');
    let chunks = name.utf8_chunks();
    chunks
        .map(|chunk| escape_unless(chunk.valid(), is_safe) + &escaped(chunk.invalid()))
        .collect()
}

/// Also escapes what would end a CSV field, or make a spreadsheet take the field for a formula.
/// Quoting would not do, because scripts split nvidia-smi's lines at each comma.
pub fn for_csv(printable: &str) -> String {
    escape_unless(printable, |offset, character| match character {
        ',' | ';' | '"' => false,
        '=' | '+' | '-' | '@' | ' ' => offset > 0,
        _ => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unescape(text: &str) -> Vec<u8> {
        let mut parts = text.split("\\x");
        let mut bytes = parts.next().unwrap().as_bytes().to_vec();
        for part in parts {
            let (digits, rest) = part.split_at(2);
            bytes.push(u8::from_str_radix(digits, 16).unwrap());
            bytes.extend(rest.as_bytes());
        }
        bytes
    }

    #[test]
    fn ordinary_names_stay_as_they_are() {
        for name in ["python3.13", "ib_write_bw", "my job-2", "größe", "训练"] {
            assert_eq!(for_csv(&printable(name.as_bytes())), name);
        }
    }

    #[test]
    fn controls_and_broken_characters_are_escaped() {
        assert_eq!(printable(b"\x1b[2J\n\t\\"), r"\x1b[2J\x0a\x09\x5c");
        assert_eq!(
            printable("\u{9b}\u{202e}".as_bytes()),
            r"\xc2\x9b\xe2\x80\xae"
        );
        assert_eq!(printable(b"cut \xe8\xae"), r"cut \xe8\xae");
    }

    #[test]
    fn any_name_is_one_inert_field_and_can_be_read_back() {
        const AWKWARD: &[u8] = b"\\x,;\"=+-@ \n\x1b\xc2\x9b";
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let length = random.usize(..16);
            let mut byte = || match random.bool() {
                true => random.u8(1..),
                false => *random.choice(AWKWARD).unwrap(),
            };
            let name: Vec<_> = (0..length).map(|_| byte()).collect();
            let field = for_csv(&printable(&name));
            assert!(!field.contains(char::is_control) && !field.contains([',', ';', '"']));
            assert!(!field.starts_with(['=', '+', '-', '@', ' ']));
            assert_eq!(unescape(&field), name);
        }
    }
}
