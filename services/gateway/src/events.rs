//! Looks at what is published before it is stored, so that a sender hears of its mistakes.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::Bytes;
use garoa_event::{ReadError, Value};
use garoa_input::{Decoder, Fill, Uninflated};

use crate::failure::{Failure, Result};
use crate::query::Query;

#[derive(Debug, Default)]
pub struct Survey {
    pub events: usize,
    /// How many of them the source will set aside as malformed or mistyped, and why the first.
    pub invalid: usize,
    pub reason: Option<String>,
    /// What they have in the source's `sender` field, if they all have the same.
    pub sender: Option<String>,
}

pub fn inflate(message: &Bytes) -> Result<Bytes> {
    garoa_input::inflate(message).map_err(|error| match error {
        Uninflated::TooLarge => Failure { cause: error.to_string(), ..Failure::too_large() },
        Uninflated::Damaged(_) => Failure::bad(error),
    })
}

/// Parameters fill the fields that a message's events lack. Those that name no field are for someone else.
pub fn fill(message: &Bytes, Query(parameters): &Query, decoder: &Decoder) -> Result<Bytes> {
    let values = Vec::from_iter(parameters.iter().map(|(name, value)| (&**name, &**value)));
    match (Fill { values: &values, ..Fill::default() }).apply(decoder, message) {
        Some(Cow::Borrowed(_)) => Ok(message.clone()),
        Some(Cow::Owned(filled)) => Ok(filled.into()),
        None => Err(Failure::too_large()),
    }
}

/// Refuses a message that nests too deeply, or has only invalid events. Otherwise they spoil no neighbour.
pub fn survey(message: &[u8], decoder: &Decoder) -> Result<Survey> {
    let (mut survey, mut senders, mut too_deep) = (Survey::default(), BTreeSet::new(), None);
    decoder.decode(message, Some(garoa_nats::now()), |_, reading| {
        survey.events += 1;
        match reading {
            Ok(_) if senders.len() > 1 => {}
            Ok(reading) => {
                _ = senders
                    .insert(decoder.sender().and_then(|it| it.get(&reading.values)).map(Value::to_string))
            }
            Err(error @ ReadError::TooDeep { .. }) => too_deep = Some(error.to_string()),
            Err(error) => {
                survey.invalid += 1;
                survey.reason.get_or_insert_with(|| error.to_string());
            }
        }
    });
    match too_deep.or(survey.reason.clone().filter(|_| senders.is_empty())) {
        Some(reason) => Err(Failure::bad(reason)),
        None => Ok(Survey { sender: senders.pop_first().flatten().filter(|_| senders.is_empty()), ..survey }),
    }
}

#[cfg(test)]
mod tests {
    use garoa_event::{Field, Schema, Type};

    use super::*;

    #[test]
    fn a_message_needs_one_good_event_and_has_the_sender_that_all_of_them_have() {
        let fields = [("s", Type::String), ("l", Type::Long), ("d", Type::Double)]
            .map(|(name, ty)| Field { name: name.into(), ty });
        let decoder = Decoder::new(Schema::new(fields.into()), Some("s"), None, Default::default());
        let look = |message: &str| survey(message.as_bytes(), &decoder);
        let found = look("{\"s\":\"a\"}\n{oops\n{\"s\":\"a\",\"l\":1}").unwrap();
        assert_eq!((found.events, found.invalid, found.sender.as_deref()), (3, 1, Some("a")));
        assert_eq!(look("[]").unwrap().events, 0);
        assert_eq!(look(r#"[{"s":"a"},{"s":"b"}]"#).unwrap().sender, None);
        let deep = format!("{{}}\n{{\"x\":{}{}}}", "[".repeat(40), "]".repeat(40));
        for (message, cause) in [("", "empty"), (r#"{"l":"x"}"#, "expected long"), (&deep, "nests")] {
            assert!(look(message).unwrap_err().cause.contains(cause), "{message}");
        }
    }
}
