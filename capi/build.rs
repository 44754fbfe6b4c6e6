//! Names the shared library.

fn main() {
    // The number changes only if a compiled program would break, whatever the crate's version.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libringweir.so.0");
    // The library leaves a destructor with each thread that has a core, so it must outlive `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
