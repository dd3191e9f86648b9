//! The SDKs travel inside the binary, so a file that is added to them must rebuild it.

fn main() {
    println!("cargo::rerun-if-changed=guest-sdk");
    println!("cargo::rerun-if-changed=console");
}
