//! Parses many items from one string: fixed-width records, records of given lengths, or the lines
//! of a text file.

use super::bitmap::ResultBitmap;

pub const MAX_ITEMS: usize = 1 << 20;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing<'a> {
    Width(std::num::NonZeroUsize),
    /// The length of each record, as a little-endian `u32`.
    Lengths(&'a [[u8; 4]]),
    /// Lines of UTF-8 text, without their leading and trailing spaces and tabs.
    Lines,
    /// Lines in any encoding, untrimmed.
    RawLines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BulkError {
    TooManyItems,
    /// The data length is not a multiple of the record width.
    PartialRecord,
    /// The sum of the record lengths differs from the data length.
    LengthMismatch {
        length_sum: u64,
        data_length: usize,
    },
    Utf16,
    /// A carriage return without a following line feed. Accepting it would merge several lines into
    /// one item.
    BareCarriageReturn {
        line: usize,
    },
    /// A NUL byte, which indicates compressed data or UTF-16.
    Nul {
        line: usize,
    },
    InvalidUtf8 {
        line: usize,
    },
}

/// An iterator over the records of a validated string. An empty line is a record, and has a bit in
/// the reply, but is not an item. An empty record of [`Framing::Lengths`] is an item.
#[derive(Clone)]
pub struct BulkItems<'a> {
    rest: &'a [u8],
    framing: Framing<'a>,
    record_count: usize,
}

impl<'a> BulkItems<'a> {
    pub fn new(data: &'a [u8], framing: Framing<'a>) -> Result<Self, BulkError> {
        let (rest, record_count) = match framing {
            Framing::Width(width) if data.len() % width != 0 => {
                return Err(BulkError::PartialRecord);
            }
            Framing::Width(width) => (data, data.len() / width),
            Framing::Lengths(lengths) => {
                validate_lengths(lengths, data.len())?;
                (data, lengths.len())
            }
            Framing::Lines | Framing::RawLines => {
                let text = data.strip_prefix(BYTE_ORDER_MARK).unwrap_or(data);
                let line_count = count_lines(text)?;
                if framing == Framing::Lines {
                    validate_utf8(text)?;
                }
                (text, line_count)
            }
        };
        if record_count > MAX_ITEMS {
            return Err(BulkError::TooManyItems);
        }
        Ok(Self { rest, framing, record_count })
    }

    pub fn record_count(&self) -> usize {
        self.record_count
    }

    pub fn items(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        ItemIter(self.clone())
    }

    /// Whether trimming changes any line, so that [`Framing::RawLines`] would yield different
    /// items.
    pub fn has_trimmed_lines(&self) -> bool {
        self.framing == Framing::Lines
            && memchr::memchr2(b' ', b'\t', self.rest).is_some()
            && Self { framing: Framing::RawLines, ..*self }.any(|line| trim_line(line) != line)
    }

    /// Maps one result per item to one result per record, by inserting a 0 for each empty line.
    pub fn expand_results(&self, results: ResultBitmap) -> ResultBitmap {
        if results.bits().len() == self.record_count {
            return results;
        }
        let mut results = results.iter();
        self.clone().map(|record| !record.is_empty() && results.next() == Some(true)).collect()
    }
}

impl<'a> Iterator for BulkItems<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        match self.framing {
            Framing::Width(width) => self.rest.split_off(..width.get()),
            Framing::Lengths(ref mut lengths) => {
                self.rest.split_off(..u32::from_le_bytes(*lengths.split_off_first()?) as usize)
            }
            _ if self.rest.is_empty() => None,
            Framing::Lines | Framing::RawLines => {
                let end = memchr::memchr(b'\n', self.rest).unwrap_or(self.rest.len());
                let mut line = &self.rest[..end];
                self.rest = self.rest.get(end + 1..).unwrap_or_default();
                // Concatenated files have a byte order mark at the start of each file.
                while let Some(stripped) = line.strip_prefix(BYTE_ORDER_MARK) {
                    line = stripped;
                }
                line = line.strip_suffix(b"\r").unwrap_or(line);
                Some(if self.framing == Framing::Lines { trim_line(line) } else { line })
            }
        }
    }
}

/// Skips empty lines. `Iterator::filter` is not inlined here, which costs 5% of a bulk lookup.
#[derive(Clone)]
struct ItemIter<'a>(BulkItems<'a>);

impl<'a> Iterator for ItemIter<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let record = self.0.next()?;
            if !record.is_empty() || matches!(self.0.framing, Framing::Lengths(_)) {
                return Some(record);
            }
        }
    }
}

fn validate_lengths(lengths: &[[u8; 4]], data_length: usize) -> Result<(), BulkError> {
    (lengths.len() <= MAX_ITEMS).ok_or(BulkError::TooManyItems)?;
    let length_sum = lengths.iter().map(|&length| u64::from(u32::from_le_bytes(length))).sum();
    (length_sum == data_length as u64).ok_or(BulkError::LengthMismatch { length_sum, data_length })
}

/// Removes leading and trailing spaces and tabs. `trim_ascii` would also remove form feeds.
#[inline(always)]
fn trim_line(mut line: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = line {
        line = rest;
    }
    line
}

/// The 1-based number of the line that contains `offset`.
fn find_line_number(text: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text[..offset]).count()
}

fn validate_utf8(text: &[u8]) -> Result<(), BulkError> {
    str::from_utf8(text).map(drop).map_err(|error| BulkError::InvalidUtf8 {
        line: find_line_number(text, error.valid_up_to()),
    })
}

/// Validates `text` and counts its lines. Stops within 1 MiB of exceeding [`MAX_ITEMS`], so that
/// oversized input is rejected quickly.
fn count_lines(text: &[u8]) -> Result<usize, BulkError> {
    if text.starts_with(b"\xFF\xFE") || text.starts_with(b"\xFE\xFF") {
        return Err(BulkError::Utf16);
    }
    let mut newline_count = 0;
    for block in text.chunks(1 << 20) {
        newline_count += memchr::memchr_iter(b'\n', block).count();
        if newline_count > MAX_ITEMS {
            return Err(BulkError::TooManyItems);
        }
    }
    // Check for NUL first, because binary data also contains bare carriage returns.
    if let Some(offset) = memchr::memchr(0, text) {
        return Err(BulkError::Nul { line: find_line_number(text, offset) });
    }
    if let Some(offset) =
        memchr::memchr_iter(b'\r', text).find(|offset| text.get(offset + 1) != Some(&b'\n'))
    {
        return Err(BulkError::BareCarriageReturn { line: find_line_number(text, offset) });
    }
    Ok(newline_count + usize::from(text.last().is_some_and(|&last| last != b'\n')))
}
