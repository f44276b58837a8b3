// Decodes FastLanes bit packing from a slab, SELF. No barriers.

// One slot of the lane that starts at `lane_word`, in a plane of 1 to 32 bits a row.
fn SELF_unpack(lane_word: u32, slot: u32, width: u32) -> u32 {
    let bit = slot * width;
    let shift = bit % 32u;
    var bits = SELF_load(lane_word + bit / 32u * LANES) >> shift;
    // Only a width that is no power of two can straddle words. Reading the word of the last bit
    // even when it is the same one keeps the lanes together; the mask drops what it adds.
    if (width & (width - 1u)) != 0u {
        bits |= (SELF_load(lane_word + (bit + width - 1u) / 32u * LANES) << 1u) << (31u - shift);
    }
    return bits & (0xffffffffu >> (32u - width));
}
