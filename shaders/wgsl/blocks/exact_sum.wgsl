// Sums of doubles in SELF that are exact, and so the same in any order. No barriers.
//
// A sum is a word of flags, then 32-bit digits that span every exponent. Each digit is signed, so
// a total that changes sign borrows nothing from above, and a term touches about three.

// Adds `amount` to one digit, and returns what that carries.
fn SELF_add_digit(at: u32, amount: i64) -> i64 {
    let digit = i32(amount);
    var lost = amount - i64(digit);
    if digit != 0 {
        let before = i32(SELF_add(at, u32(digit)));
        lost += i64(before) + i64(digit) - i64(before + digit);
    }
    return lost >> 32u;
}

fn SELF_add_exact(at: u32, words: u32, term: ExactTerm) {
    if term.flags != 0u {
        SELF_or(at, term.flags);
    }
    let sign = select(1li, -1li, term.negative);
    var rest = term.mantissa;
    var carry = 0li;
    for (var word = 1u + term.position / 32u; word < words; word++) {
        if (carry == 0li) & wide_equal(rest, Wide()) {
            break;
        }
        let shifted = (rest.x & 0xfffffffflu) << (term.position % 32u);
        carry = SELF_add_digit(at + word, carry + sign * i64(shifted & 0xfffffffflu));
        carry += sign * i64(shifted >> 32u);
        rest = wide_shift_right(rest, 32u);
    }
}
