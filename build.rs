//! Gives the shared library the name that programs linked to the original NNPACK ask for.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(elf)");
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("FAMILY") == "unix" && target("VENDOR") != "apple" {
        println!("cargo::rustc-cfg=elf");
        // Not `rustc-cdylib-link-arg`: cargo would pass that on to the libraries of our dependents.
        println!("cargo::rustc-link-arg=-Wl,-soname,libnnpack.so");
    } else if target("VENDOR") == "apple" {
        println!("cargo::rustc-link-arg=-Wl,-install_name,@rpath/libnnpack.dylib");
    }
}
