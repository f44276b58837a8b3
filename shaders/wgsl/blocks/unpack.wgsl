// Decodes FastLanes bit packing from a slab, SELF. No barriers.

// One slot of the lane that starts at `lane_word`, in a plane of 1 to 32 bits a row.
fn SELF_unpack(lane_word: u32, slot: u32, width: u32) -> u32 {
    let bit = slot * width;
    let at = lane_word + bit / 32u * LANES;
    let shift = bit % 32u;
    var bits = SELF_load(at) >> shift;
    // With a constant width the first test removes the branch for the powers of two.
    if ((width & (width - 1u)) != 0u) & (shift + width > 32u) {
        bits |= SELF_load(at + LANES) << (32u - shift);
    }
    return bits & (0xffffffffu >> (32u - width));
}
