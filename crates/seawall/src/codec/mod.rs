//! How values become bytes for the remote tier.

mod nulls;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Why a [`Codec`] failed.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// Turns a cache's values into bytes and back; see [`CacheBuilder::codec`](crate::CacheBuilder::codec).
pub trait Codec<V>: Send + Sync + 'static {
    /// Recorded in each entry. An entry that was written under another name is a miss.
    fn name(&self) -> &'static str;

    /// Appends the value to `out`. A value that fails is still returned to its callers.
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Reads a value. An entry that fails is a miss.
    fn decode(&self, bytes: &[u8]) -> Result<V, CodecError>;
}

/// The default: MessagePack with field names, so that `flatten`, `untagged`, and skipped or
/// reordered fields all survive. It refuses `Some(None)`, which it could not tell from `None`.
#[derive(Clone, Copy, Debug)]
pub struct MessagePack;

/// JSON. It also refuses NaN, the infinities, and a map with compound keys.
#[derive(Clone, Copy, Debug)]
pub struct Json;

/// The value's own bytes, for `Vec<u8>`, `String` and the like.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

// Serde's buffer for `flatten` and `untagged` always claims to be human-readable, so an address or
// a UUID written in its binary form could not be read back through it.
impl<V: Serialize + DeserializeOwned> Codec<V> for MessagePack {
    fn name(&self) -> &'static str {
        "msgpack"
    }

    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError> {
        nulls::check(value, true)?;
        let mut writer = rmp_serde::Serializer::new(out).with_struct_map().with_human_readable();
        Ok(value.serialize(&mut writer)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, CodecError> {
        Ok(V::deserialize(
            &mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable(),
        )?)
    }
}

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    fn name(&self) -> &'static str {
        "json"
    }

    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError> {
        nulls::check(value, false)?;
        Ok(serde_json::to_writer(out, value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, CodecError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

impl<V: AsRef<[u8]> + TryFrom<Vec<u8>, Error: Into<CodecError>>> Codec<V> for Raw {
    fn name(&self) -> &'static str {
        "raw"
    }

    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(value.as_ref());
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, CodecError> {
        bytes.to_vec().try_into().map_err(Into::into)
    }
}
