//! The header, the exported symbols and the environment variables.

mod harness;

use harness::*;
use std::collections::BTreeSet;
use std::process::Command;

#[test]
fn header_is_current() {
    let config = cbindgen::Config::from_file(format!("{ROOT}/cbindgen.toml")).unwrap();
    let wrappers =
        config.export.rename.keys().filter(|name| name.ends_with("Value") || name.ends_with("Handle"));
    let mut builder =
        cbindgen::Builder::new().with_config(config.clone()).with_src(format!("{ROOT}/src/lib.rs"));
    for wrapper in wrappers {
        builder = builder.exclude_item(wrapper);
    }
    let mut bindings = builder.generate().unwrap();
    bindings.constants.retain(|constant| constant.export_name.starts_with("NNP_"));
    // The types of inner constants would take names from the client.
    bindings.items.retain(|item| item.deref().export_name().starts_with("nnp_"));
    let (mut generated, path) = (Vec::new(), format!("{ROOT}/include/nnpack.h"));
    bindings.write(&mut generated);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let is_current = std::fs::read(&path).unwrap() == generated;
    assert!(is_current, "refresh include/nnpack.h with: UPDATE_HEADER=1 cargo test --test interface header");
}

#[test]
fn values_and_layouts_are_those_of_nnpack() {
    run(&link("abi.c"), &[]);
}

#[test]
fn header_compiles_with_no_pool_header() {
    let freestanding = succeed(Command::new("cc").arg("-print-file-name=include")).0;
    compile("header_alone.c", &["-c", "-ffreestanding", "-nostdinc", "-isystem", freestanding.trim()]);
}

#[test]
fn cpp_overloads_work() {
    run(&link("overloads.cpp"), &[]);
}

/// The names that start with `prefix` and are followed by an argument list.
fn declared(header: &str, prefix: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(header).unwrap();
    let before_parenthesis = text.split('(').filter_map(|code| code.rsplit([' ', '*', '\n']).next());
    before_parenthesis
        .filter(|name| name.starts_with(prefix) && !name.contains(['#', ')']))
        .map(String::from)
        .collect()
}

fn exported(library: &str) -> BTreeSet<String> {
    let symbols = succeed(Command::new("nm").args(["-D", "--defined-only", "-j", &built(library)])).0;
    symbols.lines().map(String::from).collect()
}

#[test]
fn exactly_the_names_in_the_header_are_exported() {
    let names = exported("libnnpack.so");
    assert_eq!(names, declared(&format!("{ROOT}/include/nnpack.h"), "nnp_"));
    assert_eq!(names.len(), 13 + 23 + 17);
    let dynamic = succeed(Command::new("readelf").args(["-d", &built("libnnpack.so")])).0;
    assert!(dynamic.contains("soname: [libnnpack.so]") && !dynamic.contains("pthreadpool"), "{dynamic}");
}

#[test]
fn the_companion_pool_has_the_functions_of_debians_header_and_the_later_ones() {
    let names = exported("libpthreadpool.so");
    assert_eq!(names, declared(&format!("{ROOT}/pthreadpool/include/pthreadpool.h"), "pthreadpool_"));
    let later = [
        "1d_with_thread",
        "2d_with_thread",
        "2d_tile_1d_with_uarch",
        "2d_tile_1d_with_uarch_with_thread",
        "3d_tile_1d_with_thread",
        "3d_tile_1d_with_uarch",
        "3d_tile_1d_with_uarch_with_thread",
    ];
    let mut expected = declared("/usr/include/pthreadpool.h", "pthreadpool_");
    expected.extend(later.map(|name| format!("pthreadpool_parallelize_{name}")));
    assert_eq!(names, expected);
}

#[test]
fn the_environment_chooses_the_instruction_set_and_the_log() {
    let program = link("logged.c");
    let with = |variable, value| succeed(command(&program).env(variable, value));
    let narrowest = if cfg!(target_arch = "x86_64") { "sse2\n" } else { "scalar\n" };
    assert_eq!(with("NNPACK_ISA", "scalar"), (narrowest.into(), String::new()));
    let ((widest, silence), (chosen, warning)) = (with("NNPACK_ISA", ""), with("NNPACK_ISA", "mmx"));
    assert!(chosen == widest && silence.is_empty());
    assert!(
        warning.lines().count() == 1 && warning.contains("mmx") && warning.contains("scalar"),
        "{warning}"
    );
    let log = with("NNPACK_VERBOSE", "1").1;
    let lines: Vec<&str> = log.lines().collect();
    assert!(lines.len() == 3 && lines[0].starts_with("nnpack: nnp_initialize"), "{log}");
    for part in
        ["nnpack: nnp_convolution_output ", "input=3x3", "algorithm=winograd8", "isa=", "threads=1", "time="]
    {
        assert!(lines[1].contains(part), "{log}");
    }
    assert_eq!(lines[2], "nnpack: nnp_relu_output batch=0 channels=1 refused: the batch is empty");
}
