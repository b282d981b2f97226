//! The length of a limit's window, and where fixed windows end.

use std::fmt;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Millis;

/// Ten years. The script's long multiplication needs windows below 2^39 ms.
pub const MAX_WINDOW: Millis = 3_650 * 86_400_000;

/// The unit of a limit's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    pub(crate) const ALL: [Self; 7] =
        [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    /// The unit as a limits file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// The length away from the calendar: a month is 30 days and a year 365.
    pub(crate) const fn length(self) -> Millis {
        const DAY: Millis = 86_400_000;
        match self {
            Self::Second => 1_000,
            Self::Minute => 60_000,
            Self::Hour => 3_600_000,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
        }
    }

    /// Whether a window may last this many units.
    pub(crate) fn allows_multiplier(self, multiplier: u64) -> bool {
        (1..=MAX_WINDOW / self.length()).contains(&multiplier)
    }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub unit: Unit,
    pub multiplier: u32,
    /// The zone whose calendar the window follows. Without one it is aligned to the epoch.
    pub calendar: Option<TimeZone>,
}

impl fmt::Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.multiplier {
            1 => formatter.write_str(self.unit.name()),
            count => write!(formatter, "{count} {}s", self.unit.name()),
        }
    }
}

impl Window {
    pub fn length(&self) -> Millis {
        self.unit.length() * Millis::from(self.multiplier)
    }

    /// The first moment after the fixed window that holds `now`.
    pub fn end(&self, now: Millis) -> Millis {
        // The calendar fails only past the year 9999.
        let by_calendar = self.calendar.as_ref().and_then(|zone| self.calendar_end(zone, now).ok());
        by_calendar.unwrap_or_else(|| now - now % self.length() + self.length())
    }

    fn calendar_end(&self, zone: &TimeZone, now: Millis) -> Result<Millis, jiff::Error> {
        let mut day = zone.to_datetime(Timestamp::from_millisecond(now as i64)?).date();
        loop {
            day = self.next_period(day)?;
            let end = zone.to_timestamp(day.at(0, 0, 0, 0))?.as_millisecond() as Millis;
            // Where clocks go back across midnight, the local date returns to a period that has ended.
            if end > now {
                return Ok(end);
            }
        }
    }

    /// The first day of the period after the one that holds `day`.
    fn next_period(&self, day: Date) -> Result<Date, jiff::Error> {
        const EPOCH: Date = date(1970, 1, 1);
        const MONDAY_OF_EPOCH_WEEK: Date = date(1969, 12, 29);
        let next = |elapsed: i64, per_unit: i64| {
            let step = per_unit * i64::from(self.multiplier);
            (elapsed.div_euclid(step) + 1) * step
        };
        let days_from = |origin: Date, per_unit: i64| {
            origin.checked_add(Span::new().try_days(next(day.duration_since(origin).as_hours() / 24, per_unit))?)
        };
        let months = |per_unit: i64| {
            let elapsed = (i64::from(day.year()) - 1970) * 12 + i64::from(day.month()) - 1;
            EPOCH.checked_add(Span::new().try_months(next(elapsed, per_unit))?)
        };
        match self.unit {
            Unit::Year => months(12),
            Unit::Month => months(1),
            Unit::Week => days_from(MONDAY_OF_EPOCH_WEEK, 7),
            _ => days_from(EPOCH, 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Unit::*;
    use super::*;

    #[test]
    fn fixed_windows_end_where_the_calendar_says() {
        let cases = [
            (Minute, 10, None, "2026-08-20T10:14:59Z", "2026-08-20T10:20:00Z"),
            (Week, 1, None, "2026-08-21T10:00:00Z", "2026-08-27T00:00:00Z"),
            (Week, 1, Some("UTC"), "2026-08-23T23:59:59Z", "2026-08-24T00:00:00Z"),
            (Week, 1, Some("UTC"), "2026-08-24T00:00:00Z", "2026-08-31T00:00:00Z"),
            (Week, 2, Some("UTC"), "1970-01-01T00:00:00Z", "1970-01-12T00:00:00Z"),
            (Month, 1, Some("UTC"), "2028-02-29T12:00:00Z", "2028-03-01T00:00:00Z"),
            (Month, 3, Some("UTC"), "2026-08-20T00:00:00Z", "2026-10-01T00:00:00Z"),
            (Year, 2, Some("UTC"), "2026-08-20T00:00:00Z", "2028-01-01T00:00:00Z"),
            (Month, 1, Some("Asia/Shanghai"), "2026-08-31T16:00:00Z", "2026-09-30T16:00:00Z"),
            // A day of 23 hours, and one of 25.
            (Day, 1, Some("America/New_York"), "2026-03-08T05:00:00Z", "2026-03-09T04:00:00Z"),
            (Day, 1, Some("America/New_York"), "2026-11-01T04:00:00Z", "2026-11-02T05:00:00Z"),
            // A day with no midnight, a day that never was, and a midnight that came twice.
            (Day, 1, Some("America/Santiago"), "2026-09-05T12:00:00Z", "2026-09-06T04:00:00Z"),
            (Day, 1, Some("Pacific/Apia"), "2011-12-30T00:00:00Z", "2011-12-30T10:00:00Z"),
            (Day, 1, Some("America/St_Johns"), "2006-10-29T02:45:00Z", "2006-10-30T03:30:00Z"),
        ];
        let millis = |text: &str| text.parse::<Timestamp>().unwrap().as_millisecond() as Millis;
        for (unit, multiplier, zone, now, end) in cases {
            let window = Window { unit, multiplier, calendar: zone.map(|name| TimeZone::get(name).unwrap()) };
            assert_eq!(window.end(millis(now)), millis(end), "{multiplier} {unit:?} in {zone:?} at {now}");
        }
    }
}
