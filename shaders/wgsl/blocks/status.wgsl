// What a kernel tells the host: row counts, failures, and room taken in its output.
// Needs `status`. Every invocation must reach `open_tile_status` before a barrier and
// `close_tile_status` after one; counts pass through workgroup memory in between.

var<workgroup> tile_status: array<atomic<u32>, STATUS_WORDS>;

// The greatest failure code that one of this invocation's rows has raised.
var<private> failure: u32;

// Whether a hash table had no room for one of this invocation's rows.
var<private> table_full: bool;

fn open_tile_status(invocation: u32) {
    if invocation < STATUS_WORDS {
        atomicStore(&tile_status[invocation], 0u);
    }
}

fn add_count(word: u32, rows: u32) {
    if rows != 0u {
        atomicAdd(&tile_status[word], rows);
    }
}

// For what is counted after the last barrier.
fn add_late_count(word: u32, rows: u32) {
    if rows != 0u {
        atomicAdd(&status[word], rows);
    }
}

fn close_tile_status(invocation: u32, counts: bool) {
    if counts && invocation < STATUS_WORDS {
        let total = atomicLoad(&tile_status[invocation]);
        if total != 0u {
            atomicAdd(&status[invocation], total);
        }
    }
}

fn fail_if(failed: bool, code: u32) {
    failure = max(failure, select(0u, code, failed));
}

// Once a table is full the work will be done again, so later tiles need not search it.
fn notice_full_table() {
    table_full = atomicLoad(&status[STATUS_TABLE_FULL]) != 0u;
}

// An invocation's last act. Lavapipe 22 gives a shader one budget for all its loops and then
// ends each after one turn, so a loop of `turns` (two or more) shows whether that has happened.
fn report(turns: u32) {
    var trail = 1u;
    for (var turn = 0u; turn < turns; turn++) {
        trail <<= 1u;
    }
    if trail != (1u << turns) {
        atomicStore(&status[STATUS_CUT_SHORT], 1u);
    }
    if table_full {
        atomicStore(&status[STATUS_TABLE_FULL], 1u);
    }
    if failure != 0u {
        atomicMax(&status[STATUS_FAILURE], failure);
    }
}

var<private> next_output_row: u32;

// Takes room for all of a lane's surviving rows with one atomic.
fn reserve_output(live: u32) {
    if live != 0u {
        next_output_row = atomicAdd(&status[STATUS_APPENDED], countOneBits(live));
    }
}

fn take_output_row() -> u32 {
    next_output_row++;
    return next_output_row - 1u;
}
