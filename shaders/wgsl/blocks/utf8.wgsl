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
