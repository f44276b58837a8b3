// One pass of a merge sort of row numbers, which keeps only the first `keep` of each run.
//
// An invocation takes one entry, and finds by binary search how many of the neighbouring run's
// come before it. That gives its place, so no invocation waits for another. A row starts with
// its key: one unsigned number of `key_words` words.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(workgroup_id) tile: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let entry = (tile.y * MAX_GRID + tile.x) * WORKGROUP_SIZE + invocation;
    let room = min(parameters.run_rows, parameters.keep);
    let run = entry / room;
    let index = entry % room;
    if index >= run_length(run) {
        return;
    }
    let row = row_at(entry);
    var low = 0u;
    var high = run_length(run ^ 1u);
    while low < high {
        let middle = (low + high) / 2u;
        let before = sorts_before(row_at((run ^ 1u) * room + middle), row);
        low = select(low, middle + 1u, before);
        high = select(middle, high, before);
    }
    if index + low < parameters.keep {
        let merged_room = min(2u * parameters.run_rows, parameters.keep);
        order_store(parameters.output + run / 2u * merged_room + index + low, row);
    }
}

fn run_length(run: u32) -> u32 {
    if run > (parameters.count - 1u) / parameters.run_rows {
        return 0u;
    }
    let rows = min(parameters.count - run * parameters.run_rows, parameters.run_rows);
    return min(rows, parameters.keep);
}

// Before the first pass, each row is a run of its own.
fn row_at(entry: u32) -> u32 {
    if parameters.run_rows == 1u {
        return entry;
    }
    return order_load(parameters.input + entry);
}

// Equal keys go by row number, so no two entries take one place.
fn sorts_before(row: u32, other: u32) -> bool {
    for (var word = parameters.key_words; word > 0u; word--) {
        let ours = rows_load(row * parameters.stride + word - 1u);
        let theirs = rows_load(other * parameters.stride + word - 1u);
        if ours != theirs {
            return ours < theirs;
        }
    }
    return row < other;
}
