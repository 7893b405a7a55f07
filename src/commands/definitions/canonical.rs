//! The canonical form of a line, in printable ASCII. It is equal for lines that differ only in
//! comments, spacing, quoting or the letter case of anything but keys and patterns.

use std::borrow::Cow;

use crate::args::is_keyword;
use crate::limiter::ZoneId;

/// Appends `names` in lower case, `key` unchanged, `options` and an LF to `text`. Of `options`,
/// keywords are in upper case, zones as IANA spells them, and other values in lower case.
pub fn append_canonical_line(
    text: &mut Vec<u8>,
    names: &[Cow<[u8]>],
    key: Option<&[u8]>,
    options: &[Cow<[u8]>],
) {
    names.iter().for_each(|name| append_argument(text, name, u8::to_ascii_lowercase));
    key.into_iter().for_each(|key| append_argument(text, key, u8::clone));
    let mut previous = &[][..];
    for arg in options {
        if is_keyword(previous, "TZ")
            && let Some(name) = ZoneId::parse(arg).and_then(ZoneId::iana_name)
        {
            append_argument(text, name.as_bytes(), u8::clone);
        } else if !arg.first().is_some_and(u8::is_ascii_alphabetic)
            || is_keyword(previous, "SEED")
            || is_keyword(previous, "LAYOUT")
        {
            append_argument(text, arg, u8::to_ascii_lowercase);
        } else {
            append_argument(text, arg, u8::to_ascii_uppercase);
        }
        previous = arg;
    }
    text.pop();
    text.push(b'\n');
}

/// Appends `arg`, with `convert` applied to each byte and in quotes if necessary, and a space.
#[inline]
fn append_argument(text: &mut Vec<u8>, arg: &[u8], convert: impl Fn(&u8) -> u8) {
    let is_plain =
        |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\'' | b'#' | b'\\');
    let bytes = arg.iter().map(convert);
    if !arg.is_empty() && arg.iter().all(is_plain) {
        text.extend(bytes);
    } else {
        text.push(b'"');
        text.extend(bytes.flat_map(u8::escape_ascii));
        text.push(b'"');
    }
    text.push(b' ');
}

#[cfg(test)]
mod tests {
    use super::super::lines::split_arguments;
    use super::*;

    #[test]
    fn any_key_is_read_back_from_its_canonical_form() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let key: Vec<_> = (0..rng.usize(..4)).map(|_| rng.u8(..)).collect();
            let (mut text, mut args) = (Vec::new(), Vec::new());
            append_canonical_line(&mut text, &[], Some(&key), &[]);
            assert_eq!(text.pop(), Some(b'\n'));
            assert!(text.iter().all(|byte| matches!(byte, b' '..=b'~')));
            split_arguments(&text, &mut args).unwrap();
            assert_eq!(args, [key]);
        }
    }
}
