// IEEE 754 arithmetic on floats' bits, rounding to nearest and to even. No bindings, no barriers.
//
// It uses integers alone. Metal and DX12 have no f64, and drivers that do may flush denormals and
// fuse operations; this gives the CPU's result to the last bit on all of them.

struct Format {
    // With the hidden bit.
    digits: u32,
    // Of the last bit of a denormal.
    least_exponent: i32,
    infinity: u64,
    sign: u64,
}

const SINGLE = Format(24u, -149, 0x7f800000lu, 0x80000000lu);

const DOUBLE = Format(53u, -1074, 0x7ff0000000000000lu, 0x8000000000000000lu);

// The magnitude `mantissa * 2^exponent`. The mantissa is below 2^63. If bits were lost it has at
// least 55, and its last is set.
struct Scaled {
    mantissa: u64,
    exponent: i32,
}

fn float_magnitude(bits: u64, format: Format) -> u64 {
    return bits & (format.sign - 1lu);
}

fn float_is_zero(bits: u64, format: Format) -> bool {
    return float_magnitude(bits, format) == 0lu;
}

fn float_is_finite(bits: u64, format: Format) -> bool {
    return float_magnitude(bits, format) < format.infinity;
}

fn float_nan(format: Format) -> u64 {
    return format.infinity | (1lu << (format.digits - 2u));
}

// A mantissa of at most 53 bits gets exactly 53, unless it is zero.
fn normalised(mantissa: u64, exponent: i32) -> Scaled {
    let shift = 53u - bit_length(mantissa);
    return Scaled(mantissa << shift, exponent - i32(shift));
}

fn float_unpack(bits: u64, format: Format) -> Scaled {
    let magnitude = float_magnitude(bits, format);
    let steps = max(magnitude >> (format.digits - 1u), 1lu) - 1lu;
    let mantissa = magnitude - (steps << (format.digits - 1u));
    return normalised(mantissa, format.least_exponent + i32(u32(steps)));
}

// Whether what is left without the last `dropped` bits goes up, with ties to even.
fn rounds_up(mantissa: u64, dropped: u32) -> bool {
    let twice_rest = (mantissa & ((1lu << dropped) - 1lu)) << 1u;
    return (twice_rest | ((mantissa >> dropped) & 1lu)) > (1lu << dropped);
}

// The nearest magnitude. A carry out of the mantissa lands in the exponent, as it should.
fn float_round(value: Scaled, format: Format) -> u64 {
    let spare = i32(bit_length(value.mantissa)) - i32(format.digits);
    let exponent = max(value.exponent + spare, format.least_exponent);
    let shift = exponent - value.exponent;
    let dropped = u32(clamp(shift, 0, 63));
    let kept = (value.mantissa >> dropped) << u32(clamp(-shift, 0, 63));
    let up = rounds_up(value.mantissa, dropped);
    let steps = u64(u32(min(exponent - format.least_exponent, 2047)));
    let bits = min((steps << (format.digits - 1u)) + kept + u64(up), format.infinity);
    return select(bits, 0lu, (value.mantissa == 0lu) | (shift > 63));
}

fn float_add(a: u64, b: u64, format: Format) -> u64 {
    let swap = float_magnitude(a, format) < float_magnitude(b, format);
    let large = select(a, b, swap);
    let small = select(b, a, swap);
    let opposed = ((a ^ b) & format.sign) != 0lu;
    let high = float_unpack(large, format);
    let low = float_unpack(small, format);
    let gap = u32(clamp(high.exponent - low.exponent, 0, 63));
    let aligned = (low.mantissa << 9u) >> gap;
    let addend = aligned | u64((aligned << gap) != (low.mantissa << 9u));
    let total = (high.mantissa << 9u) + select(addend, 0lu - addend, opposed);
    let sign = select(large, a & b, total == 0lu) & format.sign;
    let sum = sign | float_round(Scaled(total, high.exponent - 9), format);
    let special = select(large, float_nan(format), opposed & !float_is_finite(small, format));
    return select(special, sum, float_is_finite(large, format));
}

fn float_subtract(a: u64, b: u64, format: Format) -> u64 {
    return float_add(a, b ^ format.sign, format);
}

// A product or a quotient of `a` and `b`, given which of its factors are zero or infinite.
fn float_finish(a: u64, b: u64, value: Scaled, zero: bool, infinite: bool, format: Format) -> u64 {
    let special = select(0lu, format.infinity, infinite);
    let magnitude = select(float_round(value, format), special, zero | infinite);
    let result = ((a ^ b) & format.sign) | magnitude;
    let has_nan = max(float_magnitude(a, format), float_magnitude(b, format)) > format.infinity;
    return select(result, float_nan(format), has_nan | (zero & infinite));
}

fn float_multiply(a: u64, b: u64, format: Format) -> u64 {
    let x = float_unpack(a, format);
    let y = float_unpack(b, format);
    let product = multiply_halves(x.mantissa << 10u, y.mantissa << 11u);
    let value = Scaled(product.y | u64(product.x != 0lu), x.exponent + y.exponent + 43);
    let zero = float_is_zero(a, format) | float_is_zero(b, format);
    let infinite = !(float_is_finite(a, format) & float_is_finite(b, format));
    return float_finish(a, b, value, zero, infinite, format);
}

// Eleven more bits of a quotient, which is all that a 53-bit remainder has room for.
fn divide_further(so_far: vec2<u64>, divisor: u64) -> vec2<u64> {
    let digit = (so_far.y << 11u) / divisor;
    return vec2((so_far.x << 11u) + digit, (so_far.y << 11u) - digit * divisor);
}

// Of normalised numbers.
fn scaled_ratio(x: Scaled, y: Scaled) -> Scaled {
    let by = max(y.mantissa, 1lu);
    let start = divide_further(divide_further(vec2(0lu, x.mantissa), by), by);
    let end = divide_further(divide_further(divide_further(start, by), by), by);
    return Scaled((end.x << 1u) | u64(end.y != 0lu), x.exponent - y.exponent - 56);
}

fn float_divide(a: u64, b: u64, format: Format) -> u64 {
    let value = scaled_ratio(float_unpack(a, format), float_unpack(b, format));
    let zero = float_is_zero(a, format) | !float_is_finite(b, format);
    let infinite = !float_is_finite(a, format) | float_is_zero(b, format);
    return float_finish(a, b, value, zero, infinite, format);
}

fn float_convert(bits: u64, source: Format, format: Format) -> u64 {
    let sign = select(0lu, format.sign, (bits & source.sign) != 0lu);
    let is_nan = float_magnitude(bits, source) > source.infinity;
    let special = select(format.infinity, float_nan(format), is_nan);
    let rounded = float_round(float_unpack(bits, source), format);
    return sign | select(special, rounded, float_is_finite(bits, source));
}

// The nearest float to `value / unit`. The unit is positive.
fn float_from_ratio(value: Wide, unit: Wide, format: Format) -> u64 {
    let sign = select(0lu, format.sign, wide_is_negative(value));
    let magnitude = wide_abs(value);
    if wide_equal(unit, Wide(1lu, 0lu)) & (wide_bit_length(magnitude) < 64u) {
        return sign | float_round(Scaled(magnitude.x, 0), format);
    }
    if wide_bit_length(magnitude | unit) <= 53u {
        let ratio = scaled_ratio(normalised(magnitude.x, 0), normalised(unit.x, 0));
        return sign | float_round(ratio, format);
    }
    // One side is scaled so that the quotient has 57 or 58 bits.
    let shift = 57 + i32(wide_bit_length(unit)) - i32(wide_bit_length(magnitude));
    let up = u32(max(shift, 0));
    let moved = wide_shift_left(magnitude, up % 128u);
    let spilled = wide_shift_right(wide_shift_right(magnitude, 1u), 127u - up % 128u);
    let far = up >= 128u;
    let dividend = WideProduct(select(moved, Wide(), far), select(spilled, moved, far));
    let division = wide_long_division(dividend, wide_shift_left(unit, u32(max(-shift, 0))));
    let inexact = u64(!wide_equal(division.remainder, Wide()));
    return sign | float_round(Scaled(division.quotient.x | inexact, -shift), format);
}

// The nearest integer, with ties to even. It saturates, as it does for what is not finite.
fn float_to_integer(bits: u64, format: Format) -> Wide {
    let value = float_unpack(bits, format);
    let dropped = u32(clamp(-value.exponent, 0, 63));
    let kept = value.mantissa >> dropped;
    let up = rounds_up(value.mantissa, dropped);
    let magnitude = wide_shift_left(Wide(kept + u64(up), 0lu), u32(clamp(value.exponent, 0, 74)));
    let fits = float_is_finite(bits, format) & (value.exponent <= 74);
    return select(WIDE_MAX, wide_negate_if(magnitude, (bits & format.sign) != 0lu), fits);
}

// A whole number. A fraction's size is 0 if there is none, 1 below a half, and otherwise 2. The
// magnitude goes up if that reaches `threshold`.
fn float_whole(bits: u64, threshold: u32, format: Format) -> u64 {
    let value = float_unpack(bits, format);
    let dropped = u32(clamp(-value.exponent, 1, 63));
    let fraction = value.mantissa & ((1lu << dropped) - 1lu);
    let size = u32(fraction != 0lu) + u32(fraction >> (dropped - 1u));
    let whole = (value.mantissa >> dropped) + u64(size >= threshold);
    let rounded = (bits & format.sign) | float_round(Scaled(whole, 0), format);
    return select(rounded, bits, (value.exponent >= 0) | !float_is_finite(bits, format));
}

fn float_truncate(bits: u64, format: Format) -> u64 {
    return float_whole(bits, 3u, format);
}

fn float_nearest(bits: u64, format: Format) -> u64 {
    return float_whole(bits, 2u, format);
}

fn float_floor(bits: u64, format: Format) -> u64 {
    return float_whole(bits, select(3u, 1u, (bits & format.sign) != 0lu), format);
}

fn float_ceiling(bits: u64, format: Format) -> u64 {
    return float_whole(bits, select(1u, 3u, (bits & format.sign) != 0lu), format);
}

// Below zero, and not NaN.
fn float_is_negative(bits: u64, format: Format) -> bool {
    return (bits > format.sign) & (bits <= (format.sign | format.infinity));
}

// Of a float that is not negative. One bit of the root for each of 56 turns.
fn float_square_root(bits: u64, format: Format) -> u64 {
    let value = float_unpack(bits, format);
    let odd = u32(value.exponent & 1);
    var rest = value.mantissa << (10u + odd);
    var remainder = 0lu;
    var root = 0lu;
    for (var turn = 0u; turn < 56u; turn++) {
        remainder = (remainder << 2u) | (rest >> 62u);
        rest <<= 2u;
        let goes = remainder > (root << 2u);
        remainder -= select(0lu, (root << 2u) + 1lu, goes);
        root = (root << 1u) | u64(goes);
    }
    let exponent = (value.exponent - i32(odd) - 58) / 2;
    let rounded = float_round(Scaled(root | u64(remainder != 0lu), exponent), format);
    return select(bits, rounded, float_is_finite(bits, format) & !float_is_zero(bits, format));
}

// `(a * 2^shift) % by`, for `a < by < 2^53`. Eleven bits for each turn, so at most 200.
fn shifted_remainder(a: u64, shift: u32, by: u64) -> u64 {
    var remainder = a;
    for (var left = shift; left > 0u; left -= min(left, 11u)) {
        remainder = (remainder << min(left, 11u)) % by;
    }
    return remainder;
}

// Has the sign of `a`, and is exact.
fn float_remainder(a: u64, b: u64, format: Format) -> u64 {
    if !float_is_finite(a, format) | (float_magnitude(b, format) > format.infinity) | float_is_zero(b, format) {
        return float_nan(format);
    }
    if float_magnitude(a, format) < float_magnitude(b, format) {
        return a;
    }
    let x = float_unpack(a, format);
    let y = float_unpack(b, format);
    let rest = shifted_remainder(x.mantissa % y.mantissa, u32(x.exponent - y.exponent), y.mantissa);
    return (a & format.sign) | float_round(Scaled(rest, y.exponent), format);
}
