//! Generates the server's protobuf code. The library alone needs none.

#[cfg(feature = "server")]
#[path = "proto/compile.rs"]
mod compile;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    #[cfg(feature = "server")]
    compile::run()?;
    Ok(())
}
