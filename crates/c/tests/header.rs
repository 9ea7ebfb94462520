//! The header in the repository is the one that the sources give.
//!
//! `GRAMLENS_WRITE_HEADER=1 cargo test --test header` writes it anew.

use std::path::Path;
use std::{env, fs};

#[test]
fn header_is_generated_from_the_sources() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let (path, mut generated) = (root.join("include/gramlens.h"), Vec::new());
    builder.generate().unwrap().write(&mut generated);
    if env::var_os("GRAMLENS_WRITE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read(path).unwrap() == generated, "set GRAMLENS_WRITE_HEADER=1 to write it anew");
}
