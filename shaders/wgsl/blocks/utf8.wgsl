// What the text blocks share. `like_step` needs `constants`. No barriers.

// The first byte and the length, in a memory that the generator keeps track of.
alias Text = vec2<u32>;

// The top bit of each byte that continues a character.
fn continuations(word: u32) -> u32 {
    return word & ~(word << 1u) & 0x80808080u;
}

// Takes the low byte of `word`. A state stays while a `%` follows it, and after a `_` until the
// character ends.
fn like_step(state: u32, word: u32, table: u32, shape: vec4<u32>) -> u32 {
    let stays = select(shape.x, shape.x | shape.y, (word & 0xc0u) == 0x80u);
    return ((state << 1u) & constants_load(table + (word & 0xffu))) | (state & stays);
}

const SPACE = 0x20u;
const PLUS = 0x2bu;
const MINUS = 0x2du;
const POINT = 0x2eu;
const ZERO = 0x30u;
const COLON = 0x3au;
// The bit that an ASCII letter has in lower case.
const LOWER_CASE = 0x20u;

fn is_space(byte: u32) -> bool {
    return (byte == SPACE) | (byte - 9u < 5u);
}

// What `YYYY-MM-DD HH:MM:SS.ffffff` has at this byte, or 0 for a digit.
fn moment_separator(at: u32) -> u32 {
    let of_date = select(select(0u, SPACE, at == 10u), MINUS, (at == 4u) | (at == 7u));
    return select(select(of_date, POINT, at == 19u), COLON, (at == 13u) | (at == 16u));
}
