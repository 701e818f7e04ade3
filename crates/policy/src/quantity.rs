//! Numbers with units: reading them from a file, and showing them to people.

use bytesize::ByteSize;
use garoa_epl::Diagnostic;

use crate::report::Report;
use crate::xml::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// From 0 to 1.
    Share,
    Bytes,
    Milliseconds,
    PerSecond,
    MetresPerSecond,
    Cores,
}

impl Unit {
    /// What it measures, and how to write one.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Unit::Share => ("a share", "`80%` or `0.8`"),
            Unit::Bytes => ("a size", "`512MB` or `1GiB`"),
            Unit::Milliseconds => ("a time", "`200ms` or `5s`"),
            Unit::PerSecond => ("a rate", "`100/s` or `30/min`"),
            Unit::MetresPerSecond => ("a speed", "`50km/h` or `14m/s`"),
            Unit::Cores => ("a number of cores", "`2` or `0.5`"),
        }
    }

    /// `suffix` is in lower case.
    fn convert(self, number: f64, suffix: &str) -> Option<f64> {
        Some(match (self, suffix) {
            (Unit::Share | Unit::PerSecond | Unit::MetresPerSecond | Unit::Cores, "") => number,
            (Unit::PerSecond, "/s" | "hz")
            | (Unit::MetresPerSecond, "m/s")
            | (Unit::Cores, "core" | "cores") => number,
            (Unit::Share, "%") => number / 100.0,
            (Unit::PerSecond, "/min") => number / 60.0,
            (Unit::PerSecond, "/h") => number / 3600.0,
            (Unit::MetresPerSecond, "km/h") => number / 3.6,
            (Unit::MetresPerSecond, "mph") => number * 0.44704,
            (Unit::Bytes, _) if suffix.starts_with(char::is_alphabetic) => {
                (number * format!("1{suffix}").parse::<ByteSize>().ok()?.as_u64() as f64).round()
            }
            (Unit::Milliseconds, "") => return self.convert(number, "s"),
            (Unit::Milliseconds, _) if suffix.chars().all(char::is_alphabetic) => {
                let one = humantime::parse_duration(&format!("1{suffix}")).ok()?;
                (number * one.as_nanos() as f64).round() / 1e6
            }
            _ => return None,
        })
    }

    fn show_with(self, value: f64, decimals: usize) -> String {
        let (scale, suffix) = match self {
            Unit::Share => (0.01, "%"),
            Unit::Bytes if value >= 1e9 => (1e9, "GB"),
            Unit::Bytes if value >= 1e6 => (1e6, "MB"),
            Unit::Bytes => (1.0, "B"),
            Unit::Milliseconds if value >= 1e3 => (1e3, "s"),
            Unit::Milliseconds => (1.0, "ms"),
            Unit::PerSecond => (1.0, "/s"),
            Unit::MetresPerSecond => (1.0 / 3.6, "km/h"),
            Unit::Cores => (1.0, ""),
        };
        let digits = format!("{:.decimals$}", value / scale);
        format!("{}{suffix}", digits.trim_end_matches('0').trim_end_matches('.'))
    }

    pub fn show(self, value: f64) -> String {
        self.show_with(value, 3)
    }

    /// Briefly, but never so that it reads as the limit itself or as its other side.
    pub fn show_beside(self, value: f64, limit: f64) -> String {
        let decimals =
            (1..9).find(|&decimals| self.show_with(value, decimals) != self.show_with(limit, decimals));
        self.show_with(value, decimals.unwrap_or(9))
    }
}

/// Reads `word` in the first of `units` that fits, and says which that was.
pub(crate) fn parse(report: &mut Report, word: &Word, units: &[Unit]) -> Result<(f64, Unit), Diagnostic> {
    let text = word.text.to_lowercase();
    let end = text.find(|c: char| !c.is_ascii_digit() && !".,+-".contains(c)).unwrap_or(text.len());
    let (digits, suffix) = (&text[..end], text[end..].split_whitespace().collect::<String>());
    if digits.contains(',') {
        let error = word.error("a comma in a number could mean decimals or thousands");
        return Err(error.help("write decimals with a point, and thousands with nothing"));
    }
    let (kinds, examples): (Vec<_>, Vec<_>) = units.iter().map(|unit| unit.words()).unzip();
    let (kinds, example) = (kinds.join(" or "), format!("write it like {}", examples.join(", or ")));
    let read = |number| units.iter().find_map(|&unit| Some((unit.convert(number, &suffix)?, unit)));
    let Some((value, unit)) = digits.parse().ok().and_then(read).filter(|(value, _)| value.is_finite())
    else {
        return Err(word.error(format!("`{}` is not {kinds}", word.text.escape_debug())).help(example));
    };
    match (unit, suffix.is_empty()) {
        _ if digits.starts_with('-') => {
            return Err(word.error(format!("{kinds} cannot be negative")).help(example));
        }
        (Unit::Share, true) if value > 1.0 => {
            let help = if value <= 100.0 { format!("did you mean `{digits}%`?") } else { example };
            return Err(word.error("a share with no unit is a fraction, from 0 to 1").help(help));
        }
        (Unit::Share, false) if value > 1.0 => {
            return Err(word.error("a share cannot be over 100%").help("100% is all that the node may use"));
        }
        (Unit::Milliseconds, true) => report.add(
            word.warning("a time with no unit is read as seconds")
                .help(format!("write `{digits}s` or `{digits}ms`")),
        ),
        (Unit::MetresPerSecond, true) => report.add(
            word.warning("a speed with no unit is read as metres a second")
                .help(format!("write `{digits}m/s` or `{digits}km/h`")),
        ),
        _ => {}
    }
    Ok((value, unit))
}
