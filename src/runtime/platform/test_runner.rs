//! A bare WebAssembly module has no standard output, so the tests speak through `capi-tests/platforms/run-tests.mjs`.

#[link(wasm_import_module = "runner")]
unsafe extern "C" {
    fn reached(text: *const u8, len: usize);
    fn failed(text: *const u8, len: usize);
}

#[track_caller]
pub fn report_progress() {
    std::panic::set_hook(Box::new(|panic| {
        let text = panic.to_string();
        // SAFETY: the runner reads just these bytes.
        unsafe { failed(text.as_ptr(), text.len()) }
    }));
    let text = format!("{} on {}", std::panic::Location::caller().file(), crate::isa());
    // SAFETY: as above.
    unsafe { reached(text.as_ptr(), text.len()) }
}
