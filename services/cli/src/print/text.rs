//! Times, and text that others wrote.

use std::time::{Duration, UNIX_EPOCH};

use garoa_partition::Time;

/// The end of the year 9999, which is as far as the format goes.
const LAST_DATE: Time = 253_402_300_799_999;

/// In UTC, or as a bare number if it is no date.
pub fn moment(time: Time) -> String {
    match time {
        0..=LAST_DATE => {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time as u64)).to_string()
        }
        _ => format!("{time} ms"),
    }
}

/// In UTC, to the second.
pub fn second(time: Time) -> String {
    let since = Duration::from_millis(time.clamp(0, LAST_DATE) as u64);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string()
}

/// On one line, and with nothing in it for a terminal to obey.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The same, but showing what the control characters were.
pub fn escaped(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
