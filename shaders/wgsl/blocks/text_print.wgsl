// Casts to text, as `exec::TextColumn` prints. Each writes from the last byte to the first into the
// private array SELF, of `PRINTED_WORDS` words. No barriers.

// Puts a byte before `text`.
fn SELF_prepend(text: Text, byte: u32) -> Text {
    let at = text.x - 1u;
    let shift = at % 4u * 8u;
    SELF_store(at / 4u, (SELF_load(at / 4u) & ~(0xffu << shift)) | (byte << shift));
    return Text(at, text.y + 1u);
}

// Puts the last `count` digits of `number` before `text`.
fn SELF_prepend_digits(text: Text, number: u32, count: u32) -> Text {
    var longer = text;
    var rest = number;
    for (var turn = 0u; turn < count; turn++) {
        longer = SELF_prepend(longer, ZERO + rest % 10u);
        rest /= 10u;
    }
    return longer;
}

// `value` over ten to the `scale`, which is at most 38.
fn SELF_print_number(value: Wide, scale: u32) -> Text {
    var text = Text(4u * PRINTED_WORDS, 0u);
    var rest = wide_abs(value);
    for (var place = 0u; (place <= scale) | ((rest.x | rest.y) != 0lu); place++) {
        if (place == scale) & (scale > 0u) {
            text = SELF_prepend(text, POINT);
        }
        let middle = ((rest.y % 10lu) << 32u) | (rest.x >> 32u);
        let low = ((middle % 10lu) << 32u) | (rest.x & 0xfffffffflu);
        text = SELF_prepend(text, ZERO + u32(low % 10lu));
        rest = Wide(((middle / 10lu) << 32u) | (low / 10lu), rest.y / 10lu);
    }
    if wide_is_negative(value) {
        text = SELF_prepend(text, MINUS);
    }
    return text;
}

fn SELF_prepend_date(text: Text, days: i32) -> Text {
    let date = civil(days);
    let day = SELF_prepend(SELF_prepend_digits(text, date.day, 2u), MINUS);
    let month = SELF_prepend(SELF_prepend_digits(day, date.month, 2u), MINUS);
    return SELF_prepend_digits(month, date.year, 4u);
}

fn SELF_print_date(days: i32) -> Text {
    return SELF_prepend_date(Text(4u * PRINTED_WORDS, 0u), days);
}

fn SELF_print_timestamp(micros: i64) -> Text {
    // Counted from the year 1, so that none is negative.
    let since = u64(micros + 719162li * MICROS_PER_DAY);
    let seconds = u32(since % u64(MICROS_PER_DAY) / 1000000lu);
    let fraction = u32(since % 1000000lu);
    var text = Text(4u * PRINTED_WORDS, 0u);
    if fraction != 0u {
        text = SELF_prepend(SELF_prepend_digits(text, fraction, 6u), POINT);
    }
    text = SELF_prepend(SELF_prepend_digits(text, seconds % 60u, 2u), COLON);
    text = SELF_prepend(SELF_prepend_digits(text, seconds / 60u % 60u, 2u), COLON);
    text = SELF_prepend(SELF_prepend_digits(text, seconds / 3600u, 2u), SPACE);
    return SELF_prepend_date(text, i32(u32(since / u64(MICROS_PER_DAY))) - 719162);
}

// `true` and `false` are spelled with their first letter lowest.
fn SELF_print_bool(value: bool) -> Text {
    SELF_store(0u, select(0x736c6166u, 0x65757274u, value));
    SELF_store(1u, 0x65u);
    return Text(0u, 5u - u32(value));
}
