//! A fast hasher. The standard one would take much of a launch's time, and no key is hostile.

use std::hash::{BuildHasherDefault, Hasher};

pub type Map<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<FastHasher>>;

#[derive(Default)]
pub struct FastHasher(u64);

impl Hasher for FastHasher {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let rest = rest.iter().map(|&byte| byte.into());
        words
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .chain(rest)
            .for_each(|word| self.write_u64(word));
    }

    fn write_u64(&mut self, word: u64) {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        self.0 = (self.0 ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(29);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
