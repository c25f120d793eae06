//! Any text as a statement.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| seawall_sql::fuzz::statement(text));
