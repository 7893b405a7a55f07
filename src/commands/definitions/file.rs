//! Reads and parses the definitions file. It uses no server state, so any thread can do that.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::lines::split_lines;
use super::parse::Definitions;
use crate::args::{Error, Result};

/// It holds about 300,000 overrides.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct ParsedFile {
    pub definitions: Definitions,
    /// Of the canonical text.
    pub checksum: u64,
    /// Whether it has only whitespace, without even a comment.
    pub is_blank: bool,
}

pub fn parse_file(path: &Path) -> Result<ParsedFile> {
    let text = read_file(path).map_err(to_read_error)?;
    let definitions = Definitions::parse(&text)?;
    let is_blank = split_lines(&text).all(|(_, line)| line.trim_ascii().is_empty());
    Ok(ParsedFile { checksum: xxh3_64(&definitions.canonical_text), definitions, is_blank })
}

pub fn to_read_error(error: io::Error) -> Error {
    Error::from_format(format_args!("ERR cannot read the definitions file: {error}"))
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a FIFO would never return.
    path.metadata()?.is_file().ok_or_else(|| io::Error::other("it is not a regular file"))?;
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    (size <= MAX_FILE_BYTES).ok_or_else(|| {
        io::Error::other(format!("it has {size} bytes, and the limit is {MAX_FILE_BYTES} (16 MiB)"))
    })?;
    let mut text = Vec::with_capacity(size as usize);
    file.take(size + 1).read_to_end(&mut text)?;
    (text.len() as u64 == size).ok_or_else(|| io::Error::other("it changed while it was read"))?;
    Ok(text)
}
