//! `seawall replay`, as a user runs it.

use std::io::Write;

use assert_cmd::Command;
use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::Value;

const LOG: &str = "a\nb\na\nnaïve key\nb\nA\nnaïve key\n";
/// Its requests, hits and loads when every key fits.
const COUNTS: [u64; 3] = [7, 3, 4];

fn replay(arguments: &[&str]) -> Command {
    let mut command = cargo_bin_cmd!("seawall");
    command.arg("replay").args(arguments);
    command
}

fn printed(command: &mut Command) -> String {
    let output = command.assert().success().stderr("").get_output().stdout.clone();
    String::from_utf8(output).unwrap()
}

fn counts(json: &str) -> [u64; 3] {
    let report: Value = serde_json::from_str(json).unwrap();
    ["requests", "hits", "loads"].map(|field| report[field].as_u64().unwrap())
}

fn piped(log: impl Into<Vec<u8>>) -> Command {
    let mut command = replay(&["-", "--capacity", "100000", "--json"]);
    command.write_stdin(log);
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, mentions: &[&str]) {
    let output = command.assert().failure().stdout("").get_output().stderr.clone();
    let message = String::from_utf8(output).unwrap();
    assert!(mentions.iter().all(|part| message.contains(part)), "{message}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 0).unwrap()
}

#[test]
fn plain_and_compressed_logs_count_alike_from_a_file_or_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let (head, tail) = LOG.as_bytes().split_at(5);
    let forms = [
        ("log", LOG.into()),
        ("log.gz", gzip(LOG.as_bytes())),
        ("log.zst", zstd(LOG.as_bytes())),
        ("joined.gz", [gzip(head), gzip(tail)].concat()),
        ("joined.zst", [zstd(head), zstd(tail)].concat()),
    ];
    for (name, bytes) in forms {
        let path = folder.path().join(name);
        std::fs::write(&path, &bytes).unwrap();
        let from_file = printed(replay(&["--capacity", "10", "--json"]).arg(path));
        assert_eq!(
            [counts(&from_file), counts(&printed(&mut piped(bytes)))],
            [COUNTS; 2],
            "{name}"
        );
    }
}

#[test]
fn a_log_as_editors_save_it_counts_like_a_clean_one() {
    let marked = format!("\u{feff}{LOG}");
    let forms: [Vec<u8>; 6] = [
        LOG.replace('\n', "\r\n").into(),
        LOG.replace('\n', "\r").into(),
        LOG.replace('\n', " \n\n\t").into(),
        LOG.trim_end().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
    ];
    for (form, bytes) in forms.into_iter().enumerate() {
        assert_eq!(counts(&printed(&mut piped(bytes))), COUNTS, "form {form}");
    }
    assert_eq!(counts(&printed(&mut piped(""))), [0; 3]);
}

#[test]
fn keys_are_whole_wherever_the_blocks_are_cut() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let longest = [10, 200, 5000, 65_536][seed as usize];
        let keys: Vec<String> = (0..60)
            .map(|key| format!("{key:x<0$}", random.usize(3..=longest.min(65_535))))
            .collect();
        let ends = ["\n", "\r\n", "\n\n"];
        let lines = keys.iter().cycle().take(180).flat_map(|key| [key, ends[random.usize(..3)]]);
        assert_eq!(counts(&printed(&mut piped(lines.collect::<String>()))), [180, 120, 60]);
    }
}

#[test]
fn several_capacities_give_a_curve_in_order() {
    let json = printed(replay(&["-", "-c", "10,0", "-c", "1", "--json"]).write_stdin(LOG));
    assert_eq!(json.lines().map(counts).collect::<Vec<_>>(), [[7, 0, 7], [7, 0, 7], COUNTS]);

    let table = printed(replay(&["-", "-c", "10,1"]).write_stdin(LOG));
    let last: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last, ["10", "7", "3", "4", "42.86%", &"#".repeat(17)]);
}

#[test]
fn what_cannot_be_read_is_an_error_that_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    assert_fails(
        replay(&["-c", "1"]).arg(folder.path().join("gone.log")),
        &["cannot read", "gone.log"],
    );
    assert_fails(replay(&["-c", "1"]).arg(folder.path()), &["cannot read"]);
    for whole in [gzip(LOG.as_bytes()), zstd(LOG.as_bytes())] {
        assert_fails(&mut piped(&whole[..whole.len() - 5]), &["cannot read standard input"]);
    }
    assert_fails(&mut piped("a\nb\0"), &["line 2", "NUL"]);
    assert_fails(
        &mut piped("a\n".repeat(50_000) + &"b".repeat(65_537)),
        &["line 50001", "65536 bytes"],
    );
    assert_eq!(counts(&printed(&mut piped("b".repeat(65_536)))), [1, 0, 1]);
}

#[test]
fn a_capacity_must_be_a_plain_number() {
    assert_fails(&mut replay(&["-"]), &["--capacity"]);
    assert_fails(&mut replay(&["-", "-c", "many"]), &["whole number"]);
    assert_fails(&mut replay(&["-", "-c", "10,000"]), &["10000"]);
}
