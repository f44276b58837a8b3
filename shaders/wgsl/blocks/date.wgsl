// The parts of a date from the year 1 on, given as days since 1970. No bindings, no barriers.

const MICROS_PER_DAY = 86400000000li;

struct Civil {
    year: u32,
    month: u32,
    day: u32,
    days_since_march: u32,
}

// Howard Hinnant's `civil_from_days`. Years start in March, which puts the leap day last.
fn civil(days: i32) -> Civil {
    let shifted = u32(days + 719468);
    let era = shifted / 146097u;
    let of_era = shifted - era * 146097u;
    let year = (of_era - of_era / 1460u + of_era / 36524u - of_era / 146096u) / 365u;
    let of_year = of_era - (365u * year + year / 4u - year / 100u);
    let month = (5u * of_year + 2u) / 153u;
    return Civil(
        era * 400u + year + u32(month >= 10u),
        select(month + 3u, month - 9u, month >= 10u),
        of_year - (153u * month + 2u) / 5u + 1u,
        of_year,
    );
}

// The inverse of `civil`, for a year, a month and a day that exist.
fn days_of(date: vec3<u32>) -> i32 {
    let year = date.x - u32(date.y <= 2u);
    let of_year = (153u * ((date.y + 9u) % 12u) + 2u) / 5u + date.z - 1u;
    return i32(365u * year + year / 4u - year / 100u + year / 400u + of_year) - 719468;
}

fn date_year(days: i32) -> i32 {
    return i32(civil(days).year);
}

fn date_quarter(days: i32) -> i32 {
    return i32((civil(days).month + 2u) / 3u);
}

fn date_month(days: i32) -> i32 {
    return i32(civil(days).month);
}

fn date_day(days: i32) -> i32 {
    return i32(civil(days).day);
}

// Sunday is 0. The shift is a whole number of weeks, and four days for a Thursday in 1970.
fn date_day_of_week(days: i32) -> i32 {
    return i32(u32(days + 719471) % 7u);
}

fn date_day_of_year(days: i32) -> i32 {
    let date = civil(days);
    let leap = (date.year % 4u == 0u) & ((date.year % 100u != 0u) | (date.year % 400u == 0u));
    let from_march = date.days_since_march + 60u + u32(leap);
    return i32(select(from_march, date.days_since_march - 305u, date.month <= 2u));
}
