//! Cached rows. One cache holds those of every type, so each is decoded by its first reader.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use seawall::Loaded;
use seawall::codec::{Codec, CodecError, MessagePack};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Rows {
    typed: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// Or why they cannot go to another instance.
    encoded: Result<Vec<u8>, String>,
    size: usize,
}

impl Rows {
    /// `carried` says whether serde keeps all that was read into them.
    pub fn loaded<R>(rows: R, carried: Result<(), String>) -> Loaded<Self>
    where
        R: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let mut bytes = Vec::new();
        let written = MessagePack.encode(&rows, &mut bytes).map_err(|cause| cause.to_string());
        bytes.shrink_to_fit();
        let (size, is_weighed) = (bytes.len(), written.is_ok());
        let typed = OnceLock::from(Arc::new(rows) as Arc<dyn Any + Send + Sync>);
        let loaded =
            Loaded::new(Self { typed, encoded: written.and(carried).map(|()| bytes), size });
        if is_weighed { loaded } else { loaded.uncached() }
    }

    /// `None` if they are no `R`.
    #[inline]
    pub fn typed<R: Serialize + DeserializeOwned + Send + Sync + 'static>(&self) -> Option<Arc<R>> {
        let typed = match self.typed.get() {
            Some(typed) => typed,
            None => {
                let rows: R = MessagePack.decode(self.encoded.as_ref().ok()?).ok()?;
                self.typed.get_or_init(|| Arc::new(rows))
            }
        };
        typed.clone().downcast().ok()
    }

    /// The decoded rows are taken to be twice the size of the encoded ones.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + 100 + 3 * self.size
    }
}

pub struct AsEncoded;

impl Codec<Rows> for AsEncoded {
    fn name(&self) -> &'static str {
        "msgpack"
    }

    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(rows.encoded.as_ref().map_err(String::clone)?);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Rows, CodecError> {
        Ok(Rows { typed: OnceLock::new(), encoded: Ok(bytes.into()), size: bytes.len() })
    }
}
