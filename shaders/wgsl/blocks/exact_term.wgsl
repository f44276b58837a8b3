// Doubles and their products as integers, for sums that lose nothing. No bindings, no barriers.

// `mantissa * 2^position`, counted from the least bit that such a term can have.
struct ExactTerm {
    mantissa: Wide,
    position: u32,
    negative: bool,
    // For a term that is not finite: EXACT_ABOVE, EXACT_BELOW, or both for NaN.
    flags: u32,
}

const EXACT_ABOVE = 1u;

const EXACT_BELOW = 2u;

fn exact_double(bits: u64) -> ExactTerm {
    let magnitude = float_magnitude(bits, DOUBLE);
    let negative = magnitude != bits;
    if magnitude >= DOUBLE.infinity {
        let infinite = select(EXACT_ABOVE, EXACT_BELOW, negative);
        let flags = select(infinite, EXACT_ABOVE | EXACT_BELOW, magnitude > DOUBLE.infinity);
        return ExactTerm(Wide(), 0u, negative, flags);
    }
    let steps = max(magnitude >> 52u, 1lu) - 1lu;
    return ExactTerm(Wide(magnitude - (steps << 52u), 0lu), u32(steps), negative, 0u);
}

// A factor that is not finite makes it zero: the sum of the factors tells of those.
fn exact_product(a: u64, b: u64) -> ExactTerm {
    let x = exact_double(a);
    let y = exact_double(b);
    let mantissa = multiply_halves(x.mantissa.x, y.mantissa.x);
    return ExactTerm(mantissa, x.position + y.position, x.negative != y.negative, 0u);
}
