//! Matches byte strings against the patterns of Redis' `KEYS` command.
//!
//! The glob crates work on paths or text, and read the braces of a hash tag as alternatives.

/// `*` matches any bytes, `?` one byte, `[a-c]` or `[^a-c]` one byte of a set, and `\` escapes a byte.
/// It takes at most O(`pattern.len()` × `text.len()`) steps.
pub fn matches_glob(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // The pattern after the last `*`, and the text that this `*` has not consumed.
    let mut backtrack = None;
    loop {
        if let [b'*', after_star @ ..] = pattern {
            if after_star.is_empty() {
                return true;
            }
            (pattern, backtrack) = (after_star, Some((after_star, text)));
        } else if text.is_empty() {
            return pattern.is_empty();
        } else if let Some(remaining) = match_byte(pattern, text[0]) {
            (pattern, text) = (remaining, &text[1..]);
        } else if let Some((after_star, [_, unconsumed @ ..])) = backtrack {
            (pattern, text, backtrack) = (after_star, unconsumed, Some((after_star, unconsumed)));
        } else {
            return false;
        }
    }
}

/// If the first element of `pattern` matches `byte`, returns the rest of the pattern.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_negated, mut set) = match pattern {
        [] => return None,
        [b'?', remaining @ ..] => return Some(remaining),
        [b'[', b'^', set @ ..] => (true, set),
        [b'[', set @ ..] => (false, set),
        [b'\\', literal, remaining @ ..] | [literal, remaining @ ..] => {
            return (*literal == byte).then_some(remaining);
        }
    };
    let mut is_in_set = false;
    loop {
        let (first, last);
        (first, last, set) = match set {
            [] => return (is_in_set != is_negated).then_some(set),
            [b']', remaining @ ..] => return (is_in_set != is_negated).then_some(remaining),
            [b'\\', literal, remaining @ ..] => (*literal, *literal, remaining),
            [first, b'-', last, remaining @ ..] => (*first, *last, remaining),
            [literal, remaining @ ..] => (*literal, *literal, remaining),
        };
        is_in_set |= (first.min(last)..=first.max(last)).contains(&byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_the_keys_command() {
        for (pattern, matching, other) in [
            ("seen:*", "seen:", "see"),
            ("{t1}:*:x", "{t1}:a/b:x:x", "t1:a:x"),
            ("h?llo", "hallo", "hllo"),
            ("h[ae]llo", "hello", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("h[b-a]llo", "hallo", "hcllo"),
            (r"a\*[\]]", "a*]", "ab]"),
            ("*a*a*b", "aaaab", "aaaaa"),
            ("exact", "exact", "exactly"),
        ] {
            let results =
                [matching, other].map(|text| matches_glob(pattern.as_bytes(), text.as_bytes()));
            assert_eq!(results, [true, false], "{pattern}");
        }
    }
}
