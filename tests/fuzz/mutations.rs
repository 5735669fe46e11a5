//! Mutates the seed inputs in a fixed random order, so that `cargo test` can stand in for a fuzzer.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub fn of_seeds(parser: &str, check: fn(&[u8])) {
    let folder = format!("{}/../../tests/fuzz/seeds/{parser}", env!("CARGO_MANIFEST_DIR"));
    for file in std::fs::read_dir(folder).unwrap() {
        let (seed, mut random) =
            (std::fs::read(file.unwrap().path()).unwrap(), StdRng::seed_from_u64(1));
        check(&seed);
        for _ in 0..500 {
            let mut bytes = seed.clone();
            for _ in 0..random.random_range(1..4) {
                let [to, from] = [&bytes, &seed].map(|input| {
                    let start = random.random_range(0..=input.len());
                    start..input.len().min(start + random.random_range(0..12))
                });
                let noise = random.random_bool(0.3).then(|| random.random());
                bytes.splice(to, seed[from].iter().copied().chain(noise));
            }
            assert!(
                std::panic::catch_unwind(|| check(&bytes)).is_ok(),
                "{parser}: {}",
                bytes.escape_ascii()
            );
        }
    }
}
