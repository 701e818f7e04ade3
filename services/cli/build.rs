//! Links the program at a fixed address.
//!
//! Otherwise each process would relocate, and so keep its own copy of, 1.3 MB of tables: half of what an idle operator
//! takes. The stack, the heap and the libraries still lie at random addresses.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |key, value| std::env::var(key).is_ok_and(|it| it == value);
    if is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
