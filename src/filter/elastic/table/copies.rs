//! The copies of one fingerprint. They are adjacent in their page, and sorted from the youngest to
//! the oldest.

use std::ops::Range;

use super::{PagePosition, Table};
use crate::base::cpu::Cpu;
use crate::filter::elastic::page::BucketRun;
use crate::filter::elastic::params::MAX_AGE;

impl Table {
    /// The bucket of `position`, and the indexes of its copies whose age is at most `max_age`.
    #[inline(always)]
    fn find_copies(
        &self,
        cpu: Cpu,
        position: PagePosition,
        max_age: u64,
    ) -> (BucketRun, Range<usize>) {
        let page = self.get_page(position);
        let run = page.find_run(cpu, position.bucket);
        let (first, generation_delta) = (
            page.lower_bound(run, position.width, position.field),
            self.get_generation_delta(page),
        );
        let copies = (first..run.first + run.length).take_while(|&index| {
            let stored_age = page.get_field(index, position.width) ^ position.field;
            stored_age >> self.age_bits == 0 && stored_age + generation_delta <= max_age
        });
        (run, first..first + copies.count())
    }

    /// The number of entries that match `hash` and whose age is at most `max_age`.
    #[inline]
    pub fn count_copies(&self, cpu: Cpu, hash: u64, max_age: u64) -> u64 {
        self.find_copies(cpu, self.locate(hash), max_age).1.len() as u64
    }

    /// Updates the ages in the page of `hash`, if it has a live copy. Returns the bucket, the
    /// indexes of the copies, and the age of the oldest.
    #[inline(always)]
    fn find_oldest_copy(
        &mut self,
        cpu: Cpu,
        hash: u64,
        position: PagePosition,
    ) -> Option<(BucketRun, Range<usize>, u64)> {
        self.contains(cpu, hash, MAX_AGE).then_some(())?;
        if self.get_generation_delta(self.get_page(position)) > 0 {
            self.rebuild_page(hash, position);
        }
        let (run, copies) = self.find_copies(cpu, position, MAX_AGE);
        let age =
            self.get_page(position).get_field(copies.end - 1, position.width) ^ position.field;
        Some((run, copies, age))
    }

    /// Removes the oldest copy of `hash`, and returns its age.
    #[inline(always)]
    pub fn remove_oldest_copy(&mut self, cpu: Cpu, hash: u64) -> Option<u64> {
        let position = self.locate(hash);
        let (run, copies, age) = self.find_oldest_copy(cpu, hash, position)?;
        self.remove_at(position, run, copies.end - 1, age);
        Some(age)
    }

    /// If the oldest copy of `hash` is older than `new_age`, gives it that age and returns its
    /// previous one.
    #[inline(always)]
    pub fn renew_oldest_copy(&mut self, cpu: Cpu, hash: u64, new_age: u64) -> Option<u64> {
        let position = self.locate(hash);
        let (_, copies, age) =
            self.find_oldest_copy(cpu, hash, position).filter(|&(.., age)| age > new_age)?;
        self.update_page(position, |page| {
            // One pass of an insertion sort, which discards the last field.
            let mut carried_field = position.field | new_age;
            for index in copies {
                let field = page.get_field(index, position.width);
                if field > carried_field {
                    page.set_field(index, position.width, carried_field);
                    carried_field = field;
                }
            }
        });
        self.counts_by_age[age as usize] -= 1;
        self.counts_by_age[new_age as usize] += 1;
        Some(age)
    }
}
