// The row loop of every generated kernel. It calls five generated functions: `open_tile`,
// `open_block`, `run_block`, `close_invocation` and `close_tile`.
//
// A block is 1,024 rows in 32 lanes of 32 slots. An invocation takes one lane of several blocks,
// so neighbours read neighbouring words, and it keeps that lane's surviving rows as one mask.

var<private> span: Span;
// The current block within its slabs, and this invocation's lane of it.
var<private> block: u32;
var<private> lane: u32;
// The row in slot 0, counted from the start of the span.
var<private> lane_row: u32;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(workgroup_id) tile: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    span = spans[tile.y];
    let first = tile.x * span.tile_blocks;
    let end = min(first + span.tile_blocks, (span.rows + BLOCK_ROWS - 1u) / BLOCK_ROWS);
    // The whole workgroup leaves, so no barrier is left waiting.
    if first >= end {
        return;
    }
    open_tile_status(invocation);
    open_tile(invocation);
    // Workgroup memory is cleared before anyone adds to it.
    workgroupBarrier();

    lane = invocation % LANES;
    for (var index = first + invocation / LANES; index < end; index += WORKGROUP_SIZE / LANES) {
        block = span.first_block + index;
        lane_row = index * BLOCK_ROWS + lane;
        open_block();
        run_block(slots_with_rows(span.rows - index * BLOCK_ROWS));
    }

    close_invocation();
    // Everyone has added to workgroup memory before anyone reads it.
    workgroupBarrier();
    close_tile(invocation);
    close_tile_status(invocation, span.round == 0u);
    report(span.tile_blocks / 8u + 1u);
}

// The slots of this lane that hold a row, in a block that has `rows` or more.
fn slots_with_rows(rows: u32) -> u32 {
    let held = (min(rows, BLOCK_ROWS) + LANES - 1u - lane) / LANES;
    let bytes = (vec4(1u) << ((vec4(held) + vec4(3u, 2u, 1u, 0u)) / 4u)) - 1u;
    return bytes.x | (bytes.y << 16u) | (bytes.z << 8u) | (bytes.w << 24u);
}

// Slots follow the FastLanes order: a lane's rows lie in slots 0, 16, 8, 24, 1, 17 and so on.
fn row_in_span(slot: u32) -> u32 {
    return lane_row + LANES * (4u * (slot & 7u) + ((slot >> 2u) & 2u) + (slot >> 4u));
}

fn row_position(slot: u32) -> u64 {
    return join_words(span.position_low, span.position_high) + u64(row_in_span(slot));
}

fn row_ordinal(slot: u32) -> u32 {
    return span.ordinal + row_in_span(slot);
}
