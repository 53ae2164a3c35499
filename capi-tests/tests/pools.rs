//! Each way of finding the caller's thread pool, and the companion pool itself.

mod harness;

use harness::*;
use std::process::Command;

/// Runs `pool_search.c`, and returns its warnings. `libraries` are loaded after `libnnpack.so`.
fn search(link_arguments: &[&str], libraries: &[&str], threads: &str) -> String {
    let (include, nnpack) = (format!("-I{ROOT}/pthreadpool/include"), built("libnnpack.so"));
    let program = compile("pool_search.c", &[&[&include[..], &nnpack], link_arguments].concat());
    succeed(command(&program).arg(threads).args(libraries)).1
}

fn old_pool(arguments: &[&str]) -> String {
    compile("old_pool.c", &[&["-shared"], arguments].concat()).display().to_string()
}

#[test]
fn native_debians_pool() {
    assert_eq!(search(&["-DLINKED", "-lpthreadpool"], &[], "3"), "");
    assert_eq!(search(&[], &["libpthreadpool.so.0"], "3"), "");
}

#[test]
fn the_companion_shared_static_and_loaded_later() {
    assert_eq!(search(&["-DLINKED", &built("libpthreadpool.so")], &[], "3"), "");
    let pulled_in = "-Wl,-u,pthreadpool_get_threads_count,-u,pthreadpool_parallelize_1d";
    assert_eq!(search(&["-DLINKED", pulled_in, &built("libpthreadpool.a")], &[], "3"), "");
    assert_eq!(search(&[], &[&built("libpthreadpool.so")], "3"), "");
}

#[test]
fn a_pool_with_only_compute_1d() {
    assert_eq!(search(&["-DLINKED", &old_pool(&[])], &[], "3"), "");
    assert_eq!(search(&[], &[&old_pool(&[])], "3"), "");
}

#[test]
fn functions_of_different_pools_are_not_mixed() {
    assert_eq!(
        search(&["-DLINKED", &old_pool(&[]), "-Wl,--no-as-needed", &built("libpthreadpool.so")], &[], "3"),
        ""
    );
}

#[test]
fn one_pool_seen_through_a_dependent_is_still_one() {
    let pool = built("libpthreadpool.so");
    let dependent = compile("header_alone.c", &["-shared", "-Wl,--no-as-needed", &pool]);
    assert_eq!(search(&[], &[&pool, dependent.to_str().unwrap()], "3"), "");
}

#[test]
fn with_no_pool_or_two_the_caller_works_and_is_warned_once() {
    let (none, two) =
        (search(&[], &[], "1"), search(&[], &[&built("libpthreadpool.so"), &old_pool(&[])], "1"));
    assert!(none.lines().count() == 1 && none.contains("no pthreadpool library"), "{none}");
    assert!(two.lines().count() == 1 && two.contains("several pthreadpool libraries"), "{two}");
}

#[test]
fn the_companion_runs_every_kind_of_loop() {
    run(&link("companion.cpp"), &[]);
}

#[test]
fn native_programs_built_for_debians_pool_run_on_the_companion() {
    let program = compile(
        "companion.cpp",
        &["-DDEBIANS_HEADER", "-Wno-deprecated-declarations", &built("libpthreadpool.so")],
    );
    assert!(!succeed(Command::new("readelf").arg("-d").arg(&program)).0.contains("libpthreadpool.so.0"));
    run(&program, &[]);
}
