//! Seeded calls with any arguments, valid or not.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::cell::RefCell;
use std::collections::BTreeSet;

#[test]
fn any_call_matches_the_reference_or_is_refused() {
    let cases = if std::env::var_os("NNPACK_TEST_EMULATED").is_some() { 4500 } else { 60_000 };
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let statuses = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&prop::collection::vec(any::<u8>(), 64..80), |bytes| {
        statuses.borrow_mut().insert(capi_tests::check_call(&bytes));
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(
        Vec::from_iter(statuses.take()),
        [0, 2, 3, 4, 5, 10, 12, 13, 14, 15, 16, 17, 18, 20, 26, 28, 54]
    );
}
