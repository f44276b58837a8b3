// Binary searches in SELF, of at most 32 turns. No barriers.

fn SELF_load_u64(at: u32) -> u64 {
    return join_words(SELF_load(at), SELF_load(at + 1u));
}

// The last of `count` ascending 64-bit numbers that is at most `wanted`; the first one is.
fn SELF_last_at_most(start: u32, stride: u32, count: u32, wanted: u64) -> u32 {
    var found = 0u;
    for (var left = count; left > 1u; left -= left / 2u) {
        let middle = found + left / 2u;
        found = select(found, middle, SELF_load_u64(start + middle * stride) <= wanted);
    }
    return found;
}

// Whether `wanted` is among `count` ascending 128-bit numbers, of which there is at least one.
fn SELF_lists(start: u32, count: u32, wanted: Wide) -> bool {
    var found = start;
    for (var left = count; left > 1u; left -= left / 2u) {
        let middle = found + left / 2u * 4u;
        let entry = Wide(SELF_load_u64(middle), SELF_load_u64(middle + 2u));
        found = select(middle, found, wide_less(wanted, entry));
    }
    return wide_equal(wanted, Wide(SELF_load_u64(found), SELF_load_u64(found + 2u)));
}
