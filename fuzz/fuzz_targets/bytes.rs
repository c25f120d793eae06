//! Any bytes from a server or a database. The last says in what pieces they come.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((step, bytes)) = input.split_last() {
        seawall::fuzz::stored(bytes);
        seawall_remote::fuzz::memcached(bytes, usize::from(*step) + 1);
        seawall_proxy::fuzz::replies(bytes, usize::from(*step) + 1);
        seawall_sql::fuzz::rows(bytes);
    }
});
