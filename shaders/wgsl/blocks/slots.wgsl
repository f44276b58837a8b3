// The ways to apply a generated function SELF to the slots of a lane. No barriers.

// The slots of `live` that SELF keeps. It sees all 32, each as a constant, so the compiler turns
// decoding into fixed shifts and loads each word once. SELF must be safe on slots with no row.
fn SELF_sift_unrolled(live: u32) -> u32 {
    return live & (SELF_eight(0u) | SELF_eight(8u) | SELF_eight(16u) | SELF_eight(24u));
}

fn SELF_eight(first: u32) -> u32 {
    return SELF_bit(first) | SELF_bit(first + 1u) | SELF_bit(first + 2u) | SELF_bit(first + 3u)
        | SELF_bit(first + 4u) | SELF_bit(first + 5u) | SELF_bit(first + 6u) | SELF_bit(first + 7u);
}

fn SELF_bit(slot: u32) -> u32 {
    return select(0u, 1u << slot, SELF(slot));
}

// The slots of `live` that SELF keeps. Each lane skips straight to its next survivor, so a
// subgroup takes as many turns as its fullest lane has rows.
fn SELF_sift(live: u32) -> u32 {
    var kept = 0u;
    for (var rest = live; rest != 0u; rest &= rest - 1u) {
        kept |= SELF_bit(firstTrailingBit(rest));
    }
    return kept;
}

fn SELF_each(live: u32) {
    for (var rest = live; rest != 0u; rest &= rest - 1u) {
        SELF(firstTrailingBit(rest));
    }
}

// Shares the numbers below `count` between the invocations of a workgroup.
fn SELF_shared(invocation: u32, count: u32) {
    for (var index = invocation; index < count; index += WORKGROUP_SIZE) {
        SELF(index);
    }
}
