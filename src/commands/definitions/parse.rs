//! Parses the text of a definitions file. The commands' own parsers read the rules and options.

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::Xxh3Default;

use super::canonical::append_canonical_line;
use super::lines::{split_arguments, split_lines};
use crate::args::{Error, Result, is_keyword};
use crate::commands::bf::parse::parse_insert;
use crate::commands::filter::definitions::FilterDefinition;
use crate::commands::rl::policies::Policies;
use crate::commands::rl::request::KeyPolicy;

/// A command on a missing key is matched against each of them.
const MAX_FILTER_LINES: usize = 1024;

/// Keeps [`Parser::override_cache`] within the CPU's cache if few overrides are equal.
const MAX_CACHED_OVERRIDES: usize = 4096;

#[derive(Default)]
pub struct Definitions {
    pub policies: Policies,
    pub filters: Vec<FilterDefinition>,
    /// The lines without comments, and with uniform spacing, quoting and letter case. Each ends in LF.
    pub canonical_text: Vec<u8>,
}

impl Definitions {
    /// An error names its line.
    pub fn parse(text: &[u8]) -> Result<Definitions> {
        let mut parser = Parser::default();
        parser.definitions.canonical_text.reserve(text.len() + 1);
        let mut args = Vec::new();
        for (line_number, line) in split_lines(text) {
            (split_arguments(line, &mut args).map_err(Error::from))
                .and_then(|()| parser.parse_line(line_number, &args))
                .map_err(|error| add_line_number(line_number, &error))?;
        }
        if let Some(index) = parser.definitions.policies.find_undefined() {
            let error = c"ERR no policy line defines the name that is overridden".into();
            return Err(add_line_number(parser.first_line_numbers[index], &error));
        }
        parser.definitions.canonical_text.shrink_to_fit();
        Ok(parser.definitions)
    }

    fn add_filter(&mut self, pattern: &[u8], options: &[Cow<[u8]>]) -> Result {
        (self.filters.len() < MAX_FILTER_LINES)
            .ok_or(c"ERR too many filter lines: at most 1024")?;
        let has_keyword = |keyword| options.iter().any(|arg| is_keyword(arg, keyword));
        if has_keyword("ITEMS") || has_keyword("NOCREATE") {
            return Err(c"ERR a filter line takes no ITEMS or NOCREATE; REQUIRED stops adds from creating a key".into());
        }
        let create_args =
            options.iter().map(|arg| &**arg).filter(|arg| !is_keyword(arg, "REQUIRED"));
        let insert_args: Vec<_> = create_args.chain([&b"ITEMS"[..], b""]).collect();
        let options = parse_insert(&insert_args)?.create_options;
        self.filters.push(FilterDefinition {
            pattern: pattern.into(),
            options,
            is_required: has_keyword("REQUIRED"),
        });
        Ok(())
    }
}

#[derive(Default)]
struct Parser {
    definitions: Definitions,
    /// For each policy index, the first line that has the policy's name.
    first_line_numbers: Vec<usize>,
    /// Recent overrides, by policy index and by the hash of their rules and options. Equal
    /// overrides are parsed once, and share their memory.
    override_cache: HashMap<(usize, u128), Arc<KeyPolicy>>,
}

impl Parser {
    fn parse_line(&mut self, line_number: usize, args: &[Cow<[u8]>]) -> Result {
        let text = &mut self.definitions.canonical_text;
        let (name, key, options) = match args {
            [] => return Ok(()),
            [directive, name, key, options @ ..] if is_keyword(directive, "override") => {
                (name, Some(&**key), options)
            }
            [directive, name, options @ ..] if is_keyword(directive, "policy") => {
                (name, None, options)
            }
            [directive, pattern, options @ ..] if is_keyword(directive, "filter") => {
                append_canonical_line(text, &args[..1], Some(pattern), options);
                return self.definitions.add_filter(pattern, options);
            }
            _ => return Err(c"ERR expected `policy name rules`, `override name key rules` or `filter pattern options`".into()),
        };
        append_canonical_line(text, &args[..2], key, options);
        let named = self.definitions.policies.get_or_insert(name)?;
        if named.index() == self.first_line_numbers.len() {
            self.first_line_numbers.push(line_number);
        }
        let Some(key) = key else { return named.set_default(named.parse_key_policy(options)?) };
        // The canonical text is no key, since it makes the invalid period `1M` equal to `1m`.
        let mut hasher = Xxh3Default::new();
        options.hash(&mut hasher);
        let cache_key = (named.index(), hasher.digest128());
        if let Some(policy) = self.override_cache.get(&cache_key) {
            return named.add_override(key, policy.clone());
        }
        if self.override_cache.len() == MAX_CACHED_OVERRIDES {
            self.override_cache.clear();
        }
        let policy = Arc::new(named.parse_key_policy(options)?);
        self.override_cache.insert(cache_key, policy.clone());
        named.add_override(key, policy)
    }
}

fn add_line_number(line_number: usize, error: &Error) -> Error {
    Error::from_format(format_args!(
        "ERR definitions file, line {line_number}: {}",
        error.to_message()
    ))
}
