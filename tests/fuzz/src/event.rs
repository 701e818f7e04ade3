//! Events as JSON, and as binary rows.

use garoa_epl::parse_schema;
use garoa_event::{Field, Schema, Type, Value, decode_row, encode_row};

use crate::{Seeds, seeds};

const EVENTS: [&str; 4] = [
    r#"{"s":"a\"é\n\ud83d\ude00","b":true,"n":-7,"l":9223372036854775807,"d":"-Infinity"}"#,
    r#" {"d":2.5e-3, "n":20.0, "l":-9.223372036854775807e18, "other":[{"x":"]"}]} "#,
    r#"{"tags":["just 15 letters","and one longer than that",null],"d":"NaN"}"#,
    r#"{"path":[{"lat":0.1,"lon":-3},null,{}],"\u006e":1}"#,
];

thread_local! {
    /// With a field of each type.
    pub static SCHEMA: Schema = {
        let plain = parse_schema("s string, b boolean, n int, l long, d double, tags string[]").unwrap();
        let point = Type::Record(parse_schema("lat double, lon double").unwrap());
        let path = Field { name: "path".into(), ty: Type::Array(Box::new(point)) };
        Schema::new([plain.fields(), &[path]].concat())
    };
}

/// Rows are compared in this form, since a NaN equals nothing.
fn encoded(row: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_row(row, &mut bytes);
    bytes
}

fn check_json(schema: &Schema, row: &[Value]) {
    let mut json = Vec::new();
    schema.write_json(row, &mut json);
    assert_eq!(encoded(&schema.read_json(str::from_utf8(&json).unwrap()).unwrap().values), encoded(row));
}

pub fn json(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert_eq!(Value::from(&*text).as_str(), Some(&*text));
    SCHEMA.with(|schema| match schema.read_json(&text) {
        Ok(reading) => {
            assert!(schema.admits(&reading.values));
            check_json(schema, &reading.values);
            assert!(decode_row(&encoded(&reading.values)).is_ok());
        }
        Err(error) => _ = error.to_string(),
    })
}

pub fn json_seeds() -> Seeds {
    seeds(EVENTS)
}

pub fn row(bytes: &[u8]) {
    let Ok(row) = decode_row(bytes) else { return };
    assert_eq!(encoded(&decode_row(&encoded(&row)).unwrap()), encoded(&row));
    row.iter().for_each(|value| _ = value.to_string());
    SCHEMA.with(|schema| schema.admits(&row).then(|| check_json(schema, &row)));
}

pub fn row_seeds() -> Seeds {
    SCHEMA.with(|schema| seeds(EVENTS.map(|json| encoded(&schema.read_json(json).unwrap().values))))
}
