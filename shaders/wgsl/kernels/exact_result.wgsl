// Turns each group's exact sums into a double: one sum, or the covariance of two.
//
// A covariance is `(n * sum(xy) - sum(x) * sum(y)) / (n * (n - lost))`. Two doubles differ by at
// least one part in 2^53, so with the leading 288 bits of each term, what cancels leaves more than
// a double holds. An invocation takes one group. No barriers.

const LONG_WORDS = 10u;

// `words * 2^(32 * exponent)`. The last word is zero only if all are.
struct Long {
    words: array<u32, LONG_WORDS>,
    exponent: i32,
    negative: bool,
}

// Twice as many words, to compute in, and one to spare.
var<private> scratch: array<u32, 2u * LONG_WORDS + 1u>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(@builtin(workgroup_id) tile: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let slot = (tile.y * MAX_GRID + tile.x) * WORKGROUP_SIZE + invocation;
    if slot >= parameters.slots {
        return;
    }
    let at = slot * parameters.stride;
    if (parameters.hashed != 0u) & (groups_load(at) == 0u) {
        return;
    }
    var result = 0lu;
    if parameters.is_covariance == 0u {
        result = plain_sum(at + parameters.x);
    } else {
        result = covariance(at);
    }
    groups_store(at + parameters.result, u32(result));
    groups_store(at + parameters.result + 1u, high_word(result));
}

fn plain_sum(at: u32) -> u64 {
    let flags = groups_load(at);
    let total = read_sum(at, EXACT_SUM_WORDS);
    let finite = float_round(leading_bits(total, DOUBLE.least_exponent), DOUBLE);
    let negative = select(total.negative, flags == EXACT_BELOW, flags != 0u);
    let bits = select(finite, DOUBLE.infinity, flags != 0u) | select(0lu, DOUBLE.sign, negative);
    return select(bits, float_nan(DOUBLE), flags == (EXACT_ABOVE | EXACT_BELOW));
}

fn covariance(at: u32) -> u64 {
    let rows = join_words(groups_load(at + parameters.rows), groups_load(at + parameters.rows + 1u));
    if (groups_load(at + parameters.x) | groups_load(at + parameters.y)) != 0u {
        return float_nan(DOUBLE);
    }
    let x = read_sum(at + parameters.x, EXACT_SUM_WORDS);
    let y = read_sum(at + parameters.y, EXACT_SUM_WORDS);
    let products = read_sum(at + parameters.products, EXACT_PRODUCT_WORDS);
    let spread = long_subtract(long_multiply(long_from(rows), products), long_multiply(x, y));
    let pairs = long_multiply(long_from(rows), long_from(rows - u64(parameters.lost)));
    let ratio = scaled_ratio(
        nearest_digits(leading_bits(spread, 2 * DOUBLE.least_exponent)),
        nearest_digits(leading_bits(pairs, 0)),
    );
    return float_round(ratio, DOUBLE) | select(0lu, DOUBLE.sign, spread.negative);
}

// The same number with 53 bits, whatever its exponent.
fn nearest_digits(value: Scaled) -> Scaled {
    let rounded = float_unpack(float_round(Scaled(value.mantissa, 0), DOUBLE), DOUBLE);
    return Scaled(rounded.mantissa, rounded.exponent + value.exponent);
}

// The sign of a sum is that of its leading digit, which outweighs all the others.
fn read_sum(at: u32, words: u32) -> Long {
    var top = words - 1u;
    while top > 1u && groups_load(at + top) == 0u {
        top--;
    }
    let negative = i32(groups_load(at + top)) < 0;
    let first = max(top, 2u * LONG_WORDS) + 1u - 2u * LONG_WORDS;
    var carry = 0li;
    for (var word = 0u; word < 2u * LONG_WORDS; word++) {
        let digit = i64(i32(groups_load(at + first + word)));
        carry += select(digit, -digit, negative);
        scratch[word] = u32(u64(carry));
        carry >>= 32u;
    }
    return from_scratch(2u * LONG_WORDS, i32(first) - 1, negative);
}

// The leading words among the first `words` of the scratch.
fn from_scratch(words: u32, exponent: i32, negative: bool) -> Long {
    var end = words;
    while end > 0u && scratch[end - 1u] == 0u {
        end--;
    }
    var number = Long(array<u32, LONG_WORDS>(), exponent + i32(end) - i32(LONG_WORDS), negative & (end > 0u));
    for (var word = LONG_WORDS - min(end, LONG_WORDS); word < LONG_WORDS; word++) {
        number.words[word] = scratch[end + word - LONG_WORDS];
    }
    return number;
}

fn long_from(value: u64) -> Long {
    scratch[0] = u32(value);
    scratch[1] = high_word(value);
    return from_scratch(2u, 0, false);
}

fn long_multiply(a: Long, b: Long) -> Long {
    var left = a.words;
    var right = b.words;
    for (var row = 0u; row < LONG_WORDS; row++) {
        var carry = 0lu;
        for (var column = 0u; column < LONG_WORDS; column++) {
            carry += u64(left[row]) * u64(right[column]) + u64(select(scratch[row + column], 0u, row == 0u));
            scratch[row + column] = u32(carry);
            carry >>= 32u;
        }
        scratch[row + LONG_WORDS] = u32(carry);
    }
    return from_scratch(2u * LONG_WORDS, a.exponent + b.exponent, a.negative != b.negative);
}

// The word of `number` that counts 2^(32 * exponent), with its sign.
fn signed_word(number: Long, exponent: i32) -> i64 {
    var words = number.words;
    let index = u32(exponent - number.exponent);
    let word = i64(u64(select(0u, words[min(index, LONG_WORDS - 1u)], index < LONG_WORDS)));
    return select(word, -word, number.negative);
}

fn long_subtract(a: Long, b: Long) -> Long {
    let is_zero = vec2(a.words[LONG_WORDS - 1u], b.words[LONG_WORDS - 1u]) == vec2(0u);
    let ends = select(vec2(a.exponent, b.exponent), vec2(b.exponent, a.exponent), is_zero);
    let exponent = max(ends.x, ends.y) - i32(LONG_WORDS);
    // A difference that comes out negative is taken again, the other way round.
    var sign = 1li;
    for (var attempt = 0u; attempt < 2u; attempt++) {
        var carry = 0li;
        for (var word = 0; word <= i32(2u * LONG_WORDS); word++) {
            carry += sign * (signed_word(a, exponent + word) - signed_word(b, exponent + word));
            scratch[word] = u32(u64(carry));
            carry >>= 32u;
        }
        if carry == 0li {
            break;
        }
        sign = -1li;
    }
    return from_scratch(2u * LONG_WORDS + 1u, exponent, sign < 0li);
}

// The magnitude, where a unit stands for 2^`unit`.
fn leading_bits(number: Long, unit: i32) -> Scaled {
    var words = number.words;
    var rest = 0u;
    for (var word = 0u; word < LONG_WORDS - 3u; word++) {
        rest |= words[word];
    }
    let top = Wide(join_words(words[LONG_WORDS - 3u], words[LONG_WORDS - 2u]), u64(words[LONG_WORDS - 1u]));
    let shift = max(wide_bit_length(top), 62u) - 62u;
    let kept = wide_shift_right(top, shift);
    let inexact = (rest != 0u) | !wide_equal(wide_shift_left(kept, shift), top);
    return Scaled(kept.x | u64(inexact), unit + 32 * (number.exponent + i32(LONG_WORDS) - 3) + i32(shift));
}
