// Word access to memory that passes one binding: HEAD holds its first SIZE words, and TAIL
// the rest. Either may be split again.

fn SELF_load(at: u32) -> u32 {
    if at < SIZE { return HEAD_load(at); }
    return TAIL_load(at - SIZE);
}

fn SELF_store(at: u32, word: u32) {
    if at < SIZE { HEAD_store(at, word); } else { TAIL_store(at - SIZE, word); }
}

fn SELF_add(at: u32, word: u32) -> u32 {
    if at < SIZE { return HEAD_add(at, word); }
    return TAIL_add(at - SIZE, word);
}

fn SELF_max(at: u32, word: u32) -> u32 {
    if at < SIZE { return HEAD_max(at, word); }
    return TAIL_max(at - SIZE, word);
}

fn SELF_or(at: u32, word: u32) -> u32 {
    if at < SIZE { return HEAD_or(at, word); }
    return TAIL_or(at - SIZE, word);
}

fn SELF_xor(at: u32, word: u32) -> u32 {
    if at < SIZE { return HEAD_xor(at, word); }
    return TAIL_xor(at - SIZE, word);
}

fn SELF_fill(at: u32, word: u32) -> u32 {
    if at < SIZE { return HEAD_fill(at, word); }
    return TAIL_fill(at - SIZE, word);
}
