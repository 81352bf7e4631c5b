//! Builds this crate a second time, as a shared library, for the command to embed.
//!
//! `cargo install` installs only executables, and stable Cargo can't make one crate depend on another's
//! shared library. So this runs Cargo again, in a directory of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// It is set for the second build, whose own build script must not start a third.
const IS_LIBRARY: &str = "RINGTAP_BUILDING_LIBRARY";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(ringtap_library)");
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os(IS_LIBRARY).is_some() {
        return println!("cargo::rustc-cfg=ringtap_library");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // Clippy makes no program, and Cargo keeps its output apart from that of real builds.
    let is_clippy = env::var_os("RUSTC_WORKSPACE_WRAPPER")
        .is_some_and(|wrapper| Path::new(&wrapper).ends_with("clippy-driver"));
    let built = if is_clippy { Ok(Vec::new()) } else { build_library(&out.join("library")) };
    // The other commands don't need the library, so a target that can't have one still gets those.
    let (library, problem) = match built {
        Ok(library) => (library, String::new()),
        Err(problem) => {
            println!("cargo::warning=`ringtap run` will lack its library: {problem}");
            // A missing file makes Cargo try again in the next build.
            println!("cargo::rerun-if-changed={}", out.join("missing").display());
            (Vec::new(), problem)
        }
    };
    fs::write(out.join("library.so"), library).expect("OUT_DIR is writable");
    fs::write(out.join("problem.txt"), problem).expect("OUT_DIR is writable");
}

fn build_library(directory: &Path) -> Result<Vec<u8>, String> {
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let target = variable("TARGET");
    let is_release = variable("PROFILE") == "release";
    let profile = if is_release { "RELEASE" } else { "DEV" };
    // A sanitizer's runtime must be in the main program, and the library is loaded into any program.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let flags = Vec::from_iter(flags.split('\x1f').filter(|flag| !flag.contains("-Zsanitizer")));

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--lib", "--crate-type=cdylib", "--quiet", "--target", &target]);
    cargo.args(is_release.then_some("--release"));
    cargo.arg("--manifest-path").arg(variable("CARGO_MANIFEST_PATH"));
    cargo.env(IS_LIBRARY, "1").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    // The outer build has its own directories locked, and its wrapper is not meant for this one.
    cargo.env("CARGO_TARGET_DIR", directory).env("CARGO_BUILD_BUILD_DIR", directory);
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    for (setting, value) in [("DEBUG", "false"), ("STRIP", "symbols"), ("PANIC", "unwind")] {
        cargo.env(format!("CARGO_PROFILE_{profile}_{setting}"), value);
    }
    // Without any optimization, the first record overflows a small thread's stack.
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1");
    cargo.env("CARGO_PROFILE_RELEASE_LTO", "fat").env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1");

    let output = cargo.output().map_err(|error| format!("can't run Cargo: {error}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        eprintln!("{said}");
        let error = said.lines().find(|line| line.starts_with("error"));
        return Err(error.unwrap_or("Cargo failed").to_owned());
    }
    let built = directory.join(target).join(if is_release { "release" } else { "debug" });
    let read = |name| fs::read(built.join(name)).map_err(|error| format!("{name}: {error}"));
    rerun_if_sources_change(&String::from_utf8_lossy(&read("libringtap_inject.d")?));
    read("libringtap_inject.so")
}

/// `rule` is a Makefile rule, in which a space within a path has a backslash before it.
fn rerun_if_sources_change(rule: &str) {
    let sources = rule.split_once(": ").unwrap_or_default().1.trim_end().replace("\\ ", "\0");
    for source in sources.split(' ') {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
}
