//! Seeded runs of the checks that the fuzzers use.

use fastrand::Rng;

use super::check;

const RESP: &[&str] = &[
    "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n",
    "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$4\r\n\r\n\r\n\r\n",
    "*0\r\n",
    "*-1\r\n",
    "PING  a\tb\r\n",
    "ZUNIONSTORE d 2 a b\n",
    "EVAL s 9 k\n",
    "SORT k STORE\n",
    "+OK\r\n",
    "$-1\r\n",
    "_\r\n",
    "%1\r\n+a\r\n*2\r\n:1\r\n,1.5\r\n",
    "|1\r\n+a\r\n#t\r\n=5\r\ntxt:a\r\n",
];
const MEMCACHED: &[&str] = &[
    "get a  b\r\n",
    "gats -1 a\n",
    "set k 1 0 2 noreply\r\n\r\n\r\n",
    "cas k 0 0 1 7\r\nx\r\n",
    "delete noreply noreply\r\n",
    "incr k 1 noreply\r\n",
    "ms k 1 q T5 q\r\nx\r\n",
    "mg a2V5 b v q\r\n",
    "flush_all 1 noreply\r\n",
    "touch k 1\r\r\n",
    "VALUE k 0 1 5\r\nx\r\n",
    "VA 1 t-1\r\nx\r\n",
    "END\r\n",
];

/// Some of `pieces` in a row, with a few bytes changed, added or dropped.
fn mangled(pieces: &[&str], random: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::from_iter(
        (0..random.u8(1..5)).flat_map(|_| pieces[random.usize(..pieces.len())].bytes()),
    );
    for _ in 0..random.u8(..3) {
        let (at, byte) =
            (random.usize(..bytes.len()), *random.choice(b" \r\n\0*$-019q\xff").unwrap());
        match random.u8(..3) {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, byte),
            _ => _ = bytes.remove(at),
        }
    }
    bytes
}

#[test]
fn resp_reads_alike_however_it_is_cut_and_passes_on_only_what_is_canonical() {
    let mut random = Rng::with_seed(1);
    (0..20_000).for_each(|_| check::resp(&mangled(RESP, &mut random), random.usize(1..9)));
}

#[test]
fn memcached_reads_alike_however_it_is_cut_and_passes_on_only_what_is_answered_once() {
    let mut random = Rng::with_seed(1);
    (0..20_000)
        .for_each(|_| check::memcached(&mangled(MEMCACHED, &mut random), random.usize(1..9)));
}

#[test]
fn a_reply_may_nest_to_any_depth() {
    let reply = "*1\r\n".repeat(1_000_000) + ":1\r\n";
    assert_eq!(
        super::resp::Replies::default().next(reply.as_bytes()),
        Ok(super::Parsed::Whole((), reply.len()))
    );
}
