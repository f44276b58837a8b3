//! LIKE patterns, as tables for the Shift-And automaton in `text.wgsl`.

/// Bit `n` of a state is set if the text so far can match the pattern's first `n` positions. A
/// position is a literal byte or a `_`.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// For each byte, the positions that take it.
    pub(crate) takes: Vec<u32>,
    /// The states that a `%` follows.
    pub(crate) before_any: u32,
    /// The states that a `_` leads to.
    pub(crate) within_character: u32,
    pub(crate) matched: u32,
    pub(crate) ignores_case: bool,
}

impl Pattern {
    pub const MAX_POSITIONS: u32 = u32::BITS - 1;

    /// `\` is the escape. `None` if the pattern has more than [`Self::MAX_POSITIONS`].
    pub fn new(like: &str) -> Option<Pattern> {
        let mut pattern = Pattern {
            takes: vec![0; 256],
            before_any: 0,
            within_character: 0,
            matched: 1,
            ignores_case: false,
        };
        let mut bytes = like.bytes();
        while let Some(byte) = bytes.next() {
            if byte == b'%' {
                pattern.before_any |= pattern.matched;
                continue;
            }
            let position = pattern.matched.checked_mul(2)?;
            if byte == b'_' {
                let starts =
                    pattern.takes.iter_mut().enumerate().filter(|(byte, _)| byte >> 6 != 2);
                starts.for_each(|(_, takes)| *takes |= position);
                pattern.within_character |= position;
            } else {
                let literal = if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte };
                pattern.takes[usize::from(literal)] |= position;
            }
            pattern.matched = position;
        }
        Some(pattern)
    }

    /// The same for ILIKE. `None` too if the pattern is not ASCII.
    pub fn ignoring_case(like: &str) -> Option<Pattern> {
        let mut pattern = Pattern::new(&like.to_ascii_lowercase()).filter(|_| like.is_ascii())?;
        pattern.takes.copy_within(usize::from(b'a')..=usize::from(b'z'), b'A'.into());
        Some(Pattern { ignores_case: true, ..pattern })
    }
}
