// Casts from a text in SELF, each to a reading (`reading.wgsl`). They know the usual spellings of
// `borrowed::cast`, and leave the rest undecided. No barriers.

// Without the ASCII spaces at its ends.
fn SELF_trimmed(text: Text) -> Text {
    var rest = text;
    while rest.y > 0u {
        let first = is_space(SELF_byte(rest, 0u));
        if !(first | is_space(SELF_byte(rest, rest.y - 1u))) {
            break;
        }
        rest = Text(rest.x + u32(first), rest.y - 1u);
    }
    return rest;
}

// The number times ten to the `scale`, rounded half away from zero.
fn SELF_read_number(written: Text, scale: u32, takes_point: bool) -> Wide {
    let text = SELF_trimmed(written);
    let sign = SELF_text_word(text, 0u) & 0xffu;
    var magnitude = Wide();
    var has_digits = false;
    var has_point = false;
    var rounds_up = false;
    var places = 0u;
    for (var at = u32((sign == MINUS) | (sign == PLUS)); at < text.y; at++) {
        let byte = SELF_byte(text, at);
        let digit = byte - ZERO;
        if digit < 10u {
            places += u32(has_point);
            magnitude = select(magnitude, append_digit(magnitude, digit), places <= scale);
            rounds_up |= (places == scale + 1u) & (digit >= 5u);
            has_digits = true;
        } else if (byte == POINT) & takes_point & !has_point {
            has_point = true;
        } else {
            // It may start an exponent, or one of Unicode's spaces.
            let is_exponent = ((byte | LOWER_CASE) == 0x65u) & takes_point & has_digits;
            return select(WIDE_MAX, UNDECIDED, is_exponent | (byte >= 0x80u));
        }
    }
    let number = finish_number(magnitude, scale - min(places, scale), rounds_up, sign == MINUS);
    return select(WIDE_MAX, number, has_digits);
}

// `YYYY-MM-DD`, perhaps with `HH:MM:SS` and up to six more places: as days, or as microseconds.
fn SELF_read_moment(written: Text, as_days: bool) -> Wide {
    let text = SELF_trimmed(written);
    if (text.y != 10u) & (text.y != 19u) & ((text.y < 21u) | (text.y > 26u)) {
        return select(UNDECIDED, WIDE_MAX, text.y == 0u);
    }
    // The twenty digits are read as two decimal numbers, with zeros for those that are missing.
    var date = 0u;
    var time = 0lu;
    var is_usual = true;
    for (var at = 0u; at < 26u; at++) {
        let separator = moment_separator(at);
        var byte = select(separator, ZERO, separator == 0u);
        if at < text.y {
            byte = SELF_byte(text, at);
        }
        if separator != 0u {
            is_usual &= (byte == separator) | ((at == 10u) & (byte == 0x54u));
        } else {
            is_usual &= byte - ZERO < 10u;
            date = select(date, 10u * date + byte - ZERO, at < 10u);
            time = select(10lu * time + u64(byte - ZERO), 0lu, at < 10u);
        }
    }
    let day = vec3(date / 10000u, date / 100u % 100u, date % 100u);
    let days = days_of(day);
    let same = civil(days);
    let clock = u32(time / 1000000lu);
    let parts = vec3(clock / 10000u, clock / 100u % 100u, clock % 100u);
    is_usual &= (day.x > 0u) & all(day == vec3(same.year, same.month, same.day)) & all(parts < vec3(24u, 60u, 60u));
    let micros = u64(3600u * parts.x + 60u * parts.y + parts.z) * 1000000lu + time % 1000000lu;
    let value = select(i64(days) * MICROS_PER_DAY + i64(micros), i64(days), as_days);
    return select(UNDECIDED, wide_from(value), is_usual);
}

// `1`, `on`, and any start of `true` or `yes`; or `0`, `of`, `off`, and any start of `false` or `no`.
fn SELF_read_bool(written: Text) -> Wide {
    let text = SELF_trimmed(written);
    if text.y - 1u >= 5u {
        return select(UNDECIDED, WIDE_MAX, text.y == 0u);
    }
    let bytes = SELF_text_piece(text, 0u, 5u);
    let kept = (1lu << (8u * text.y)) - 1lu;
    let lower = (bytes | 0x2020202020lu) & kept;
    let is_true = (lower == (0x65757274lu & kept)) | (lower == (0x736579lu & kept)) | (lower == 0x6e6flu);
    let is_off = (lower == 0x666flu) | (lower == 0x66666flu);
    let is_false = (lower == (0x65736c6166lu & kept)) | (lower == (0x6f6elu & kept)) | is_off;
    let is_digit = (text.y == 1u) & ((bytes | 1lu) == 0x31lu);
    return select(UNDECIDED, Wide(u64(is_true | (bytes == 0x31lu)), 0lu), is_true | is_false | is_digit);
}
