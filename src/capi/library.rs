//! Functions about the library as a whole.

use super::call::INITIALIZED;
use super::status::{nnp_status, text};
use super::types::StatusValue;
use crate::runtime::{log, release_cached_scratch, settings};
use std::ffi::c_char;
use std::sync::atomic::Ordering;

fn succeed(name: &str) -> nnp_status {
    if settings().verbose {
        log(format_args!("{name} isa={}", settings().isa_name.to_string_lossy()));
    }
    nnp_status::nnp_status_success
}

/// Makes the library usable. It succeeds on every CPU, from any thread, any number of times.
#[unsafe(no_mangle)]
pub extern "C" fn nnp_initialize() -> nnp_status {
    INITIALIZED.store(true, Ordering::Relaxed);
    succeed("nnp_initialize")
}

/// Frees the scratch memory that the library has kept between calls. The library stays usable.
#[unsafe(no_mangle)]
pub extern "C" fn nnp_deinitialize() -> nnp_status {
    release_cached_scratch();
    succeed("nnp_deinitialize")
}

/// Describes a status in static text, never NULL. It works before `nnp_initialize`.
#[unsafe(no_mangle)]
pub extern "C" fn nnp_status_string(status: StatusValue) -> *const c_char {
    text(status.0).as_ptr()
}

/// The library's version, as "major.minor.patch". It works before `nnp_initialize`.
#[unsafe(no_mangle)]
pub extern "C" fn nnp_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The instruction set in use, as `NNPACK_ISA` spells it. It works before `nnp_initialize`.
#[unsafe(no_mangle)]
pub extern "C" fn nnp_isa() -> *const c_char {
    settings().isa_name.as_ptr()
}
