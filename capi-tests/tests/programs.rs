//! C programs that call `libnnpack.so` as its clients and hosts do.

mod harness;

use harness::*;

/// The widest instruction set first. An emulator is there for that one only.
fn instruction_sets() -> &'static [&'static str] {
    let all: &[&str] =
        if cfg!(target_arch = "x86_64") { &["avx512", "avx2", "sse2"] } else { &["", "scalar"] };
    if std::env::var_os("NNPACK_TEST_EMULATED").is_some() { &all[..1] } else { all }
}

#[test]
fn every_function_is_right_between_guard_pages() {
    for program in [link("convolutions.c"), link("any_convolution.c"), link("layers.c"), link("prelu.c")] {
        for isa in instruction_sets() {
            assert_eq!(succeed(command(&program).env("NNPACK_ISA", isa)).1, "");
        }
    }
}

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/shapes.onnx");

#[test]
fn a_model_runs_between_guard_pages_and_names_its_refusals() {
    run(&link("model.c"), &[MODEL]);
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
    for scenario in ["concurrent", "fork", "float-state", "trapping"] {
        run(&program, &[scenario]);
    }
    succeed(command(&program).arg("trapping").env("NNPACK_VERBOSE", "1"));
}

#[test]
fn every_sample_of_a_profiler_reaches_main() {
    run(&link("guarded_hosts.c"), &["profiled"]);
}

#[test]
fn vast_sizes_are_answered_at_once() {
    run(&link("guarded_hosts.c"), &["vast"]);
}

#[test]
fn zeros_stay_exact_and_plain_sums_are_more_accurate() {
    let program = link("guarded_hosts.c");
    run(&program, &["masked"]);
    succeed(command(&program).arg("plain-sums").env("NNPACK_PLAIN_SUMS", "1"));
    let with_transforms = command(&program).arg("plain-sums").output().unwrap();
    assert!(!with_transforms.status.success(), "the layer no longer shows a transform's noise");
}

#[test]
fn a_small_stack_is_enough() {
    run(&link("hosts.c"), &["small-stack"]);
}

// Tests named `native_` need the real loader, allocator and limits: no emulator and no sanitizer.

#[test]
fn native_memory_is_not_taken_unasked() {
    let program = link("allocation.c");
    for scenario in ["none-with-workspace", "cached-without", "exhausted", "prepared"] {
        run(&program, &[scenario]);
    }
    run(&program, &[MODEL]);
}

#[test]
fn native_affinity_is_changed_only_when_asked() {
    use std::os::unix::process::ExitStatusExt;
    const SIGSYS: i32 = 31;
    let program = link("guarded_hosts.c");
    run(&program, &["sandboxed"]);
    let asked = command(&program).arg("sandboxed").env("NNPACK_MOVE_WORKERS", "1").status().unwrap();
    assert_eq!(asked.signal(), Some(SIGSYS));
}

#[test]
fn native_pool_that_stalls_gets_few_calls_and_later_all() {
    run(&compile("stalling_pool.c", &["-rdynamic", &built("libnnpack.so")]), &[]);
}

#[test]
fn native_pool_that_cannot_start_is_null() {
    run(&link("guarded_hosts.c"), &["short-of-memory"]);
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
