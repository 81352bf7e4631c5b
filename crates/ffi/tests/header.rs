//! `include/ringtap.h` is what the source generates.

#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs")
        .generate()
        .unwrap()
        .write(&mut generated);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write("include/ringtap.h", &generated).unwrap();
    }
    let is_current = std::fs::read("include/ringtap.h").unwrap() == generated;
    assert!(is_current, "the C API has changed: run this test with UPDATE=1");
}
