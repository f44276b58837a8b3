// Floats as integers that order and equal as SQL says: -0 is 0, and NaN is one value, the
// greatest. All on bits, since drivers flush denormals and disagree about NaN. No bindings.

fn float_key_32(bits: i32) -> i32 {
    let magnitude = bits & 0x7fffffff;
    let key = select(magnitude, ~magnitude, (bits < 0) & (magnitude != 0));
    return select(key, 0x7fc00000, magnitude > 0x7f800000);
}

fn float_from_key_32(key: i32) -> i32 {
    return select(key, key ^ 0x7fffffff, key < 0);
}

fn float_key_64(bits: i64) -> i64 {
    let magnitude = bits & 0x7fffffffffffffffli;
    let key = select(magnitude, ~magnitude, (bits < 0li) & (magnitude != 0li));
    return select(key, 0x7ff8000000000000li, magnitude > 0x7ff0000000000000li);
}

fn float_from_key_64(key: i64) -> i64 {
    return select(key, key ^ 0x7fffffffffffffffli, key < 0li);
}
