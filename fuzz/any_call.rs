//! Run with: `RUSTC_BOOTSTRAP=1 cargo fuzz run any_call -- -max_total_time=600 -max_len=96 -len_control=0`
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    capi_tests::check_call(bytes);
});
