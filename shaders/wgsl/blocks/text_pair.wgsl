// Operations on a text in LEFT and another in RIGHT, which may be the same memory. No barriers.

// Negative, zero or positive, as `left` sorts before, with or after `right`, by bytes.
fn SELF_compare(left: Text, right: Text) -> i32 {
    for (var index = 0u; 4u * index < min(left.y, right.y); index++) {
        let a = LEFT_text_word(left, index);
        let b = RIGHT_text_word(right, index);
        if a != b {
            let shift = firstTrailingBit(a ^ b) & ~7u;
            return i32((a >> shift) & 0xffu) - i32((b >> shift) & 0xffu);
        }
    }
    return i32(left.y) - i32(right.y);
}

// Whether `text` is among the `count` ascending texts that RIGHT lists from word `list`.
fn SELF_listed(text: Text, list: u32, count: u32) -> bool {
    var low = 0u;
    var high = count;
    while low < high {
        let middle = (low + high) / 2u;
        let order = SELF_compare(text, RIGHT_entry(list, middle));
        if order == 0 {
            return true;
        }
        low = select(low, middle + 1u, order > 0);
        high = select(high, middle, order < 0);
    }
    return false;
}

// Writes `text` at word `at` of RIGHT: its length, then its bytes.
fn SELF_copy(text: Text, at: u32) {
    RIGHT_store(at, text.y);
    for (var index = 0u; 4u * index < text.y; index++) {
        RIGHT_store(at + 1u + index, LEFT_text_word(text, index));
    }
}
