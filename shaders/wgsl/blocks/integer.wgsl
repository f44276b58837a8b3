// Small operations on 32-bit and 64-bit integers. No bindings, no barriers.

fn join_words(low: u32, high: u32) -> u64 {
    return u64(low) | (u64(high) << 32u);
}

fn high_word(value: u64) -> u32 {
    return u32(value >> 32u);
}

fn has_bit(word: u32, bit: u32) -> bool {
    return ((word >> (bit % 32u)) & 1u) != 0u;
}

fn swap_bytes(word: u32) -> u32 {
    let pairs = ((word & 0x00ff00ffu) << 8u) | ((word >> 8u) & 0x00ff00ffu);
    return (pairs << 16u) | (pairs >> 16u);
}

// By halves, because naga cannot count the bits of a 64-bit integer.
fn bit_length(value: u64) -> u32 {
    let high = high_word(value);
    return select(32u - countLeadingZeros(u32(value)), 64u - countLeadingZeros(high), high != 0u);
}

// The finaliser of MurmurHash3: every bit of the input reaches every bit of the result.
fn mix_word(word: u32) -> u32 {
    let first = (word ^ (word >> 16u)) * 0x85ebca6bu;
    let second = (first ^ (first >> 13u)) * 0xc2b2ae35u;
    return second ^ (second >> 16u);
}

// `product / divisor`, rounded half away from zero. Twice the divisor must fit.
fn rounded_quotient(product: i64, divisor: i64) -> i64 {
    let quotient = product / divisor;
    let away = select(1li, -1li, (product < 0li) != (divisor < 0li));
    return quotient + select(0li, away, 2li * abs(product - quotient * divisor) >= abs(divisor));
}
