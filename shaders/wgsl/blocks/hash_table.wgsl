// Open addressing in SELF, with keys of DIGITS digits at the start of each slot. No barriers.
//
// A digit is 31 bits, stored with the top bit set, so zero is an empty word. Each word is written
// once, by a compare-and-swap that is its whole message. A key takes a slot digit by digit:
// whoever agrees with the digits so far races for the next, and a loser moves on. The winner of a
// digit always tries the next, so no slot stays half taken, and nobody waits for anybody.

// How many keys this invocation was the first to add.
var<private> SELF_new_keys: u32;

fn SELF_first_slot(key: array<u32, DIGITS>, slots: u32) -> u32 {
    var hash = 0u;
    for (var digit = 0u; digit < DIGITS; digit++) {
        hash = mix_word(hash ^ key[digit]);
    }
    return high_word(u64(hash) * u64(slots));
}

// The slot of `key`, taken now if need be; NO_SLOT if `probes` slots in a row hold other keys.
fn SELF_claim(key: array<u32, DIGITS>, slots: u32, stride: u32, probes: u32) -> u32 {
    var slot = SELF_first_slot(key, slots);
    for (var probe = 0u; probe < probes; probe++) {
        var same = true;
        var added = false;
        for (var digit = 0u; digit < DIGITS; digit++) {
            if same {
                let word = key[digit] | DIGIT_TAKEN;
                var held = SELF_load(slot * stride + digit);
                if held == 0u {
                    held = SELF_fill(slot * stride + digit, word);
                }
                added = held == 0u;
                same = added | (held == word);
            }
        }
        if same {
            SELF_new_keys += u32(added);
            return slot;
        }
        slot = select(slot + 1u, 0u, slot + 1u == slots);
    }
    return NO_SLOT;
}

// As `claim`, for a table that must take the key: NO_SLOT is reported to the host.
fn SELF_insert(key: array<u32, DIGITS>, slots: u32, stride: u32) -> u32 {
    let slot = SELF_claim(key, slots, stride, select(MAX_PROBES, 0u, table_full));
    table_full = slot == NO_SLOT;
    return slot;
}

// The slot of `key` if `wanted`, or NO_SLOT, in a table that an earlier dispatch filled.
fn SELF_find(key: array<u32, DIGITS>, slots: u32, wanted: bool) -> u32 {
    var slot = SELF_first_slot(key, slots);
    for (var probe = select(MAX_PROBES, 0u, wanted); probe < MAX_PROBES; probe++) {
        let first = SELF_load(slot * DIGITS);
        if first == 0u {
            break;
        }
        if first == (key[0] | DIGIT_TAKEN) {
            var same = true;
            for (var digit = 1u; digit < DIGITS; digit++) {
                same &= SELF_load(slot * DIGITS + digit) == (key[digit] | DIGIT_TAKEN);
            }
            if same {
                return slot;
            }
        }
        slot = select(slot + 1u, 0u, slot + 1u == slots);
    }
    return NO_SLOT;
}
