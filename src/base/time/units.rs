//! Timestamps and durations, in milliseconds.

use std::num::NonZeroI64;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub, SubAssign};

pub const NANOS_PER_MILLI: i64 = 1_000_000;

/// A point in time, as Unix milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMillis(pub i64);

impl UnixMillis {
    /// The last millisecond of the year 9999.
    pub const MAX: UnixMillis = UnixMillis(253_402_300_799_999);

    pub const fn from_nanos(unix_nanos: i64) -> UnixMillis {
        UnixMillis(unix_nanos / NANOS_PER_MILLI)
    }
}

/// The difference of two timestamps, in milliseconds. It can be zero or negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DurationMillis(pub i64);

impl DurationMillis {
    pub const ZERO: DurationMillis = DurationMillis(0);
    pub const MILLISECOND: DurationMillis = DurationMillis(1);
    pub const SECOND: DurationMillis = DurationMillis(1000);
    pub const MINUTE: DurationMillis = DurationMillis(60 * DurationMillis::SECOND.0);
    pub const HOUR: DurationMillis = DurationMillis(60 * DurationMillis::MINUTE.0);
    pub const DAY: DurationMillis = DurationMillis(24 * DurationMillis::HOUR.0);

    pub const fn is_positive(self) -> bool {
        self.0 > 0
    }
}

/// A duration that a user may specify: from 1 ms to 3660 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(NonZeroI64);

impl Period {
    /// Ten years, even if every one of them were a leap year.
    pub const MAX: Period = Period(NonZeroI64::new(3660 * DurationMillis::DAY.0).unwrap());

    pub const fn new(duration: DurationMillis) -> Option<Period> {
        match NonZeroI64::new(duration.0) {
            Some(millis) if millis.is_positive() && millis.get() <= Period::MAX.0.get() => {
                Some(Period(millis))
            }
            _ => None,
        }
    }

    pub const fn duration(self) -> DurationMillis {
        DurationMillis(self.0.get())
    }
}

/// Defines an operator on the milliseconds inside its operands.
macro_rules! operators {
    ($($trait:ident $method:ident($lhs:ty, $rhs:ty) -> $output:ident;)*) => {$(
        impl $trait<$rhs> for $lhs {
            type Output = $output;

            #[inline(always)]
            fn $method(self, other: $rhs) -> $output {
                $output(self.0.$method(i64::from(other)))
            }
        }
    )*};
}

operators! {
    Add add(UnixMillis, DurationMillis) -> UnixMillis;
    Sub sub(UnixMillis, DurationMillis) -> UnixMillis;
    Sub sub(UnixMillis, UnixMillis) -> DurationMillis;
    Add add(DurationMillis, DurationMillis) -> DurationMillis;
    Sub sub(DurationMillis, DurationMillis) -> DurationMillis;
    Mul mul(DurationMillis, i64) -> DurationMillis;
    Div div(DurationMillis, i64) -> DurationMillis;
}

impl From<UnixMillis> for i64 {
    #[inline(always)]
    fn from(time: UnixMillis) -> i64 {
        time.0
    }
}

impl From<DurationMillis> for i64 {
    #[inline(always)]
    fn from(duration: DurationMillis) -> i64 {
        duration.0
    }
}

impl AddAssign<DurationMillis> for UnixMillis {
    #[inline(always)]
    fn add_assign(&mut self, duration: DurationMillis) {
        *self = *self + duration;
    }
}

impl SubAssign<DurationMillis> for UnixMillis {
    #[inline(always)]
    fn sub_assign(&mut self, duration: DurationMillis) {
        *self = *self - duration;
    }
}

impl Neg for DurationMillis {
    type Output = DurationMillis;

    fn neg(self) -> DurationMillis {
        DurationMillis(-self.0)
    }
}
