//! How a page of values is packed. Times, counters and readings change little from one row to the next, so a number is
//! kept as its difference from the one above it.

use garoa_event::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::paged::Item;

/// Sensors give a few decimals. Seven are a centimetre on the Earth.
const SCALE: f64 = 1e7;

#[derive(Serialize, Deserialize)]
enum Cell<V> {
    Long(i64),
    /// A double that is exactly a whole number over `SCALE`.
    Decimal(i64),
    /// The bits of any other double but NaN, on which processors disagree.
    Double(i64),
    Other(V),
}

fn scaled(number: f64) -> Option<i64> {
    let whole = (number * SCALE + 0.5_f64.copysign(number)) as i64;
    ((whole as f64 / SCALE).to_bits() == number.to_bits()).then_some(whole)
}

impl Item for Value {
    fn save<S: Serializer>(items: &[Value], serializer: S) -> Result<S::Ok, S::Error> {
        items.serialize(serializer)
    }

    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Value>, D::Error> {
        Vec::deserialize(deserializer)
    }

    fn pack(page: &[Value], width: usize) -> postcard::Result<Vec<u8>> {
        let mut above = vec![0; width];
        let cells = page.iter().zip((0..width).cycle()).map(|(value, column)| {
            let mut step = |number: i64| number.wrapping_sub(std::mem::replace(&mut above[column], number));
            match value {
                Value::Long(number) => Cell::Long(step(*number)),
                Value::Double(number) if !number.is_nan() => match scaled(*number) {
                    Some(whole) => Cell::Decimal(step(whole)),
                    None => Cell::Double(step(number.to_bits().cast_signed())),
                },
                _ => Cell::Other(value),
            }
        });
        postcard::to_stdvec(&Vec::from_iter(cells))
    }

    fn unpack(bytes: &[u8], width: usize) -> postcard::Result<Vec<Value>> {
        let (cells, mut above) = (postcard::from_bytes::<Vec<Cell<Value>>>(bytes)?, vec![0_i64; width]);
        let values = cells.into_iter().zip((0..width).cycle()).map(|(cell, column)| {
            let mut add = |step| {
                above[column] = above[column].wrapping_add(step);
                above[column]
            };
            match cell {
                Cell::Long(step) => Value::Long(add(step)),
                Cell::Decimal(step) => Value::Double(add(step) as f64 / SCALE),
                Cell::Double(step) => Value::Double(f64::from_bits(add(step).cast_unsigned())),
                Cell::Other(value) => value,
            }
        });
        Ok(values.collect())
    }
}
