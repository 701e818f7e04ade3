//! Checks of single values in a pipeline file. Each reports what is wrong and carries on.

use std::time::Duration;

use bytesize::ByteSize;
use garoa_event::{Place, Schema, Type};

use crate::file::{OperatorTable, RetainTable, Word};
use crate::report::Report;
use crate::{Layer, Retain};

const MAX_NAME_BYTES: usize = 48;
const MAX_PARTITIONS: i64 = 64;
const MAX_DURATION_DIGITS: usize = 12;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub(crate) const DEFAULT_RETAIN: Retain = Retain { age: DAY.saturating_mul(7), bytes: 1_000_000_000 };
const LONGEST: Duration = DAY.saturating_mul(36_525);

/// Names go into subjects, stream names and the broker's configuration as they are.
pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

pub(crate) fn name(report: &mut Report, word: &Word) {
    if !is_name(word.get_ref()) {
        let help = format!("a name is a letter, then letters, digits, `_` or `-`, {MAX_NAME_BYTES} at most");
        report.error(word.span(), "this cannot be a name", Some(help));
    }
}

/// `humantime` panics on a sum of exactly 2^64 seconds, which takes more digits than this lets through.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.bytes().filter(u8::is_ascii_digit).count() > MAX_DURATION_DIGITS {
        return Err(format!("it has more than {MAX_DURATION_DIGITS} digits"));
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}

pub(crate) fn duration(report: &mut Report, word: &Word) -> Duration {
    let problem = match parse_duration(word.get_ref()) {
        Ok(duration) if duration <= LONGEST => return duration,
        Ok(_) => "the limit is 100 years".to_owned(),
        Err(problem) => problem,
    };
    let help = r#"write it like "200ms", "5s" or "7 days""#.to_owned();
    report.error(word.span(), format!("this is not a duration: {problem}"), Some(help));
    DAY
}

pub(crate) fn retain(report: &mut Report, table: &RetainTable) -> Retain {
    let mut retain = DEFAULT_RETAIN;
    if let Some(word) = &table.age {
        retain.age = duration(report, word);
        if retain.age < Duration::from_secs(1) {
            report.error(word.span(), "the least age to retain is 1s", None);
        }
    }
    if let Some(word) = &table.size {
        match word.get_ref().parse::<ByteSize>() {
            Ok(size) if (ByteSize::kb(10)..=ByteSize::tb(100)).contains(&size) => {
                retain.bytes = size.as_u64()
            }
            _ => {
                let help = r#"write it like "512MB" or "1GiB""#.to_owned();
                report.error(word.span(), "this is not a size between 10KB and 100TB", Some(help));
            }
        }
    }
    retain
}

pub(crate) fn partitions(report: &mut Report, table: &OperatorTable) -> u32 {
    let Some(count) = &table.partitions else { return 1 };
    match *count.get_ref() {
        1 => {}
        2.. if table.on == Layer::Device => {
            let help = "leave `partitions` out".to_owned();
            report.error(
                count.span(),
                "on devices, an operator has one partition for each device",
                Some(help),
            );
        }
        2..=MAX_PARTITIONS if table.key.is_some() => return *count.get_ref() as u32,
        2..=MAX_PARTITIONS => {
            let help = r#"add `key = "FIELD"`, or leave `partitions` out"#.to_owned();
            report.error(count.span(), "several partitions need a key to divide events by", Some(help));
        }
        _ => report.error(count.span(), format!("`partitions` must be from 1 to {MAX_PARTITIONS}"), None),
    }
    1
}

pub(crate) fn forget_after(report: &mut Report, table: &OperatorTable) -> Option<Duration> {
    let word = table.forget_after.as_ref()?;
    let after = duration(report, word);
    if table.key.is_none() {
        report.error(word.span(), "there are no keys to forget", Some(r#"add `key = "FIELD"`"#.into()));
    } else if after < Duration::from_millis(1) {
        report.error(word.span(), "the least time to keep a key is 1ms", None);
    }
    Some(after)
}

pub(crate) fn highest(report: &mut Report, table: &OperatorTable) -> Layer {
    let Some(highest) = &table.highest else { return Layer::Cloud };
    if *highest.get_ref() < table.on {
        let help = format!(r#"add `on = "{}"`"#, highest.get_ref());
        report.error(
            highest.span(),
            format!("it is on the {}, which is higher than this", table.on),
            Some(help),
        );
    }
    *highest.get_ref()
}

/// What a field can be used as.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Key,
    Sender,
    Time,
}

pub(crate) fn field(report: &mut Report, word: &Word, role: Role, stream: &str, schema: &Schema) {
    let name = word.get_ref();
    let Some(Place { ty, .. }) = schema.place(name) else {
        let known = schema.leaves();
        return report.unknown(
            word,
            format!("`{stream}` has no field `{name}`"),
            known.iter().map(|it| &*it.name),
        );
    };
    let (fits, needs) = match role {
        Role::Key => {
            (!matches!(ty, Type::Array(_) | Type::Record(_)), "a key is a string, number or boolean")
        }
        Role::Sender => {
            (matches!(ty, Type::String | Type::Int | Type::Long), "a sender is a string, int or long")
        }
        Role::Time => {
            (matches!(ty, Type::Long | Type::Double | Type::String), "a time is a long, a double or a string")
        }
    };
    if !fits {
        report.error(word.span(), format!("`{name}` has the type {ty}, and {needs}"), None);
    }
}
