//! A value's bytes, compressed if that pays.

use std::borrow::Cow;

use super::record::Form;
use crate::codec::CodecError;

/// The largest value that is stored or decompressed.
pub const LARGEST: usize = 64 << 20;
/// Below this, compression saves less than a packet or two.
const COMPRESS_FROM: usize = 4 << 10;
/// Below this it must halve the size, or each read would spend more on it than the wire saves. From
/// here on, any saving may be what fits the value into memcached.
const ALWAYS_FROM: usize = 512 << 10;
/// No LZ4 block stands for more than this many times its length.
const BEST_RATIO: usize = 255;

pub fn pack(plain: Vec<u8>) -> Result<(Form, Vec<u8>), CodecError> {
    if plain.len() > LARGEST {
        return Err(format!("it takes {} bytes, and the limit is 64 MiB", plain.len()).into());
    }
    if plain.len() >= COMPRESS_FROM {
        let packed = lz4_flex::block::compress(&plain);
        if packed.len() <= plain.len() / 2
            || plain.len() >= ALWAYS_FROM && packed.len() < plain.len()
        {
            return Ok((Form::Lz4 { length: plain.len() as u32 }, packed));
        }
    }
    Ok((Form::Plain, plain))
}

#[inline]
pub fn unpack(form: Form, packed: &[u8]) -> Result<Cow<'_, [u8]>, CodecError> {
    let Form::Lz4 { length } = form else { return Ok(packed.into()) };
    let length = length as usize;
    if length > LARGEST.min(packed.len().saturating_mul(BEST_RATIO)) {
        return Err(format!("{} compressed bytes claim to hold {length}", packed.len()).into());
    }
    let plain = lz4_flex::block::decompress(packed, length)?;
    if plain.len() == length { Ok(plain.into()) } else { Err("the payload is cut short".into()) }
}
