// 128-bit integers in two's complement. No bindings, no barriers.
//
// A saturating operation gives the greatest value when its result does not fit, whatever the
// sign. That is past every SQL type's limit, so the caller's one range check catches it.

// The low half, then the high half.
alias Wide = vec2<u64>;

const WIDE_MAX = Wide(0xfffffffffffffffflu, 0x7ffffffffffffffflu);

struct WideProduct {
    low: Wide,
    high: Wide,
}

struct WideDivision {
    quotient: Wide,
    remainder: Wide,
}

fn wide_from(value: i64) -> Wide {
    return Wide(u64(value), u64(value >> 63u));
}

fn wide_is_negative(a: Wide) -> bool {
    return i64(a.y) < 0li;
}

fn wide_equal(a: Wide, b: Wide) -> bool {
    return (a.x == b.x) & (a.y == b.y);
}

fn wide_less(a: Wide, b: Wide) -> bool {
    return (i64(a.y) < i64(b.y)) | ((a.y == b.y) & (a.x < b.x));
}

// As unsigned numbers.
fn wide_below(a: Wide, b: Wide) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn wide_add(a: Wide, b: Wide) -> Wide {
    let low = a.x + b.x;
    return Wide(low, a.y + b.y + u64(low < a.x));
}

fn wide_subtract(a: Wide, b: Wide) -> Wide {
    return Wide(a.x - b.x, a.y - b.y - u64(a.x < b.x));
}

fn wide_negate_if(a: Wide, negate: bool) -> Wide {
    return select(a, wide_subtract(Wide(), a), negate);
}

fn wide_abs(a: Wide) -> Wide {
    return wide_negate_if(a, wide_is_negative(a));
}

// For shifts below 128. Zeros come in.
fn wide_shift_right(a: Wide, shift: u32) -> Wide {
    let part = shift % 64u;
    let near = Wide((a.x >> part) | ((a.y << 1u) << (63u - part)), a.y >> part);
    return select(near, Wide(near.y, 0lu), shift >= 64u);
}

// For shifts below 128.
fn wide_shift_left(a: Wide, shift: u32) -> Wide {
    let part = shift % 64u;
    let near = Wide(a.x << part, (a.y << part) | ((a.x >> 1u) >> (63u - part)));
    return select(near, Wide(0lu, near.x), shift >= 64u);
}

fn wide_bit_length(a: Wide) -> u32 {
    return select(bit_length(a.x), 64u + bit_length(a.y), a.y != 0lu);
}

fn multiply_halves(a: u64, b: u64) -> Wide {
    let half = 0xfffffffflu;
    let low = (a & half) * (b & half);
    let cross = (a >> 32u) * (b & half) + (low >> 32u);
    let middle = (a & half) * (b >> 32u) + (cross & half);
    let high = (a >> 32u) * (b >> 32u) + (cross >> 32u) + (middle >> 32u);
    return Wide((middle << 32u) | (low & half), high);
}

fn wide_multiply(a: Wide, b: Wide) -> Wide {
    let low = multiply_halves(a.x, b.x);
    return Wide(low.x, low.y + a.x * b.y + a.y * b.x);
}

// All 256 bits, of unsigned numbers.
fn wide_product(a: Wide, b: Wide) -> WideProduct {
    let low = multiply_halves(a.x, b.x);
    let cross = wide_add(multiply_halves(a.y, b.x), Wide(low.y, 0lu));
    let middle = wide_add(multiply_halves(a.x, b.y), Wide(cross.x, 0lu));
    let carried = wide_add(Wide(cross.y, 0lu), Wide(middle.y, 0lu));
    return WideProduct(Wide(low.x, middle.x), wide_add(multiply_halves(a.y, b.y), carried));
}

fn wide_add_saturating(a: Wide, b: Wide) -> Wide {
    let sum = wide_add(a, b);
    return select(sum, WIDE_MAX, i64((a.y ^ sum.y) & (b.y ^ sum.y)) < 0li);
}

fn wide_subtract_saturating(a: Wide, b: Wide) -> Wide {
    let difference = wide_subtract(a, b);
    return select(difference, WIDE_MAX, i64((a.y ^ b.y) & (a.y ^ difference.y)) < 0li);
}

fn wide_multiply_saturating(a: Wide, b: Wide) -> Wide {
    let product = wide_product(wide_abs(a), wide_abs(b));
    let fits = wide_equal(product.high, Wide()) & !wide_is_negative(product.low);
    return select(WIDE_MAX, wide_negate_if(product.low, i64(a.y ^ b.y) < 0li), fits);
}

// Unsigned long division, a turn for each bit that the quotient can have, so at most 128. The
// divisor must be above the dividend's high part, and at most 2^127.
fn wide_long_division(dividend: WideProduct, divisor: Wide) -> WideDivision {
    let short = wide_equal(dividend.high, Wide());
    if short & ((dividend.low.y | divisor.y) == 0lu) {
        let quotient = dividend.low.x / divisor.x;
        return WideDivision(Wide(quotient, 0lu), Wide(dividend.low.x - quotient * divisor.x, 0lu));
    }
    // `bits` gives up the dividend at its top and takes in the quotient at its bottom.
    var remainder = dividend.high;
    var bits = dividend.low;
    var turns = 128u;
    if short {
        let needed = i32(wide_bit_length(bits)) - i32(wide_bit_length(divisor)) + 1;
        turns = u32(clamp(needed, 1, 128));
        remainder = wide_shift_right(wide_shift_right(bits, turns - 1u), 1u);
        bits = wide_shift_left(bits, 128u - turns);
    }
    for (; turns > 0u; turns--) {
        remainder = wide_shift_left(remainder, 1u) | Wide(bits.y >> 63u, 0lu);
        let goes = !wide_below(remainder, divisor);
        remainder = select(remainder, wide_subtract(remainder, divisor), goes);
        bits = wide_shift_left(bits, 1u) | Wide(u64(goes), 0lu);
    }
    return WideDivision(bits, remainder);
}

// Truncates toward zero. The divisor is not zero.
fn wide_divide(a: Wide, b: Wide) -> Wide {
    let division = wide_long_division(WideProduct(wide_abs(a), Wide()), wide_abs(b));
    return wide_negate_if(division.quotient, i64(a.y ^ b.y) < 0li);
}

// `a * b / divisor`, rounded half away from zero, saturating. The divisor is not zero.
fn wide_rounded_ratio(a: Wide, b: Wide, divisor: Wide) -> Wide {
    let product = wide_product(wide_abs(a), wide_abs(b));
    let by = wide_abs(divisor);
    if !wide_below(product.high, by) {
        return WIDE_MAX;
    }
    let division = wide_long_division(product, by);
    let up = !wide_below(division.remainder, wide_subtract(by, division.remainder));
    let rounded = wide_add(division.quotient, Wide(u64(up), 0lu));
    let fits = i64(division.quotient.y | rounded.y) >= 0li;
    return select(WIDE_MAX, wide_negate_if(rounded, i64(a.y ^ b.y ^ divisor.y) < 0li), fits);
}

// `total * factor / count`, likewise, for a total of 192 bits whose mean fits 128. Counts 0 as 1.
fn wide_mean(low: Wide, high: i64, count: i64, factor: Wide) -> Wide {
    let negative = high < 0li;
    let above = select(u64(high), ~u64(high) + u64(wide_equal(low, Wide())), negative);
    let rows = wide_from(max(count, 1li));
    let division = wide_long_division(WideProduct(wide_negate_if(low, negative), Wide(above, 0lu)), rows);
    let whole = wide_multiply_saturating(division.quotient, factor);
    let mean = wide_add_saturating(whole, wide_rounded_ratio(division.remainder, factor, rows));
    return wide_negate_if(mean, negative);
}
