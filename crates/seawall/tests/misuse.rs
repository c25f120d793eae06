//! Attributes that must not compile, and what the compiler says of each. After a change to a message,
//! run this with `TRYBUILD=overwrite` and read the difference.

#[test]
fn misuse_is_a_compile_error_that_points_at_its_cause() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
