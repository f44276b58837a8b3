// One level of an exclusive prefix sum, by reduce-then-scan, so no workgroup waits for another.
//
// An invocation owns FAN_OUT consecutive items. Going up, it stores their total in the level
// above. Going down, that place holds the sum of everything before them, and it writes theirs.
// The lowest level is in `items`; the others are in `totals`, two words each.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(workgroup_id) tile: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let owner = (tile.y * MAX_GRID + tile.x) * WORKGROUP_SIZE + invocation;
    if owner > (parameters.count - 1u) / FAN_OUT {
        return;
    }
    let first = owner * FAN_OUT;
    let above = parameters.above + 2u * owner;
    var sum = 0lu;
    if parameters.downward != 0u && parameters.count > FAN_OUT {
        sum = join_words(totals_load(above), totals_load(above + 1u));
    }
    for (var item = first; item < min(first + FAN_OUT, parameters.count); item++) {
        let value = read_item(item * parameters.stride + parameters.input);
        if parameters.downward != 0u {
            write_item(item * parameters.stride + parameters.output, sum);
        }
        sum += value;
    }
    totals_store(above, u32(sum));
    totals_store(above + 1u, high_word(sum));
}

fn read_item(at: u32) -> u64 {
    if parameters.lowest == 0u {
        return join_words(totals_load(at), totals_load(at + 1u));
    }
    let word = items_load(at);
    return u64(select(word, countOneBits(word), parameters.count_bits != 0u));
}

fn write_item(at: u32, sum: u64) {
    if parameters.lowest == 0u {
        totals_store(at, u32(sum));
        totals_store(at + 1u, high_word(sum));
        return;
    }
    items_store(at, u32(sum));
    if parameters.two_words != 0u {
        items_store(at + 1u, high_word(sum));
    }
}
