// The first half of a radix pass: how often each digit occurs in each tile of `entries`.
//
// An entry is a word of a key, then a row number. The counts go digit by digit, so their prefix
// sums are where each tile's entries of each digit belong.

var<workgroup> digit_counts: array<atomic<u32>, RADIX>;

@compute @workgroup_size(RADIX)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = group.y * MAX_GRID + group.x;
    // The whole workgroup leaves, so no barrier is left waiting.
    if tile >= parameters.tiles {
        return;
    }
    atomicStore(&digit_counts[invocation], 0u);
    workgroupBarrier();
    let end = min((tile + 1u) * RADIX_TILE, parameters.count);
    for (var entry = tile * RADIX_TILE + invocation; entry < end; entry += RADIX) {
        atomicAdd(&digit_counts[(entries_load(2u * entry) >> parameters.shift) % RADIX], 1u);
    }
    workgroupBarrier();
    counts_store(invocation * parameters.tiles + tile, atomicLoad(&digit_counts[invocation]));
}
