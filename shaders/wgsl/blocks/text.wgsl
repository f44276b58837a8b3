// UTF-8 text in SELF, as a `Text`: where its bytes start, and how many there are. No barriers.
// Loops are bounded by the length, which every text's class bounds.

// Bytes `4 * index` on, the first one lowest, with zeros past the end.
fn SELF_text_word(text: Text, index: u32) -> u32 {
    if 4u * index >= text.y {
        return 0u;
    }
    let bytes = min(text.y - 4u * index, 4u);
    let first = text.x + 4u * index;
    let shift = first % 4u * 8u;
    let high = (SELF_load((first + bytes - 1u) / 4u) << 1u) << (31u - shift);
    return ((SELF_load(first / 4u) >> shift) | high) & (0xffffffffu >> (32u - 8u * bytes));
}

// Byte `at`, which the text has.
fn SELF_byte(text: Text, at: u32) -> u32 {
    return (SELF_load((text.x + at) / 4u) >> ((text.x + at) % 4u * 8u)) & 0xffu;
}

// `count` bytes from byte `first`, up to 8, with zeros past the end.
fn SELF_text_piece(text: Text, first: u32, count: u32) -> u64 {
    let piece = Text(text.x + first, min(text.y - min(text.y, first), count));
    return join_words(SELF_text_word(piece, 0u), SELF_text_word(piece, 1u));
}

// Text `index` of the `TextTable` that starts at word `table`.
fn SELF_entry(table: u32, index: u32) -> Text {
    return Text(4u * table + SELF_load(table + 2u * index), SELF_load(table + 2u * index + 1u));
}

fn SELF_characters(text: Text) -> u32 {
    var count = text.y;
    for (var index = 0u; 4u * index < text.y; index++) {
        count -= countOneBits(continuations(SELF_text_word(text, index)));
    }
    return count;
}

// The bytes that the first `characters` characters take.
fn SELF_prefix_bytes(text: Text, characters: u32) -> u32 {
    var left = characters;
    for (var index = 0u; 4u * index < text.y && characters < text.y; index++) {
        var starts = ~continuations(SELF_text_word(text, index)) & 0x80808080u;
        if left < countOneBits(starts) {
            starts &= starts - u32(left > 0u);
            starts &= starts - u32(left > 1u);
            starts &= starts - u32(left > 2u);
            return min(4u * index + firstTrailingBit(starts) / 8u, text.y);
        }
        left -= countOneBits(starts);
    }
    return text.y;
}

fn SELF_substring(text: Text, skip: u32, take: u32) -> Text {
    let skipped = SELF_prefix_bytes(text, skip);
    let rest = Text(text.x + skipped, text.y - skipped);
    return Text(rest.x, SELF_prefix_bytes(rest, take));
}

// LIKE, by the Shift-And automaton: one pass, with no going back. `Pattern` in the generator
// describes `shape` and the table that starts at word `table` of the constants.
fn SELF_like(text: Text, table: u32, shape: vec4<u32>) -> bool {
    let settled = shape.z & shape.x;
    var state = 1u;
    for (var at = text.x & ~3u; at < text.x + text.y; at += 4u) {
        let word = SELF_load(at / 4u);
        // Bytes before the text wrap around, and so fail the test too.
        let inside = vec4(at - text.x) + vec4(0u, 1u, 2u, 3u) < vec4(text.y);
        state = select(state, like_step(state, word, table, shape), inside.x);
        state = select(state, like_step(state, word >> 8u, table, shape), inside.y);
        state = select(state, like_step(state, word >> 16u, table, shape), inside.z);
        state = select(state, like_step(state, word >> 24u, table, shape), inside.w);
        if (state == 0u) | ((state & settled) != 0u) {
            break;
        }
    }
    return (state & shape.z) != 0u;
}

// ILIKE, with a pattern in ASCII. Two other characters are a case of an ASCII letter, the long s and
// the Kelvin sign: when one ends, its letter is taken in its place.
fn SELF_like_any_case(text: Text, table: u32, shape: vec4<u32>) -> bool {
    var state = 1u;
    var before_character = 1u;
    var recent = 0u;
    for (var at = 0u; at < text.y; at++) {
        let byte = SELF_byte(text, at);
        before_character = select(state, before_character, (byte & 0xc0u) == 0x80u);
        recent = ((recent << 8u) | byte) & 0xffffffu;
        let letter = select(select(0u, 0x6bu, recent == 0xe284aau), 0x73u, (recent & 0xffffu) == 0xc5bfu);
        let is_letter = letter != 0u;
        state = like_step(select(state, before_character, is_letter), select(byte, letter, is_letter), table, shape);
    }
    return (state & shape.z) != 0u;
}
