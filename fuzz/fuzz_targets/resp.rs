//! Any bytes, read whole and read in pieces whose size the last byte gives.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((step, bytes)) = input.split_last() {
        seawall_proxy::wire::check::resp(bytes, usize::from(*step) + 1);
    }
});
