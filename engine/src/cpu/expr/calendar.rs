//! The parts of a date, by Neri and Schneider's arithmetic: no tables and no branches.

use crate::cpu::data::{Vector, loops};
use crate::plan::DatePart;

/// From 1 March of the year -400 to 1970. Years that start in March end with their leap day.
const EPOCH_DAYS: u32 = 719_468 + DAYS_IN_400_YEARS;
const DAYS_IN_400_YEARS: u32 = 146_097;
/// From 1 March to 1 January.
const DAYS_BEFORE_JANUARY: u32 = 306;

pub fn extract(part: DatePart, days: &Vector) -> Vector {
    let dates = days.lanes::<i32>();
    let values = match part {
        DatePart::Year => loops::map(dates, |days| Date::new(days).year()),
        DatePart::Quarter => loops::map(dates, |days| Date::new(days).month().div_ceil(3)),
        DatePart::Month => loops::map(dates, |days| Date::new(days).month()),
        DatePart::Day => loops::map(dates, |days| Date::new(days).day()),
        DatePart::DayOfWeek => loops::map(dates, |days| days.wrapping_add(4).rem_euclid(7) as u32),
        DatePart::DayOfYear => loops::map(dates, |days| Date::new(days).day_of_year()),
    };
    Vector::of(values.cast::<i32>(), days.valid.clone())
}

/// The year, month and day of a date from the year 1 to 9999.
#[inline]
pub fn civil(days: i32) -> (u32, u32, u32) {
    let date = Date::new(days);
    (date.year(), date.month(), date.day())
}

#[derive(Clone, Copy)]
struct Date {
    /// The year of the latest 1 March, plus 400.
    march_year: u32,
    days_since_march: u32,
}

impl Date {
    #[inline(always)]
    fn new(days: i32) -> Date {
        let quarter_days = (days as u32).wrapping_add(EPOCH_DAYS).wrapping_mul(4) | 3;
        let century = quarter_days / DAYS_IN_400_YEARS;
        let in_century = (quarter_days % DAYS_IN_400_YEARS) | 3;
        Date {
            march_year: 100 * century + in_century / 1461,
            days_since_march: in_century % 1461 / 4,
        }
    }

    #[inline(always)]
    fn is_before_march(self) -> bool {
        self.days_since_march >= DAYS_BEFORE_JANUARY
    }

    #[inline(always)]
    fn year(self) -> u32 {
        (self.march_year + u32::from(self.is_before_march())).wrapping_sub(400)
    }

    /// The month, from 3 to 14, in the high half, and the part of it that has passed in the low.
    #[inline(always)]
    fn month_and_fraction(self) -> u32 {
        2141 * self.days_since_march + 197_913
    }

    #[inline(always)]
    fn month(self) -> u32 {
        (self.month_and_fraction() >> 16) - 12 * u32::from(self.is_before_march())
    }

    #[inline(always)]
    fn day(self) -> u32 {
        (self.month_and_fraction() & 0xffff) / 2141 + 1
    }

    #[inline(always)]
    fn day_of_year(self) -> u32 {
        let year = self.march_year;
        let is_leap = year.is_multiple_of(if year.is_multiple_of(100) { 16 } else { 4 });
        match self.is_before_march() {
            true => self.days_since_march - DAYS_BEFORE_JANUARY + 1,
            false => self.days_since_march + 60 + u32::from(is_leap),
        }
    }
}
