//! A stored value as JSON, whatever its type and codec, with its fields in their own order.

use rmpv::Value;
use serde::{Serialize, Serializer};

/// The decoder spends two of these on each level of a value.
const DEPTH: usize = 512;

pub struct Decoded(Value);

struct AsJson<'v>(&'v Value);

impl Decoded {
    /// An application's own codec is shown as text if it is that, and otherwise in hex.
    pub fn new(codec: Option<&str>, bytes: &[u8]) -> Self {
        let decoded = match codec {
            Some("json") => serde_json::from_slice(bytes).ok(),
            Some("msgpack") => rmpv::decode::read_value_with_max_depth(&mut &*bytes, DEPTH).ok(),
            _ => str::from_utf8(bytes).ok().map(Value::from),
        };
        Self(decoded.unwrap_or_else(|| bytes.into()))
    }
}

impl Serialize for Decoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        AsJson(&self.0).serialize(serializer)
    }
}

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let label = |name: &Value| name.as_str().map_or_else(|| name.to_string(), Into::into);
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(AsJson)),
            Value::Map(pairs) => serializer
                .collect_map(pairs.iter().map(|(name, value)| (label(name), AsJson(value)))),
            Value::Binary(bytes) | Value::Ext(_, bytes) => {
                serializer.collect_map([("hex", hex::encode(bytes))])
            }
            // JSON would have null for NaN and the infinities.
            number if number.as_f64().is_some_and(|number| !number.is_finite()) => {
                serializer.collect_str(number)
            }
            plain => plain.serialize(serializer),
        }
    }
}
