//! Rows in postcard's wire format: a count, then a tag and a varint, eight bytes or a string for each value.

use crate::{Row, Value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("damaged row: {0}")]
    Damaged(#[from] postcard::Error),
    #[error("damaged row: {0} bytes follow its end")]
    Trailing(usize),
}

/// Appends `row` to `out`. The bytes are the same on every platform.
pub fn encode_row(row: &[Value], out: &mut Vec<u8>) {
    postcard::to_io(row, out).expect("writing to a vector cannot fail");
}

/// Reads exactly one row, as [`encode_row`] wrote it.
pub fn decode_row(bytes: &[u8]) -> Result<Row, DecodeError> {
    match postcard::take_from_bytes(bytes)? {
        (row, []) => Ok(row),
        (_, rest) => Err(DecodeError::Trailing(rest.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(row: &[Value]) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode_row(row, &mut bytes);
        bytes
    }

    fn sample() -> Vec<Value> {
        let scalars =
            vec![Value::Null, Value::Bool(true), Value::Int(-3), Value::Long(i64::MIN), Value::Double(0.5)];
        let strings = vec!["".into(), "just 15 letters".into(), "maçã, longer than that".into()];
        vec![Value::Record(scalars.into()), Value::Array(strings.into())]
    }

    #[test]
    fn a_row_comes_back_unchanged() {
        assert_eq!(decode_row(&encoded(&sample())).unwrap(), sample().into());
    }

    #[test]
    fn the_bytes_are_fixed() {
        let row = [Value::Null, Value::Int(-1), "a".into(), Value::Double(-f64::NAN)];
        assert_eq!(encoded(&row), [4, 0, 2, 1, 5, 1, b'a', 4, 0, 0, 0, 0, 0, 0, 0xf8, 0x7f]);
    }

    #[test]
    fn short_long_and_bottomless_rows_are_refused() {
        let bytes = encoded(&sample());
        for end in 0..bytes.len() {
            assert!(decode_row(&bytes[..end]).is_err(), "cut at {end}");
        }
        assert_eq!(decode_row(&[0, 0]), Err(DecodeError::Trailing(1)));
        assert!(decode_row(&[0xff, 0xff, 0xff, 0xff, 0x0f]).is_err());
        assert!(decode_row(&[1, 6].repeat(100_000)).is_err());
    }
}
