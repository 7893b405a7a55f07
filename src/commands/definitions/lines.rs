//! Splits the definitions file into lines and arguments, with the quoting of `redis.conf`.

use std::borrow::Cow;
use std::ffi::CStr;

/// Iterates over the lines of `text` with their numbers. LF, CRLF and CR each end a line.
pub fn split_lines(mut text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    (1..).map_while(move |line_number| {
        text.first()?;
        let line = text.split_off(..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()))?;
        if let [b'\r', b'\n', remaining @ ..] | [_, remaining @ ..] = text {
            text = remaining;
        }
        // Concatenated files have a byte-order mark on later lines too.
        Some((line_number, line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)))
    })
}

/// Replaces `args` by the arguments of `line`. An unquoted `#` at the start of one begins a comment.
/// Only a quoted argument is copied.
pub fn split_arguments<'a>(
    mut line: &'a [u8],
    args: &mut Vec<Cow<'a, [u8]>>,
) -> Result<(), &'static CStr> {
    if memchr::memchr(0, line).is_some() {
        return Err(c"ERR the line contains a NUL byte; save the file as UTF-8, not UTF-16");
    }
    args.clear();
    loop {
        line = line.trim_ascii_start();
        if let [] | [b'#', ..] = line {
            return Ok(());
        }
        let is_delimiter = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b'"' | b'\'');
        let unquoted;
        (unquoted, line) = line.split_at(line.iter().position(is_delimiter).unwrap_or(line.len()));
        let arg = args.push_mut(unquoted.into());
        if let Some(&quote @ (b'"' | b'\'')) = line.split_off_first() {
            read_quoted(&mut line, quote, arg.to_mut())?;
            line.first()
                .is_none_or(u8::is_ascii_whitespace)
                .ok_or(c"ERR a closing quote must be followed by a space")?;
        }
    }
}

/// Appends the text up to the closing `quote` to `arg`, and advances `line` past that quote.
fn read_quoted(line: &mut &[u8], quote: u8, arg: &mut Vec<u8>) -> Result<(), &'static CStr> {
    loop {
        let mut decoded = [0];
        let (byte, length) = match (quote, *line) {
            (_, []) => return Err(c"ERR a quote is not closed"),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (b'"', &[b'\\', b'x', high, low, ..])
                if hex::decode_to_slice([high, low], &mut decoded).is_ok() =>
            {
                (decoded[0], 4)
            }
            (b'"', &[b'\\', escaped, ..]) => {
                let index = b"nrtba".iter().position(|&letter| letter == escaped);
                (index.map_or(escaped, |index| b"\n\r\t\x08\x07"[index]), 2)
            }
            (_, &[byte, ..]) if byte == quote => {
                *line = &line[1..];
                return Ok(());
            }
            (_, &[byte, ..]) => (byte, 1),
        };
        arg.push(byte);
        *line = &line[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_follows_redis_conf() {
        let mut args = Vec::new();
        let line = br#" a	"b c\x41\n\q" 'd\'\n' e#f "" g" h" # "comment"#;
        split_arguments(line, &mut args).unwrap();
        assert_eq!(args, [&b"a"[..], b"b cA\nq", b"d'\\n", b"e#f", b"", b"g h"]);
        for line in [&b"\"a"[..], b"'a\\'", b"\"a\"b", b"a\0"] {
            assert!(split_arguments(line, &mut args).is_err(), "{}", line.escape_ascii());
        }
    }

    #[test]
    fn each_line_ending_counts_once() {
        let lines: Vec<_> = split_lines(b"a\r\nb\rc\n\r\r\nd").collect();
        assert_eq!(lines, [(1, &b"a"[..]), (2, b"b"), (3, b"c"), (4, b""), (5, b""), (6, b"d")]);
    }
}
