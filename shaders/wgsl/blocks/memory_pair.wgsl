// From words of SOURCE that are settled, to TARGET. No barriers.

// For a target that is zeros.
fn SELF_copy(at: u32, source: u32, words: u32) {
    for (var word = 0u; word < words; word++) {
        let value = SOURCE_load(source + word);
        if value != 0u {
            TARGET_store(at + word, value);
        }
    }
}

// Adds one exact sum to another.
fn SELF_merge(at: u32, source: u32, words: u32) {
    if SOURCE_load(source) != 0u {
        TARGET_or(at, SOURCE_load(source));
    }
    var carry = 0li;
    for (var word = 1u; word < words; word++) {
        carry = TARGET_add_digit(at + word, carry + i64(i32(SOURCE_load(source + word))));
    }
}
