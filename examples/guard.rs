//! Limits a function, in this process or across processes.
//!
//!     cargo run --example guard [REDIS_URL]

use std::error::Error;

use weir::{Guard, Options, Rate, Unit};

async fn send_code(phone: &str) {
    println!("sent a code to {phone}");
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let options = std::env::args().nth(1).map_or(Ok(Options::default()), |url| Options::redis(&url))?;
    let codes = Guard::new("codes", Rate::new(3, Unit::Hour).sliding_log(), options)?;

    let phone = "+1 555 0100";
    for _ in 0..4 {
        if let Err(refusal) = codes.run(phone, async || send_code(phone).await).await {
            println!("{refusal}");
        }
    }
    Ok(())
}
