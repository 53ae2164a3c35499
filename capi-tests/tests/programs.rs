//! C programs that call `libnnpack.so` as its clients and hosts do.

mod harness;

use harness::*;

/// The widest instruction set first. An emulator is there for that one only.
fn instruction_sets() -> &'static [&'static str] {
    let all: &[&str] =
        if cfg!(target_arch = "x86_64") { &["avx512", "avx2", "sse2", "scalar"] } else { &["", "scalar"] };
    if std::env::var_os("NNPACK_TEST_EMULATED").is_some() { &all[..1] } else { all }
}

#[test]
fn every_function_is_right_between_guard_pages() {
    for program in [link("convolutions.c"), link("layers.c"), link("prelu.c")] {
        for isa in instruction_sets() {
            assert_eq!(succeed(command(&program).env("NNPACK_ISA", isa)).1, "");
        }
    }
}

#[test]
fn refusals_come_in_order() {
    run(&link("statuses.c"), &[]);
}

#[test]
fn clients_get_what_they_expect() {
    run(&link("clients.c"), &[]);
}

#[test]
fn hosts_are_not_disturbed() {
    let program = link("hosts.c");
    for scenario in ["concurrent", "fork", "float-state"] {
        run(&program, &[scenario]);
    }
}

#[test]
fn a_small_stack_is_enough() {
    run(&link("hosts.c"), &["small-stack"]);
}

// Tests named `native_` need the real loader, allocator and limits: no emulator and no sanitizer.

#[test]
fn native_memory_is_not_taken_unasked() {
    let program = link("allocation.c");
    for scenario in ["none-with-workspace", "cached-without", "exhausted"] {
        run(&program, &[scenario]);
    }
}

#[test]
fn native_library_really_unloads() {
    run(&compile("unload.c", &[]), &[&built("libnnpack.so")]);
}

#[test]
#[ignore = "needs 5 GB"]
fn a_tensor_above_four_gigabytes() {
    run(&link("hosts.c"), &["huge"]);
}
