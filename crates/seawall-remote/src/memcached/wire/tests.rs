use bytes::BytesMut;

use super::read::{PAGE, Surprise};
use super::*;

fn item(value: &[u8], cas: u64) -> Option<Item> {
    Some(Item { value: Bytes::copy_from_slice(value), cas })
}

fn exchange(write: impl FnOnce(&mut Exchange)) -> Exchange {
    let mut exchange = Exchange::default();
    write(&mut exchange);
    exchange
}

fn get(keys: &[&str]) -> Exchange {
    exchange(|exchange| exchange.get(keys.iter().map(|key| key.as_bytes())))
}

fn answers(mut exchange: Exchange, transcript: &str) -> Result<Vec<Answer>, Surprise> {
    let mut buffer = BytesMut::from(transcript);
    assert_eq!(exchange.read(&mut buffer)?, Progress::Complete);
    assert!(buffer.is_empty());
    Ok(exchange.into_answers().into_vec())
}

#[test]
fn each_command_is_written_and_answered_as_in_a_real_transcript() {
    let exchange = exchange(|exchange| {
        exchange.set(b"a", b"one", None);
        exchange.add(b"a", b"", Some(Duration::from_secs(60)));
        exchange.get([&b"b"[..], b"a"]);
        exchange.gets(b"a");
        exchange.cas(b"a", b"two", None, 7);
        exchange.delete(b"a");
        exchange.delete(b"a");
    });
    assert_eq!(
        str::from_utf8(exchange.bytes()).unwrap(),
        "set a 0 0 3\r\none\r\nadd a 0 60 0\r\n\r\nget b a\r\ngets a\r\ncas a 0 0 3 7\r\ntwo\r\n\
         delete a\r\ndelete a\r\n"
    );
    let transcript = "STORED\r\nNOT_STORED\r\nVALUE a 0 3\r\none\r\nEND\r\n\
                      VALUE a 0 3 2\r\none\r\nEND\r\nEXISTS\r\nDELETED\r\nNOT_FOUND\r\n";
    let expected = [
        Answer::Stored,
        Answer::NotStored,
        Answer::Items(vec![None, item(b"one", 0)]),
        Answer::Items(vec![item(b"one", 2)]),
        Answer::Exists,
        Answer::Deleted,
        Answer::NotFound,
    ];
    assert_eq!(answers(exchange, transcript).unwrap(), expected);
}

#[test]
fn values_out_of_order_or_repeated_are_matched_by_key() {
    let transcript = "VALUE c 0 1\r\nC\r\nVALUE b 0 1\r\nB\r\nVALUE b 0 1\r\nB\r\nEND\r\n";
    let expected = vec![None, item(b"B", 0), item(b"C", 0), item(b"B", 0)];
    assert_eq!(answers(get(&["a", "b", "c", "b"]), transcript).unwrap(), [Answer::Items(expected)]);
}

#[test]
fn failed_retrieval_leaves_no_value_for_the_next() {
    let mut exchange = get(&["a", "b"]);
    exchange.get([&b"c"[..]]);
    assert_eq!(
        answers(exchange, "VALUE a 0 1\r\nA\r\nSERVER_ERROR timed out\r\nEND\r\n").unwrap(),
        [Answer::Failed("SERVER_ERROR timed out".into()), Answer::Items(vec![None])]
    );
}

#[test]
fn whatever_does_not_fit_the_command_is_a_surprise() {
    for transcript in [
        "VALUE other 0 1\r\nx\r\nEND\r\n",
        "VALUE a 0 1\r\nx\r\nVALUE a 0 1\r\nx\r\nEND\r\n",
        "VALUE a 0 1\r\nxx\r\nEND\r\n",
        "VALUE a 0 1 5\r\nx\r\nEND\r\n",
        "VALUE a 0 -1\r\n",
        "VALUE a 0 18446744073709551615\r\n",
        "VALUE a 0 134217729\r\n",
        "VALUE a\r\n",
        "STORED\r\n",
        "ERROR\r\n",
        "CLIENT_ERROR bad data chunk\r\n",
        "SERVER_ERROR out of memory writing get response\r\n",
        "-ERR unknown command\r\n",
        &"x".repeat(5000),
    ] {
        assert!(answers(get(&["a"]), transcript).is_err(), "{transcript}");
    }
    assert!(answers(exchange(|exchange| exchange.delete(b"a")), "END\r\n").is_err());
}

#[test]
fn listing_is_decoded_in_pages() {
    let busy = "BUSY currently processing crawler request\r\n";
    assert_eq!(answers(exchange(Exchange::list), busy).unwrap(), [Answer::Busy]);

    let line = "key=%C3%A9%25 exp=-1 la=1798875866 cas=2 fetch=no cls=1 size=61\n";
    let mut exchange = exchange(Exchange::list);
    exchange.list_more();
    let page = |keys, more| Answer::Page { items: vec![(Key::from("é%"), 61); keys], more };
    let transcript = line.repeat(PAGE + 1) + "END\r\n";
    assert_eq!(answers(exchange, &transcript).unwrap(), [page(PAGE, true), page(1, false)]);
}

#[test]
fn a_ttl_of_over_30_days_becomes_a_time_if_the_server_can_hold_that() {
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert_eq!([0, 1, 2_592_000].map(Some).map(frame::expiry), [1, 1, 2_592_000]);
    assert!(frame::expiry(Some(2_592_001)) > now + 2_592_000);
    assert_eq!([None, Some(1 << 31), Some(u64::MAX)].map(frame::expiry), [0; 3]);
}

/// Retrievals of values made of bits of the protocol, with their transcript and their answers.
fn random_retrievals(random: &mut fastrand::Rng) -> (Exchange, Vec<u8>, Vec<Answer>) {
    let bits = ["\r\n", "END", "\r\nEND\r\n", "VALUE k0 0 1\r\n", "\n", "\0", "x"];
    let (mut exchange, mut transcript, mut answers) = (Exchange::default(), Vec::new(), Vec::new());
    for _ in 0..random.usize(1..4) {
        let keys: Vec<_> = (0..random.usize(1..8)).map(|n| format!("k{n}")).collect();
        exchange.get(keys.iter().map(String::as_bytes));
        let (mut items, mut lines) = (Vec::new(), Vec::new());
        for key in keys {
            let value: String = (0..random.usize(..5)).map(|_| bits[random.usize(..7)]).collect();
            let hit = random.bool();
            lines.extend(hit.then(|| format!("VALUE {key} 0 {}\r\n{value}\r\n", value.len())));
            items.push(item(value.as_bytes(), 0).filter(|_| hit));
        }
        random.shuffle(&mut lines);
        transcript.extend((lines.concat() + "END\r\n").bytes());
        answers.push(Answer::Items(items));
    }
    (exchange, transcript, answers)
}

#[test]
fn answers_are_the_same_however_the_bytes_are_split() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut exchange, transcript, expected) = random_retrievals(&mut random);
        let (mut buffer, mut rest) = (BytesMut::new(), &transcript[..]);
        while let Progress::Needs(bytes) = exchange.read(&mut buffer).unwrap() {
            assert!((1..=rest.len()).contains(&bytes), "seed {seed}");
            let piece = rest.split_off(..random.usize(1..=rest.len().min(20))).unwrap();
            buffer.extend_from_slice(piece);
        }
        assert!(buffer.is_empty() && rest.is_empty(), "seed {seed}");
        assert_eq!(exchange.into_answers().into_vec(), expected, "seed {seed}");
    }
}

#[test]
fn damaged_transcript_never_gives_an_answer_of_the_wrong_shape() {
    for seed in 0..5000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut exchange, mut transcript, expected) = random_retrievals(&mut random);
        let at = random.usize(..transcript.len());
        transcript[at] = random.choice(*b"\r\n 09kE\xff").unwrap();
        if exchange.read(&mut BytesMut::from(&transcript[..])) == Ok(Progress::Complete) {
            let shape = |answer: &Answer| match answer {
                Answer::Items(items) => Some(items.len()),
                _ => None,
            };
            let answers = exchange.into_answers();
            assert!(answers.iter().map(shape).eq(expected.iter().map(shape)), "seed {seed}");
        }
    }
}
