// A set of small integers in SELF, one bit each. No barriers.

// How many members this invocation was the first to add.
var<private> SELF_new_members: u32;

// Members often repeat, and then looking first saves the atomic.
fn SELF_add_member(member: u32) {
    if !SELF_contains(0u, member) {
        SELF_new_members += u32(!has_bit(SELF_or(member / 32u, 1u << (member % 32u)), member));
    }
}

// The set starts at word `start`.
fn SELF_contains(start: u32, member: u32) -> bool {
    return has_bit(SELF_load(start + member / 32u), member % 32u);
}

// How many members are smaller. From word `ranks` on, SELF holds the number before each word.
fn SELF_rank(ranks: u32, member: u32) -> u32 {
    let smaller = SELF_load(member / 32u) & ((1u << (member % 32u)) - 1u);
    return SELF_load(ranks + member / 32u) + countOneBits(smaller);
}
