//! Run-time selection of processor features, and prefetching.

#![allow(unsafe_code)]

/// The processor's features. Only [`Cpu::run`] creates one that has AVX2.
#[derive(Clone, Copy)]
pub struct Cpu {
    #[cfg(target_arch = "x86_64")]
    has_avx2: bool,
    #[cfg(target_arch = "x86_64")]
    has_fast_pdep: bool,
}

impl Cpu {
    pub const PORTABLE: Self = Self {
        #[cfg(target_arch = "x86_64")]
        has_avx2: false,
        #[cfg(target_arch = "x86_64")]
        has_fast_pdep: false,
    };

    /// Runs `job`, compiled for this processor's features. They apply only to inlined code, so mark
    /// `job` and every function between it and the kernel `inline(always)`.
    #[inline(always)]
    pub fn run<R>(job: impl FnOnce(Self) -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if let Some(has_fast_pdep) = *X86_FEATURES {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn with_avx2<R>(job: impl FnOnce(Cpu) -> R, has_fast_pdep: bool) -> R {
                job(Cpu { has_avx2: true, has_fast_pdep })
            }
            // SAFETY: the processor has those instructions.
            return unsafe { with_avx2(job, has_fast_pdep) };
        }
        job(Self::PORTABLE)
    }

    /// The index of the set bit of `word` that has `rank` set bits below it. That bit must exist.
    #[inline(always)]
    pub fn select_bit(self, word: u64, rank: u32) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2 && self.has_fast_pdep {
            return self.deposit_bits(1 << rank, word).trailing_zeros();
        }
        select_bit_portably(word, rank)
    }

    /// Moves the low bits of `value` to the set bits of `mask`, in order.
    #[inline(always)]
    pub fn deposit_bits(self, value: u64, mask: u64) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2 && self.has_fast_pdep {
            // SAFETY: the processor has BMI2.
            return unsafe { std::arch::x86_64::_pdep_u64(value, mask) };
        }
        deposit_bits_portably(value, mask)
    }

    /// True only if the processor has AVX2, BMI1, BMI2 and POPCNT.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn has_avx2(self) -> bool {
        self.has_avx2
    }
}

/// `None` without AVX2, BMI1, BMI2 or POPCNT. With them, whether PDEP is fast.
#[cfg(target_arch = "x86_64")]
static X86_FEATURES: std::sync::LazyLock<Option<bool>> = std::sync::LazyLock::new(|| {
    let has_all = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt");
    // Before Zen 3, AMD's PDEP takes hundreds of cycles. Only AMD has SSE4a, and Zen 3 brought VAES.
    has_all.then(|| !is_x86_feature_detected!("sse4a") || is_x86_feature_detected!("vaes"))
});

/// Takes one step for each run of set bits in `mask`.
#[inline(always)]
fn deposit_bits_portably(mut value: u64, mut mask: u64) -> u64 {
    let mut result = 0;
    while mask != 0 {
        let start = mask.trailing_zeros();
        let run = mask & !mask.wrapping_add(1 << start);
        result |= value << start & run;
        value = value.unbounded_shr((mask >> start).trailing_ones());
        mask ^= run;
    }
    result
}

/// From Vigna, "Broadword Implementation of Rank/Select Queries" (2008): prefix sums of the bytes'
/// bit counts select the byte, and a lookup table selects the bit in it.
#[inline(always)]
fn select_bit_portably(word: u64, rank: u32) -> u32 {
    const LOW_BITS: u64 = u64::MAX / 0xFF;
    const HIGH_BITS: u64 = LOW_BITS << 7;
    static SELECT_IN_BYTE: [[u8; 8]; 256] = {
        let (mut table, mut index) = ([[0; 8]; 256], 0_usize);
        while index < 256 * 8 {
            let (byte, bit) = (index / 8, index % 8);
            if byte >> bit & 1 != 0 {
                table[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u8;
            }
            index += 1;
        }
        table
    };
    let pairs = word - (word >> 1 & (LOW_BITS * 0x55));
    let nibbles = (pairs & (LOW_BITS * 0x33)) + (pairs >> 2 & (LOW_BITS * 0x33));
    let prefix_sums = ((nibbles + (nibbles >> 4)) & (LOW_BITS * 0x0F)).wrapping_mul(LOW_BITS);
    let skipped_bytes = (((u64::from(rank) * LOW_BITS) | HIGH_BITS) - prefix_sums) & HIGH_BITS;
    let start = (!skipped_bytes & HIGH_BITS).trailing_zeros() & !7;
    let rank_in_byte = rank - u32::from((prefix_sums << 8 >> start) as u8);
    start + u32::from(SELECT_IN_BYTE[usize::from((word >> start) as u8)][rank_in_byte as usize % 8])
}

/// A smaller array stays in the CPU cache during a batch, so prefetching it only costs time.
pub const MIN_PREFETCH_BYTES: usize = 256 << 10;

/// Prefetches the cache line of `bytes[offset]`. `offset` may be out of bounds.
#[inline(always)]
pub fn prefetch(bytes: &[u8], offset: usize) {
    prefetch_address(bytes.as_ptr().wrapping_add(offset));
}

#[inline(always)]
pub fn prefetch_value<T>(value: &T) {
    prefetch_address(std::ptr::from_ref(value).cast());
}

/// Prefetches every cache line of `slice`, which should be short.
#[inline(always)]
pub fn prefetch_all<T>(slice: &[T]) {
    for offset in (0..size_of_val(slice)).step_by(64) {
        prefetch_address(slice.as_ptr().cast::<u8>().wrapping_add(offset));
    }
}

#[inline(always)]
pub fn prefetch_address(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn native_and_portable_deposit_match_a_bit_loop() {
        let mut rng = fastrand::Rng::with_seed(1);
        for mask in [0, u64::MAX].into_iter().chain([(); 1000].map(|()| rng.u64(..) | rng.u64(..)))
        {
            let value = rng.u64(..);
            let indexes = (0..64).filter(|index| mask >> index & 1 != 0);
            let expected = indexes.zip(0..).map(|(index, rank)| (value >> rank & 1) << index).sum();
            assert_eq!(Cpu::run(|cpu| cpu.deposit_bits(value, mask)), expected);
            assert_eq!(Cpu::PORTABLE.deposit_bits(value, mask), expected);
        }
    }

    #[test]
    fn native_and_portable_select_match_a_linear_search() {
        let mut rng = fastrand::Rng::with_seed(1);
        for word in (0..3000)
            .map(|_| rng.u64(..) & rng.u64(..) | rng.u64(..) >> rng.u32(..64))
            .chain([u64::MAX])
        {
            for (rank, index) in (0..).zip((0..64).filter(|index| word >> index & 1 != 0)) {
                assert_eq!(
                    [
                        Cpu::run(|cpu| cpu.select_bit(word, rank)),
                        Cpu::PORTABLE.select_bit(word, rank)
                    ],
                    [index; 2]
                );
            }
        }
    }
}
