//! The environment variables and CPU facts that are read once.

use super::platform::reported_l2_bytes;
use crate::simd::Isa;
use std::ffi::CStr;
use std::io::Write;
use std::sync::OnceLock;

pub struct Settings {
    pub isa: Isa,
    pub isa_name: &'static CStr,
    pub verbose: bool,
    /// `auto` uses no transform.
    pub plain_sums: bool,
    /// A pool's worker may change its own affinity to leave the caller's CPU.
    #[cfg(target_os = "linux")]
    pub moves_workers: bool,
    /// Floats that one core's level-2 cache holds.
    pub l2_floats: usize,
}

pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| {
        let (isa_name, isa) =
            choose_isa(&std::env::var_os("NNPACK_ISA").unwrap_or_default().to_string_lossy());
        let is_set = |name| std::env::var_os(name).is_some_and(|value| value == "1");
        Settings {
            isa,
            isa_name,
            verbose: is_set("NNPACK_VERBOSE"),
            plain_sums: is_set("NNPACK_PLAIN_SUMS"),
            #[cfg(target_os = "linux")]
            moves_workers: is_set("NNPACK_MOVE_WORKERS"),
            l2_floats: plausible_l2_bytes(reported_l2_bytes()) / 4,
        }
    })
}

/// Writes one line to stderr, in one piece. A closed stderr is not the host's problem.
pub fn log(message: std::fmt::Arguments) {
    let _ = std::io::stderr().write_all(format!("nnpack: {message}\n").as_bytes());
}

fn choose_isa(widest: &str) -> (&'static CStr, Isa) {
    let first = Isa::known().position(|(name, _)| name.to_bytes() == widest.as_bytes());
    if first.is_none() && !widest.is_empty() {
        let names: Vec<_> = Isa::known().map(|(name, _)| name.to_string_lossy()).collect();
        log(format_args!("ignoring NNPACK_ISA={widest}: the known names are {}", names.join(", ")));
    }
    let mut allowed = Isa::known().skip(first.unwrap_or(0));
    allowed.find_map(|(name, isa)| Some((name, isa?))).unwrap_or(Isa::BASELINE)
}

/// Virtual machines report nothing or nonsense, and a very large cache is shared between cores.
fn plausible_l2_bytes(reported: isize) -> usize {
    if reported <= 0 { 512 << 10 } else { reported.clamp(256 << 10, 2 << 20) as usize }
}

#[test]
fn unknown_cache_sizes_get_a_usable_value() {
    let sizes = [-1, 0, 1, 1 << 20, isize::MAX].map(plausible_l2_bytes);
    assert_eq!(sizes, [512 << 10, 512 << 10, 256 << 10, 1 << 20, 2 << 20]);
}
