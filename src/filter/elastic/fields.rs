//! Searching the fields of one bucket. Pages and the compact encoding both store their fields in
//! sorted order, from the end of a word array downwards.

use super::bits::{SHORT_BITS, low_mask, read_bits, read_short_bits};

/// Indexed by field width: a mask of the lowest bit of each whole field in a word.
static FIELD_LOW_BITS: [u64; 64] = {
    let (mut table, mut width) = ([0; 64], 1);
    while width < 64 {
        table[width] = (((1_u128 << (64 / width * width)) - 1) / ((1 << width) - 1)) as u64;
        width += 1;
    }
    table
};

/// The entries of one bucket.
#[derive(Clone, Copy, Default)]
pub struct BucketRun {
    pub bucket: usize,
    /// The index of its first entry.
    pub first: usize,
    pub length: usize,
}

/// Fields of `width` bits. Field 0 ends at bit `end` of `words`.
#[derive(Clone, Copy)]
pub struct FieldArray<'a> {
    pub words: &'a [u64],
    pub end: usize,
    pub width: usize,
}

impl FieldArray<'_> {
    #[inline(always)]
    pub fn get(self, index: usize) -> u64 {
        let start = self.end - (index + 1) * self.width;
        let bits = match self.width <= SHORT_BITS {
            true => read_short_bits(self.words, start),
            false => read_bits(self.words, start),
        };
        bits & low_mask(self.width)
    }

    /// Loads the fields of `run` for a branch-free SWAR comparison, if they fit in a word. Returns
    /// that word, a mask of the lowest bit of every field in a word, and a mask of the highest bit
    /// of each field of `run`.
    #[inline(always)]
    fn load_run_word(self, run: BucketRun) -> Option<(u64, u64, u64)> {
        let (run_bits, low_bits) = (run.length * self.width, FIELD_LOW_BITS[self.width % 64]);
        (run_bits < 64).then(
            #[inline(always)]
            || {
                let fields = read_bits(self.words, self.end - run.first * self.width - run_bits);
                (fields, low_bits, low_bits << (self.width - 1) & low_mask(run_bits))
            },
        )
    }

    /// Whether a field of `run` equals `field` above its `age_bits`.
    #[inline(always)]
    pub fn contains(self, run: BucketRun, age_bits: usize, field: u64) -> bool {
        let Some((fields, low_bits, high_bits)) = self.load_run_word(run) else {
            let smaller_count = self.count_below(run, field);
            return smaller_count < run.length
                && (self.get(run.first + smaller_count) ^ field) >> age_bits == 0;
        };
        let differences = (fields ^ (field * low_bits)) & !(low_mask(age_bits) * low_bits);
        // Subtracting 1 sets a field's clear high bit only if the field was zero.
        differences.wrapping_sub(low_bits) & !differences & high_bits != 0
    }

    /// The index of the first field of `run` that is not below `field`, or of the entry after `run`.
    #[inline(always)]
    pub fn lower_bound(self, run: BucketRun, field: u64) -> usize {
        let Some((fields, low_bits, high_bits)) = self.load_run_word(run) else {
            return run.first + self.count_below(run, field);
        };
        // With its high bit set, a field cannot borrow from the next. The high bit stays set unless
        // the field's other bits are less than those of `expected`.
        let (expected, all_high_bits) =
            (field.wrapping_mul(low_bits), low_bits << (self.width - 1));
        let rest_is_less = !((fields | all_high_bits) - (expected & !all_high_bits));
        let is_less = !fields & expected | !(fields ^ expected) & rest_is_less;
        run.first + (is_less & high_bits).count_ones() as usize
    }

    #[inline(always)]
    fn count_below(self, run: BucketRun, field: u64) -> usize {
        let mut count = 0;
        while count < run.length && self.get(run.first + count) < field {
            count += 1;
        }
        count
    }
}
