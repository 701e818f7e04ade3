//! Numbers with either decimal mark, and with marks between their thousands.

use std::borrow::Cow;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::value::Unread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decimal {
    Point,
    Comma,
}

impl FromStr for Decimal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Decimal, Self::Err> {
        match text {
            "point" | "dot" | "." => Ok(Decimal::Point),
            "comma" | "," => Ok(Decimal::Comma),
            _ => Err("expected `point` or `comma`"),
        }
    }
}

/// Reads one file's numbers. Those that can mean only one thing say how to read the others.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Numbers {
    given: Option<Decimal>,
    /// Semicolons are what spreadsheets separate with where the comma is decimal, so `1.234` is in doubt too.
    pub doubts_points: bool,
    /// Whether a number has been read as others showed.
    pub has_decided: bool,
    has_points: bool,
    has_commas: bool,
}

impl Numbers {
    pub fn new(given: Option<Decimal>) -> Numbers {
        Numbers { given, ..Numbers::default() }
    }

    /// The number with all of its digits, and a point for its only mark.
    pub fn read<'t>(&mut self, text: &'t str) -> Result<Cow<'t, str>, Unread> {
        let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        match unsigned.split_at(digits(unsigned)) {
            ([_, ..], []) => return Ok(text.into()),
            (whole @ [first, ..], [b'.', fraction @ ..])
                if !fraction.is_empty() && digits(fraction) == fraction.len() =>
            {
                let may_be_grouped = fraction.len() == 3 && whole.len() <= 3 && *first != b'0';
                self.has_points |= !may_be_grouped;
                if !may_be_grouped || self.decide(true) == Some(Decimal::Point) {
                    return Ok(text.into());
                }
            }
            _ => {}
        }
        self.rewrite(text).map(Cow::Owned)
    }

    fn rewrite(&mut self, text: &str) -> Result<String, Unread> {
        let (sign, rest) = match text.strip_prefix(['-', '−']) {
            Some(rest) => ("-", rest),
            None => ("", text.strip_prefix('+').unwrap_or(text)),
        };
        let (digits, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
        if !exponent.is_empty() && exponent[1..].parse::<i16>().is_err() {
            return Err(Unread::Invalid);
        }
        let (whole, fraction) = match (parts(digits, '.'), parts(digits, ',')) {
            (None, None) => return Err(Unread::Invalid),
            (Some(point), Some(comma)) if point == comma => point,
            (Some(point), Some(comma)) => match self.decide(digits.contains('.')) {
                Some(Decimal::Point) => point,
                Some(Decimal::Comma) => comma,
                None => {
                    let show =
                        |(whole, fraction): Parts| format!("{whole}.{fraction}").trim_end_matches('.').into();
                    return Err(Unread::Ambiguous(
                        "decimal",
                        [(show(point), "point"), (show(comma), "comma")],
                    ));
                }
            },
            (Some(point), None) => {
                self.has_points = true;
                point
            }
            (None, Some(comma)) => {
                self.has_commas = true;
                comma
            }
        };
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let (zero, point) =
            (if whole.is_empty() { "0" } else { "" }, if fraction.is_empty() { "" } else { "." });
        Ok(format!("{sign}{zero}{whole}{point}{fraction}{exponent}"))
    }

    /// For a number such as `1,234`, whose one mark may be either kind.
    fn decide(&mut self, is_point: bool) -> Option<Decimal> {
        self.has_decided |= self.given.is_none();
        match (self.given, self.has_points, self.has_commas) {
            (Some(given), ..) => Some(given),
            (_, true, false) => Some(Decimal::Point),
            (_, false, true) => Some(Decimal::Comma),
            _ => (is_point && (self.has_points || !self.doubts_points)).then_some(Decimal::Point),
        }
    }
}

/// The digits before and after the decimal mark.
type Parts<'a> = (String, &'a str);

fn parts(number: &str, decimal: char) -> Option<Parts<'_>> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) = number.split_once(decimal).unwrap_or((number, ""));
    let is_plain = is_digits(whole) && whole.len() + fraction.len() > 0;
    let is_grouped = || {
        let mark = whole.chars().find(|c| matches!(c, '.' | ',' | '\'' | '’') || c.is_whitespace())?;
        let (first, rest) = whole.split_once(mark)?;
        let leads = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
        Some(leads && rest.split(mark).all(|group| group.len() == 3 && is_digits(group)))
    };
    (is_digits(fraction) && (is_plain || is_grouped()?))
        .then(|| (whole.chars().filter(char::is_ascii_digit).collect(), fraction))
}
