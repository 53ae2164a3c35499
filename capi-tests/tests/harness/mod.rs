//! Compiles the C and C++ programs, and runs them against the libraries that cargo has built.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::{Path, PathBuf};
use std::process::Command;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// A file that cargo has built beside this test.
pub fn built(name: &str) -> String {
    std::env::current_exe().unwrap().with_file_name(name).display().to_string()
}

/// Runs a command that must succeed. Returns its standard output and standard error.
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    (out, err)
}

/// Compiles `source` from `programs/`. `cc` adds `CFLAGS` and `CXXFLAGS`, which is how sanitizers get in.
pub fn compile(source: &str, arguments: &[&str]) -> PathBuf {
    use std::hash::{DefaultHasher, Hash, Hasher};
    let mut hasher = DefaultHasher::new();
    (env!("TARGET"), std::thread::current().name(), source, arguments).hash(&mut hasher);
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{source}-{:x}", hasher.finish()));
    let is_cpp = source.ends_with(".cpp");
    let mut build = cc::Build::new();
    build
        .cargo_metadata(false)
        .target(env!("TARGET"))
        .host(env!("HOST"))
        .opt_level(1)
        .debug(true)
        .cpp(is_cpp);
    build.std(if is_cpp { "c++11" } else { "c99" }).include(format!("{ROOT}/include"));
    let mut command = build.get_compiler().to_command();
    command.args(["-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread", "-o"]).arg(&output);
    succeed(
        command.arg(format!("{ROOT}/capi-tests/programs/{source}")).args(arguments).args(["-lm", "-ldl"]),
    );
    output
}

/// Compiles `source` against `libnnpack.so` and the companion pool.
pub fn link(source: &str) -> PathBuf {
    compile(
        source,
        &[&format!("-I{ROOT}/pthreadpool/include"), &built("libnnpack.so"), &built("libpthreadpool.so")],
    )
}

/// The command that runs `program`, under the emulator if cargo has one for the target.
pub fn command(program: &Path) -> Command {
    let variable = format!("CARGO_TARGET_{}_RUNNER", env!("TARGET").to_uppercase().replace('-', "_"));
    let mut command = Command::new("env");
    command.args(std::env::var(variable).unwrap_or_default().split_whitespace()).arg(program);
    command.env("LD_LIBRARY_PATH", built("")).env_remove("NNPACK_VERBOSE");
    command
}

/// Runs `program`, which must succeed and print nothing to stderr.
pub fn run(program: &Path, arguments: &[&str]) {
    assert_eq!(succeed(command(program).args(arguments)).1, "");
}
