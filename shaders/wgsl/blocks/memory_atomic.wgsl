// Word access to an array of atomics, SELF. All relaxed: no word says anything about another.
// The updates return the word as it was.

fn SELF_load(at: u32) -> u32 {
    return atomicLoad(&SELF[at]);
}

fn SELF_store(at: u32, word: u32) {
    atomicStore(&SELF[at], word);
}

fn SELF_add(at: u32, word: u32) -> u32 {
    return atomicAdd(&SELF[at], word);
}

fn SELF_max(at: u32, word: u32) -> u32 {
    return atomicMax(&SELF[at], word);
}

fn SELF_or(at: u32, word: u32) -> u32 {
    return atomicOr(&SELF[at], word);
}

fn SELF_xor(at: u32, word: u32) -> u32 {
    return atomicXor(&SELF[at], word);
}

// Stores `word` if the place holds zero.
fn SELF_fill(at: u32, word: u32) -> u32 {
    var swap = atomicCompareExchangeWeak(&SELF[at], 0u, word);
    // Only Metal's exchange fails for no reason.
    while !swap.exchanged && swap.old_value == 0u {
        swap = atomicCompareExchangeWeak(&SELF[at], 0u, word);
    }
    return swap.old_value;
}
