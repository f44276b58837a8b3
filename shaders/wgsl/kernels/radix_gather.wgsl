// Gives each entry of a radix sort the next word of its row's key. No barriers.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(workgroup_id) tile: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let entry = (tile.y * MAX_GRID + tile.x) * WORKGROUP_SIZE + invocation;
    if entry >= parameters.count {
        return;
    }
    var row = entry;
    if parameters.is_first == 0u {
        row = entries_load(2u * entry + 1u);
    }
    entries_store(2u * entry, rows_load(row * parameters.stride + parameters.word));
    entries_store(2u * entry + 1u, row);
}
