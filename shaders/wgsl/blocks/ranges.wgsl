// Questions about a range of the items in SELF, each in at most 32 turns. No barriers.

// Items are signed, of 1, 2 or 4 `words`.
fn SELF_item(index: u32, words: u32) -> Wide {
    let at = index * words;
    if words == 1u {
        return wide_from(i64(i32(SELF_load(at))));
    }
    let low = join_words(SELF_load(at), SELF_load(at + 1u));
    if words == 2u {
        return wide_from(i64(low));
    }
    return Wide(low, join_words(SELF_load(at + 2u), SELF_load(at + 3u)));
}

// The first of these ascending items that is not below `wanted`, or `end` if there is none.
fn SELF_bound(wanted: Wide, first: u32, end: u32, words: u32, past_equals: bool) -> u32 {
    var low = first;
    var high = end;
    while low < high {
        let middle = (low + high) / 2u;
        let item = SELF_item(middle, words);
        let before = wide_less(item, wanted) | (past_equals & wide_equal(item, wanted));
        low = select(low, middle + 1u, before);
        high = select(middle, high, before);
    }
    return low;
}

fn SELF_fold_item(so_far: Wide, index: u32, words: u32, sums_doubles: bool) -> Wide {
    let item = SELF_item(index, words);
    if sums_doubles {
        return Wide(float_add(so_far.x, item.x, DOUBLE), 0lu);
    }
    return select(so_far, item, wide_less(so_far, item));
}

// Folds a range of a tree's leaves into `start`. Item `i` is the fold of items `2i` and `2i + 1`.
fn SELF_fold_range(start: Wide, first: u32, end: u32, words: u32, sums_doubles: bool) -> Wide {
    var so_far = start;
    for (var ends = vec2(first, end); ends.x < ends.y; ends = (ends + vec2(1u, 0u)) / 2u) {
        if ends.x % 2u == 1u {
            so_far = SELF_fold_item(so_far, ends.x, words, sums_doubles);
        }
        if ends.y % 2u == 1u {
            so_far = SELF_fold_item(so_far, ends.y - 1u, words, sums_doubles);
        }
    }
    return so_far;
}
