//! twemproxy's key hashes, with their oddities, as it computes them on x86-64.

use md5::{Digest, Md5};

/// How a key becomes a number. Only [`Hash::Md5`] suits a new pool; the others keep an existing
/// one warm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are twemproxy's")]
pub enum Hash {
    OneAtATime,
    #[default]
    Md5,
    Crc16,
    Crc32,
    Crc32a,
    Fnv1_64,
    Fnv1a64,
    Fnv1_32,
    Fnv1a32,
    Hsieh,
    Murmur,
    Jenkins,
}

/// The start and the multiplier. Only the low half of the 64-bit kind is ever used.
const FNV_32: (u32, u32) = (0x811c_9dc5, 0x0100_0193);
const FNV_64: (u32, u32) = (0x8422_2325, 0x1b3);

impl Hash {
    /// Each with its name in a file.
    pub const ALL: [(&str, Self); 12] = [
        ("one_at_a_time", Self::OneAtATime),
        ("md5", Self::Md5),
        ("crc16", Self::Crc16),
        ("crc32", Self::Crc32),
        ("crc32a", Self::Crc32a),
        ("fnv1_64", Self::Fnv1_64),
        ("fnv1a_64", Self::Fnv1a64),
        ("fnv1_32", Self::Fnv1_32),
        ("fnv1a_32", Self::Fnv1a32),
        ("hsieh", Self::Hsieh),
        ("murmur", Self::Murmur),
        ("jenkins", Self::Jenkins),
    ];

    #[inline]
    pub(super) fn of(self, key: &[u8]) -> u32 {
        let fnv1 = |(start, factor): (u32, u32)| {
            key.iter().fold(start, |hash, byte| hash.wrapping_mul(factor) ^ signed(*byte))
        };
        let fnv1a = |(start, factor): (u32, u32)| {
            key.iter().fold(start, |hash, byte| (hash ^ signed(*byte)).wrapping_mul(factor))
        };
        match self {
            _ if key.is_empty() => 0,
            Self::OneAtATime => one_at_a_time(key),
            Self::Md5 => md5(key)[0],
            Self::Crc16 => unmasked_crc16(key),
            Self::Crc32 => crc32fast::hash(key) >> 16 & 0x7fff,
            Self::Crc32a => crc32fast::hash(key),
            Self::Fnv1_64 => fnv1(FNV_64),
            Self::Fnv1a64 => fnv1a(FNV_64),
            Self::Fnv1_32 => fnv1(FNV_32),
            Self::Fnv1a32 => fnv1a(FNV_32),
            Self::Hsieh => hsieh(key),
            Self::Murmur => murmur2(key),
            Self::Jenkins => lookup3(key),
        }
    }
}

pub(super) fn md5(bytes: &[u8]) -> [u32; 4] {
    let digest = Md5::digest(bytes);
    std::array::from_fn(|at| word(&digest[4 * at..][..4]))
}

/// C's `char`, widened.
fn signed(byte: u8) -> u32 {
    byte.cast_signed() as u32
}

/// Up to four bytes, little-endian.
fn word(bytes: &[u8]) -> u32 {
    bytes.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))
}

fn add_left(hash: u32, bits: u32) -> u32 {
    hash.wrapping_add(hash << bits)
}

/// A shift to the left that is mixed in by XOR, then one to the right that is added.
fn stir(hash: u32, (left, right): (u32, u32)) -> u32 {
    let hash = hash ^ hash << left;
    hash.wrapping_add(hash >> right)
}

fn one_at_a_time(key: &[u8]) -> u32 {
    let round = |hash: u32, left, right| add_left(hash, left) ^ add_left(hash, left) >> right;
    let hash = key.iter().fold(0_u32, |hash, byte| round(hash.wrapping_add(signed(*byte)), 10, 6));
    add_left(round(hash, 3, 11), 15)
}

/// XMODEM, but the register is 32 bits wide and keeps what is shifted out of the low half.
fn unmasked_crc16(key: &[u8]) -> u32 {
    key.iter().fold(0, |register, byte| {
        let step = crc16::State::<crc16::XMODEM>::calculate(&[(register >> 8) as u8 ^ byte]);
        register << 8 ^ u32::from(step)
    })
}

/// Paul Hsieh's SuperFastHash, started at zero.
fn hsieh(key: &[u8]) -> u32 {
    let with_pair = |hash: u32, low: &[u8], high: u32| {
        let hash = hash.wrapping_add(word(low));
        let hash = hash ^ hash << 16 ^ high;
        hash.wrapping_add(hash >> 11)
    };
    let hash = key.chunks(4).fold(0, |hash, chunk| match chunk.len() {
        4 => with_pair(hash, &chunk[..2], word(&chunk[2..]) << 11),
        3 => with_pair(hash, &chunk[..2], signed(chunk[2]) << 18),
        2 => stir(hash.wrapping_add(word(chunk)), (11, 17)),
        _ => stir(hash.wrapping_add(word(chunk)), (10, 1)),
    });
    [(3, 5), (4, 17), (25, 6)].into_iter().fold(hash, stir)
}

/// Austin Appleby's MurmurHash2, with a seed that depends on the length.
fn murmur2(key: &[u8]) -> u32 {
    let (scale, length) = (|number: u32| number.wrapping_mul(0x5bd1_e995), key.len() as u32);
    let hash = key.chunks(4).fold(0xdead_beef_u32.wrapping_mul(length) ^ length, |hash, chunk| {
        let scaled = scale(word(chunk));
        match chunk.len() {
            4 => scale(hash) ^ scale(scaled ^ scaled >> 24),
            _ => scale(hash ^ word(chunk)),
        }
    });
    let hash = scale(hash ^ hash >> 13);
    hash ^ hash >> 15
}

/// Bob Jenkins's lookup3, with a seed of 13.
fn lookup3(key: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(key.len() as u32).wrapping_add(13); 3];
    for (number, block) in key.chunks(12).enumerate() {
        let between_blocks = [4, 6, 8, 16, 19, 4].into_iter().filter(|_| number > 0);
        for (step, bits) in between_blocks.enumerate() {
            let [this, next, last] = [step, step + 1, step + 2].map(|at| at % 3);
            state[this] = state[this].wrapping_sub(state[last]) ^ state[last].rotate_left(bits);
            state[last] = state[last].wrapping_add(state[next]);
        }
        for (lane, bytes) in state.iter_mut().zip(block.chunks(4)) {
            *lane = lane.wrapping_add(word(bytes));
        }
    }
    for (step, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (before, this) = (state[(step + 1) % 3], &mut state[(step + 2) % 3]);
        *this = (*this ^ before).wrapping_sub(before.rotate_left(bits));
    }
    state[2]
}
