//! Items that are derived from a number, so that any range of them can be regenerated.

/// Numbers from here on are never added to a filter.
pub const FIRST_ABSENT_NUMBER: u64 = 1 << 40;
/// Numbers from here on are added only during timed rounds.
pub const FIRST_NEW_NUMBER: u64 = 1 << 41;

pub const ID_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemFormat {
    /// 16 hex digits.
    Ids,
    /// 60 to 100 bytes.
    Urls,
}

impl ItemFormat {
    pub fn generate(self, number: u64) -> Vec<u8> {
        // An odd multiplier permutes the integers, so that ids are distinct.
        let scrambled = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut id = [0; ID_BYTES];
        hex::encode_to_slice(scrambled.to_be_bytes(), &mut id).expect("two digits per byte");
        match self {
            Self::Ids => id.to_vec(),
            Self::Urls => {
                const SLUG: &[u8] = b"/ten-things-that-nobody-tells-you-about-bloom-filters";
                let mut url = [b"https://www.example.com/articles/", &id[..], SLUG].concat();
                url.truncate(60 + (scrambled >> 32) as usize % 41);
                url
            }
        }
    }
}
