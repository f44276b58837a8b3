// Finds the bits of each key word in which some row differs from the first, since only those
// need a radix pass. `uneven` starts as zeros. No barriers.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(workgroup_id) tile: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let row = (tile.y * MAX_GRID + tile.x) * WORKGROUP_SIZE + invocation;
    if row >= parameters.count {
        return;
    }
    for (var word = 0u; word < parameters.key_words; word++) {
        let differing = rows_load(row * parameters.stride + word) ^ rows_load(word);
        // Few rows bring a new bit, so looking first saves the atomic.
        if (differing & ~uneven_load(word)) != 0u {
            uneven_or(word, differing);
        }
    }
}
