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
// This takes word `index` of a row that is `tied` in those above, and says whether it still is.
fn SELF_contest(at: u32, index: u32, word: u32, contested: u32, tied: bool) -> bool {
    if !tied | (index < contested) {
        return false;
    }
    if index > contested {
        return SELF_load(at + index) == word;
    }
    if SELF_raise(at + index, word) {
        for (var below = 0u; below < index; below++) {
            SELF_store(at + below, 0u);
        }
    }
    return false;
}

fn SELF_set_bits(at: u32, word: u32) {
    if (word & ~SELF_load(at)) != 0u {
        SELF_or(at, word);
    }
}

fn SELF_flip_bits(at: u32, word: u32) {
    if word != 0u {
        SELF_xor(at, word);
    }
}

// Every invocation of the workgroup calls this, before a barrier.
fn SELF_clear(invocation: u32, words: u32) {
    for (var at = invocation; at < words; at += WORKGROUP_SIZE) {
        SELF_store(at, 0u);
    }
}
