//! Tells the tests which target to compile their C programs for.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for name in ["TARGET", "HOST"] {
        println!("cargo::rustc-env={name}={}", std::env::var(name).unwrap());
    }
}
