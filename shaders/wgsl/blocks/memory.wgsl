// Word access to one binding, SELF. Other blocks reach memory only through these names, so they
// serve a plain binding, an atomic one, workgroup memory and a split table alike.

fn SELF_load(at: u32) -> u32 {
    return SELF[at];
}

fn SELF_store(at: u32, word: u32) {
    SELF[at] = word;
}
