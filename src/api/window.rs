//! Maintenance windows, which go by the clock on the wall in their time zone.

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time},
    tz::{AmbiguousOffset, TimeZone},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Window {
    /// The days on which it opens, from Mon to Sun. Every day by default.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub days: Vec<Day>,
    /// When it opens, such as "22:00".
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub start: Option<Time>,
    /// When it closes. That is on the next day unless it is after start.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub end: Option<Time>,
    /// Such as Europe/Berlin. UTC by default.
    #[serde(skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// What the windows have meant for a release so far.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum WindowState {
    Passed,
    Held,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    OpenUntil(Timestamp),
    ClosedUntil(Timestamp),
}

impl Window {
    pub fn zone(&self) -> Option<TimeZone> {
        let named = |name| TimeZone::get(name).ok().filter(|it| !it.is_unknown());
        self.time_zone.as_deref().map_or(Some(TimeZone::UTC), named)
    }

    /// When it is next open, or open now. Summer time can skip a short one, so this looks two weeks ahead.
    fn next(&self, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let (zone, start, end) = (self.zone()?, self.start?, self.end?);
        let opens_on = |date: &Date| {
            let day = date.weekday().to_monday_zero_offset();
            self.days.is_empty() || self.days.iter().any(|it| *it as i8 == day)
        };
        let dates = zone.to_datetime(now).date().yesterday().ok()?.series(1.day()).take(16);
        let mut spans = dates.filter(opens_on).filter_map(|date| {
            let last = if end > start { date } else { date.tomorrow().ok()? };
            Some((first_at(&zone, date, start)?, first_at(&zone, last, end)?))
        });
        spans.find(|(opens, closes)| opens < closes && now < *closes)
    }
}

/// When the clock first shows that time, or jumps over it.
fn first_at(zone: &TimeZone, date: Date, time: Time) -> Option<Timestamp> {
    let local = zone.to_ambiguous_timestamp(date.to_datetime(time));
    let earlier = local.earlier().ok()?;
    match local.offset() {
        AmbiguousOffset::Gap { .. } => Some(zone.following(earlier).next()?.timestamp()),
        _ => Some(earlier),
    }
}

/// `None` if there is no window.
pub fn opening(windows: &[Window], now: Timestamp) -> Option<Opening> {
    let (opens, closes) = windows.iter().filter_map(|it| it.next(now)).min()?;
    Some(if opens <= now { Opening::OpenUntil(closes) } else { Opening::ClosedUntil(opens) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Opening::*, *};

    fn at(time: &str) -> Timestamp {
        format!("2027-{time}Z").parse().unwrap()
    }

    fn in_berlin(days: &[&str], start: &str, end: &str, now: &str) -> Opening {
        let window = json!({"days": days, "start": start, "end": end, "timeZone": "Europe/Berlin"});
        opening(&[serde_json::from_value(window).unwrap()], at(now)).unwrap()
    }

    #[test]
    fn a_window_belongs_to_the_day_on_which_it_opens() {
        let monday_night = |now| in_berlin(&["Mon"], "22:00", "04:00", now);
        assert_eq!(monday_night("01-04T02:00"), ClosedUntil(at("01-04T21:00")));
        assert_eq!(monday_night("01-05T02:59"), OpenUntil(at("01-05T03:00")));
        assert_eq!(monday_night("01-05T03:00"), ClosedUntil(at("01-11T21:00")));
        assert_eq!(
            in_berlin(&["Sat"], "00:00", "00:00", "01-02T12:00"),
            OpenUntil(at("01-02T23:00"))
        );
    }

    #[test]
    fn a_time_that_summer_time_skips_or_repeats_counts_when_it_is_first_passed() {
        assert_eq!(in_berlin(&[], "02:30", "04:00", "03-28T00:00"), ClosedUntil(at("03-28T01:00")));
        assert_eq!(
            in_berlin(&["Sun"], "02:10", "02:50", "03-21T12:00"),
            ClosedUntil(at("04-04T00:10"))
        );
        assert_eq!(in_berlin(&[], "01:00", "02:30", "10-31T00:00"), OpenUntil(at("10-31T00:30")));
        assert_eq!(in_berlin(&[], "01:00", "02:30", "10-31T01:10"), ClosedUntil(at("11-01T00:00")));
    }
}
