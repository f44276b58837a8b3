//! Random choices that depend on nothing but their seed.

pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(seed)
    }

    /// The generator is SplitMix64.
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    /// From 0 up to, and without, `sides`.
    pub fn roll(&mut self, sides: usize) -> usize {
        (self.word() % sides as u64) as usize
    }

    /// A number of `bits` bits, up to 127.
    pub fn bits(&mut self, bits: u32) -> i128 {
        let wide = u128::from(self.word()) << 64 | u128::from(self.word());
        wide.unbounded_shr(128 - bits) as i128
    }

    /// Of either sign and any length up to `bits`, and often next to a power of two.
    pub fn awkward(&mut self, bits: u32) -> i128 {
        let bits = self.word() as u32 % (bits + 1);
        let magnitude = match self.roll(4) {
            0 => (1 << bits) - 1,
            1 => 1 << bits.saturating_sub(1),
            _ => self.bits(bits),
        };
        if self.one_in(2) { magnitude } else { -magnitude }
    }

    pub fn one_in(&mut self, sides: usize) -> bool {
        self.roll(sides) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len())].clone()
    }
}
