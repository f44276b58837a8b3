// The second half of a radix pass: moves each tile of `entries` to `moved`, keeping the order of
// equal digits. `counts` says where they belong.
//
// The tile is first put in order in workgroup memory, so that neighbours write neighbouring
// words. Every invocation reaches every barrier, and each also keeps the books of one digit.

const MASK_WORDS = RADIX / 32u;

const TURNS = RADIX_TILE / RADIX;

// First, for each digit, a bit for each invocation that has it. Then the tile's entries in order.
var<workgroup> board: array<atomic<u32>, RADIX_TILE>;

// How many of each digit have been met; in the end, how many entries have a smaller one.
var<workgroup> tally: array<u32, RADIX>;

var<workgroup> sixteens: array<u32, 16>;

@compute @workgroup_size(RADIX)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = group.y * MAX_GRID + group.x;
    if tile >= parameters.tiles {
        return;
    }
    let first = tile * RADIX_TILE;
    // For each of this invocation's entries: how many of its digit come before it, and the digit.
    var ranks: array<u32, TURNS>;
    var met = 0u;
    for (var turn = 0u; turn < TURNS; turn++) {
        tally[invocation] = met;
        for (var word = 0u; word < MASK_WORDS; word++) {
            atomicStore(&board[word * RADIX + invocation], 0u);
        }
        workgroupBarrier();
        let digit = digit_at(first + turn * RADIX + invocation);
        atomicOr(&board[invocation / 32u * RADIX + digit], 1u << (invocation % 32u));
        workgroupBarrier();
        ranks[turn] = (tally[digit] + holders_before(digit, invocation)) * RADIX + digit;
        met += holders_before(invocation, RADIX);
        workgroupBarrier();
    }

    let smaller = total_before(invocation, met);
    tally[invocation] = smaller;
    workgroupBarrier();
    for (var turn = 0u; turn < TURNS; turn++) {
        let place = tally[ranks[turn] % RADIX] + ranks[turn] / RADIX;
        atomicStore(&board[place], first + turn * RADIX + invocation);
    }
    workgroupBarrier();
    // From a place in the tile to one in `moved`.
    tally[invocation] = counts_load(invocation * parameters.tiles + tile) - smaller;
    workgroupBarrier();
    for (var place = invocation; place < min(RADIX_TILE, parameters.count - first); place += RADIX) {
        let entry = atomicLoad(&board[place]);
        let to = tally[digit_at(entry)] + place;
        moved_store(2u * to, entries_load(2u * entry));
        moved_store(2u * to + 1u, entries_load(2u * entry + 1u));
    }
}

// Past the end it is the greatest, which leaves those places last in their tile.
fn digit_at(entry: u32) -> u32 {
    let word = entries_load(2u * min(entry, parameters.count - 1u));
    return select(RADIX - 1u, (word >> parameters.shift) % RADIX, entry < parameters.count);
}

// How many invocations below `end` have `digit` in this turn.
fn holders_before(digit: u32, end: u32) -> u32 {
    var holders = 0u;
    for (var word = 0u; word < MASK_WORDS; word++) {
        let partly = select(0u, (1u << (end % 32u)) - 1u, word == end / 32u);
        let wanted = select(partly, 0xffffffffu, word < end / 32u);
        holders += countOneBits(atomicLoad(&board[word * RADIX + digit]) & wanted);
    }
    return holders;
}

// The sum of `value` over the invocations below this one. It uses `tally`, and has barriers.
fn total_before(invocation: u32, value: u32) -> u32 {
    tally[invocation] = value;
    workgroupBarrier();
    var total = 0u;
    for (var other = invocation & ~15u; other < invocation; other++) {
        total += tally[other];
    }
    if invocation % 16u == 15u {
        sixteens[invocation / 16u] = total + value;
    }
    workgroupBarrier();
    for (var other = 0u; other < invocation / 16u; other++) {
        total += sixteens[other];
    }
    return total;
}
