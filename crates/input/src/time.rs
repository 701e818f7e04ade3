//! The usual spellings of a time.

use std::str::FromStr;

use garoa_event::{Type, Value};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::rfc2822;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::Spelling;
use crate::value::Unread;

/// Dates that can be read in only one way. `_` stands for any one of [`BETWEEN`].
const DATES: [&str; 5] = ["%Y_%m_%d", "%d_%B_%Y", "%d_%b_%Y", "%B_%d_%Y", "%b_%d_%Y"];
const BETWEEN: [&str; 4] = ["/", "-", ".", " "];
const CLOCKS: [&str; 5] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H.%M.%S"];
const OFFSETS: [&str; 3] = ["%:z", "%z", "%:::z"];

/// A sender's clock may seem to go back by this much, and not have been put back.
const JITTER: i64 = 60_000;

/// Milliseconds since 1970, from ISO 8601. Without an offset, it is UTC.
pub fn parse_time(text: &str) -> Option<i64> {
    parse_iso(text).map(|(millis, _)| millis)
}

/// Also says whether it has no offset.
pub(crate) fn parse_iso(text: &str) -> Option<(i64, bool)> {
    let (time, offset) = iso(text)?;
    Some((offset.unwrap_or(Offset::UTC).to_timestamp(time).ok()?.as_millisecond(), offset.is_none()))
}

/// A time as a field of this type holds it.
pub(crate) fn value(ty: &Type, millis: i64) -> Option<Value> {
    match ty {
        Type::String => write_time(millis).map(|text| text.as_str().into()),
        Type::Double => Some(Value::Double(millis as f64)),
        Type::Long => Some(Value::Long(millis)),
        _ => None,
    }
}

/// Says what is wrong with a `strptime` format, unless it can read a date that it has written.
pub fn check_format(format: &str) -> Result<(), String> {
    let written = strtime::format(format, Timestamp::UNIX_EPOCH);
    written.and_then(|text| formatted(format, &text)).map(drop).map_err(|error| error.to_string())
}

/// What [`parse_time`] reads back.
pub(crate) fn write_time(millis: i64) -> Option<String> {
    Some(Timestamp::from_millisecond(millis).ok()?.to_string())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<DateOrder, Self::Err> {
        match text {
            "day-first" | "dmy" => Ok(DateOrder::DayFirst),
            "month-first" | "mdy" => Ok(DateOrder::MonthFirst),
            _ => Err("expected `day-first` or `month-first`"),
        }
    }
}

/// What a time counts, if it is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeUnit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
    /// A spreadsheet's days, which count from the end of 1899.
    Excel,
}

impl TimeUnit {
    pub(crate) fn millis(self, count: f64) -> i64 {
        use TimeUnit::*;
        let millis = match self {
            Nanoseconds => count / 1e6,
            Microseconds => count / 1e3,
            Milliseconds => return count as i64,
            Seconds => count * 1e3,
            Minutes => count * 60e3,
            Hours => count * 3600e3,
            Days => count * 86400e3,
            Excel => (count - 25569.0) * 86400e3,
        };
        millis.round() as i64
    }
}

impl FromStr for TimeUnit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<TimeUnit, Self::Err> {
        Ok(match text {
            "ns" | "nanoseconds" => TimeUnit::Nanoseconds,
            "us" | "µs" | "microseconds" => TimeUnit::Microseconds,
            "ms" | "milliseconds" => TimeUnit::Milliseconds,
            "s" | "seconds" => TimeUnit::Seconds,
            "min" | "minutes" => TimeUnit::Minutes,
            "h" | "hours" => TimeUnit::Hours,
            "d" | "days" => TimeUnit::Days,
            "excel" => TimeUnit::Excel,
            _ => return Err("expected ns, us, ms, s, min, h, d or excel"),
        })
    }
}

/// Where times that have no offset were taken. The zones' rules are built in, so all nodes read a time alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone(String, TimeZone);

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Zone, Self::Err> {
        let zone = DateTimeParser::new().parse_time_zone(text).ok().filter(|zone| !zone.is_unknown());
        Ok(Zone(
            text.into(),
            zone.ok_or("expected an offset such as -03:00, or a zone such as Asia/Shanghai")?,
        ))
    }
}

impl TryFrom<String> for Zone {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Zone, Self::Error> {
        text.parse()
    }
}

impl From<Zone> for String {
    fn from(Zone(name, _): Zone) -> String {
        name
    }
}

/// Milliseconds since 1970. The two differ for a local time in the hour that comes twice, when clocks are put back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct When {
    pub earlier: i64,
    pub later: i64,
}

/// The last time by a sender's clock, and how far that was from the one before.
#[derive(Clone, Copy, Debug)]
pub struct Recent {
    pub time: i64,
    pub step: i64,
}

impl When {
    pub fn at(millis: i64) -> When {
        When { earlier: millis, later: millis }
    }

    /// The one that carries on from a clock's `recent` times, of which one may overtake another by `lateness`.
    pub fn settle(self, recent: Option<Recent>, lateness: i64) -> i64 {
        let (When { earlier, later }, Some(Recent { time, step })) = (self, recent) else {
            return self.earlier;
        };
        let half = (later - earlier) / 2;
        // A clock that steps by the hour does not repeat a time, unless it has been put back.
        let slack = if step.abs() < half { lateness.max(JITTER).min(half) } else { -1 };
        let is_earlier = match step < -slack.max(0) {
            // The newest come first.
            true => later - time > slack,
            false => time - earlier <= slack,
        };
        if is_earlier { earlier } else { later }
    }

    /// The one that is about `now`, if either is.
    pub fn near(self, now: i64) -> Option<i64> {
        let reach = self.earlier.abs_diff(self.later) / 12;
        [self.earlier, self.later].into_iter().find(|time| time.abs_diff(now) <= reach)
    }
}

type Reading = (DateTime, Option<Offset>);

/// A date that can be read in only one `order` settles that for the rest of its file.
pub(crate) fn read(text: &str, spelling: &Spelling, order: &mut Option<DateOrder>) -> Result<When, Unread> {
    // No format may change what ISO 8601 in UTC means, since times are passed on as that.
    if let Some(Ok(instant)) = text.ends_with('Z').then(|| text.parse::<Timestamp>()) {
        return Ok(When::at(instant.as_millisecond()));
    }
    let given = || formatted(spelling.time_format.as_ref()?, text).ok();
    let mail = || rfc2822::parse(text).ok().map(|it| (it.datetime(), Some(it.offset())));
    let named = || DATES.iter().find_map(|date| spelt(&text.replace(", ", " "), date));
    let (time, offset) = match given().or_else(|| iso(text)).or_else(named).or_else(mail) {
        Some(reading) => reading,
        None => numeric(&text.replace(", ", " "), order)?,
    };
    let offsets = match (offset, &spelling.time_zone) {
        (None, Some(Zone(_, zone))) => match zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Fold { before, after } => [before, after],
            // A time that is skipped is by a clock which has yet to be put forward.
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => {
                [offset; 2]
            }
        },
        _ => [offset.unwrap_or(Offset::UTC); 2],
    };
    let [earlier, later] =
        offsets.map(|it| it.to_timestamp(time).map(Timestamp::as_millisecond).map_err(|_| Unread::Invalid));
    Ok(When { earlier: earlier?, later: later? })
}

fn formatted(format: &str, text: &str) -> Result<Reading, jiff::Error> {
    let parsed = strtime::parse(format, text)?;
    match parsed.timestamp() {
        Some(instant) => Ok((Offset::UTC.to_datetime(instant), Some(Offset::UTC))),
        None => Ok((parsed.to_datetime()?, parsed.offset())),
    }
}

fn iso(text: &str) -> Option<Reading> {
    match text.parse::<Timestamp>() {
        Ok(instant) => Some((Offset::UTC.to_datetime(instant), Some(Offset::UTC))),
        // A zone in brackets would be ignored.
        Err(_) => Some((text.parse().ok().filter(|_| !text.contains('['))?, None)),
    }
}

/// A date such as `03/04/2026`. With a year of two digits, none shows its order, since the year could be first.
fn numeric(text: &str, order: &mut Option<DateOrder>) -> Result<Reading, Unread> {
    let (day_first, month_first) = (spelt(text, "%d_%m_%Y"), spelt(text, "%m_%d_%Y"));
    *order = order.or(match (day_first, month_first) {
        (Some(_), None) => Some(DateOrder::DayFirst),
        (None, Some(_)) => Some(DateOrder::MonthFirst),
        _ => None,
    });
    let is_either = day_first.is_some() && day_first == month_first;
    let day_first = day_first.or_else(|| spelt(text, "%d_%m_%y"));
    let month_first = month_first.or_else(|| spelt(text, "%m_%d_%y"));
    match order {
        Some(DateOrder::MonthFirst) => month_first,
        None if !is_either && day_first.or(month_first).is_some() => {
            return Err(Unread::Ambiguous(
                "dates",
                [("one date".into(), "day-first"), ("another".into(), "month-first")],
            ));
        }
        _ => day_first,
    }
    .ok_or(Unread::Invalid)
}

/// A date in this format, then perhaps a time of day, then perhaps an offset.
fn spelt(text: &str, format: &str) -> Option<Reading> {
    let date = |between: &&str| {
        let (date, rest) = prefix(&format.replace('_', between), text)?;
        Some((date.to_date().ok().filter(|date: &Date| date.year() >= 1000)?, rest))
    };
    let (date, rest) = BETWEEN.iter().find_map(date)?;
    if rest.is_empty() {
        return Some((date.to_datetime(Time::midnight()), None));
    }
    let rest = rest.strip_prefix([' ', 'T', ':', '_'])?.trim_start();
    let (clock, rest) = CLOCKS.iter().find_map(|format| prefix(format, rest))?;
    let offset = match rest.trim_start() {
        "" => None,
        "Z" | "UTC" | "GMT" => Some(Offset::UTC),
        rest => {
            let rest = rest.trim_start_matches("UTC").trim_start_matches("GMT");
            Some(OFFSETS.iter().find_map(|format| strtime::parse(format, rest).ok()?.offset())?)
        }
    };
    Some((date.to_datetime(clock.to_time().ok()?), offset))
}

fn prefix<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parsed, text.get(length..)?))
}
