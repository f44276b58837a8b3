// Sums and maxima of any width in SELF, from 32-bit atomics alone. Words go from least to most
// significant and start at zero. No barriers; read the results in a later dispatch or after one.

// Adds one word of a sum and the carry into it, and returns the carry out. Additions commute, so
// the total is exact however invocations interleave. High words are mostly zero, or all ones
// with a carry, and then cost no atomic.
fn SELF_add_word(at: u32, word: u32, carry: u32) -> u32 {
    let addend = word + carry;
    if addend == 0u {
        return carry;
    }
    return u32(SELF_add(at, addend) + addend < addend);
}

// Returns whether `word` is a new maximum. That is rare, so looking first saves the atomic.
fn SELF_raise(at: u32, word: u32) -> bool {
    return SELF_load(at) < word && SELF_max(at, word) < word;
}

// A maximum of several words takes a round over the same rows for each, from the top word down.
// Only rows that tie in the settled words compete, and a new leader voids the words below.
fn SELF_raise_wide(at: u32, words: u32, value: vec4<u32>, turn: u32) {
    if turn >= words {
        return;
    }
    let contested = words - 1u - turn;
    for (var settled = contested + 1u; settled < words; settled++) {
        if SELF_load(at + settled) != value[settled] {
            return;
        }
    }
    if SELF_raise(at + contested, value[contested]) {
        for (var below = 0u; below < contested; below++) {
            SELF_store(at + below, 0u);
        }
    }
}

// Every invocation of the workgroup calls this, before a barrier.
fn SELF_clear(invocation: u32, words: u32) {
    for (var at = invocation; at < words; at += WORKGROUP_SIZE) {
        SELF_store(at, 0u);
    }
}
