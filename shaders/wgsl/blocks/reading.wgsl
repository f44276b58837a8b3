// What casts share whose result may be an error, and the one from a float. No bindings, no barriers.
//
// A reading is a `Wide`: the value, or one past every type's limit where the cast is an error, or
// `UNDECIDED` where only the host can tell.

const UNDECIDED = Wide(0lu, 0x8000000000000000lu);

fn wide_times_ten(a: Wide) -> Wide {
    return wide_add(wide_shift_left(a, 3u), wide_shift_left(a, 1u));
}

// Of a magnitude. It saturates.
fn append_digit(a: Wide, digit: u32) -> Wide {
    return select(WIDE_MAX, wide_add(wide_times_ten(a), Wide(u64(digit), 0lu)), a.y < 0x0ccccccccccccccclu);
}

// The reading of a number of which `magnitude` has the digits, but for some `zeros` at its end.
fn finish_number(magnitude: Wide, zeros: u32, rounds_up: bool, negative: bool) -> Wide {
    var value = wide_add_saturating(magnitude, Wide(u64(rounds_up), 0lu));
    for (var turn = 0u; turn < zeros; turn++) {
        value = append_digit(value, 0u);
    }
    return wide_negate_if(value, negative);
}

// The integer with the most zeros at its end that is nearer to `value` than `below` and `above`
// quarters, on those sides. The value is below 2^60.
fn roundest_integer(value: u64, below: u64, above: u64) -> u64 {
    var roundest = value;
    for (var unit = 10lu; unit <= 1000000000000000000lu; unit *= 10lu) {
        let rest = value % unit;
        let down = 4lu * rest < below;
        let up = 4lu * (unit - rest) < above;
        if !(down | up) {
            break;
        }
        roundest = value - rest + select(0lu, unit, up & (!down | (2lu * rest >= unit)));
    }
    return roundest;
}

// A float times ten to the `scale`, rounded half away from zero from the fewest digits that tell it
// from its neighbours. Those come one at a time, as in Steele and White's free-format printing.
fn float_to_decimal(bits: u64, format: Format, scale: u32) -> Wide {
    let value = float_unpack(bits, format);
    let mantissa = value.mantissa >> (53u - format.digits);
    let exponent = value.exponent + i32(53u - format.digits);
    let negative = (bits & format.sign) != 0lu;
    if !float_is_finite(bits, format) {
        return WIDE_MAX;
    }
    // Such a float is below half of ten to the -20.
    if (mantissa == 0lu) | ((exponent < -120) & (scale <= 20u)) {
        return Wide();
    }
    if (exponent < -120) | (exponent + i32(format.digits) > 60) {
        return UNDECIDED;
    }
    // Margins count quarters of the last bit. Below a power of two the neighbour is twice as near.
    let below = select(2lu, 1lu, mantissa == (1lu << (format.digits - 1u)));
    if exponent >= 0 {
        // A tie between two floats is read as the even one.
        let shift = u32(exponent);
        let even = ~mantissa & 1lu;
        let whole = roundest_integer(mantissa << shift, (below << shift) + even, (2lu << shift) + even);
        return finish_number(Wide(whole, 0lu), scale, false, negative);
    }
    let point = u32(2 - exponent);
    let one = wide_shift_left(Wide(1lu, 0lu), point);
    let fraction = wide_subtract(one, Wide(1lu, 0lu));
    var rest = Wide(mantissa << 2u, 0lu);
    var margin = Wide(below, 0lu);
    var digits = 0lu;
    for (var places = 0u; places <= scale + 1u; places++) {
        digits = 10lu * digits + wide_shift_right(rest, point).x;
        rest &= fraction;
        let down = wide_below(rest, margin);
        let up = wide_below(one, wide_add(rest, wide_shift_left(margin, 2u - u32(below))));
        digits += u64(up & (!down | !wide_below(wide_shift_left(rest, 1u), one)));
        if (down | up) & (places <= scale) {
            return finish_number(Wide(digits, 0lu), scale - places, false, negative);
        }
        rest = wide_times_ten(rest);
        margin = wide_times_ten(margin);
    }
    return wide_negate_if(Wide((digits + 5lu) / 10lu, 0lu), negative);
}
