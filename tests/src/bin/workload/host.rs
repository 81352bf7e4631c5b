//! Reading programs that replace the SIGBUS handler, or fork.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use ringtap_core::mapping::Mapping;
use ringtap_reader::{Cause, Layout, SigbusHandler};
use ringtap_tests::{NixlRing, open};

use crate::system::{in_a_child, wait_for};

extern "C" fn own_handler(_: libc::c_int) {
    // SAFETY: it may be called in a handler.
    unsafe { libc::_exit(42) }
}

/// Reads a ring that is cut, and then may cause a fault that has nothing to do with the ring.
pub fn sigbus(handler: &str, fault: &str) {
    let path = PathBuf::from(std::env::var_os("RINGTAP_NAME").unwrap());
    NixlRing::create(&path, Layout::V4, 16);
    let ring = open(&path);
    ring.status().unwrap();
    let handler = if handler == "own" { own_handler as *const () as usize } else { libc::SIG_DFL };
    // SAFETY: the handler has the right signature.
    unsafe { libc::signal(libc::SIGBUS, handler) };

    let file = File::options().read(true).write(true).open(&path).unwrap();
    let own_mapping = Mapping::read_only(&file, 8).unwrap();
    file.set_len(0).unwrap();
    assert!(matches!(ring.status().unwrap_err().cause(), Cause::Changed));
    println!("survived the cut");
    let _reading = (fault == "during-a-read").then(SigbusHandler::hold);
    if fault != "none" {
        std::hint::black_box(own_mapping.words()[0].load(Relaxed));
    }
}

/// Children read a ring that another thread was reading when they were forked.
pub fn read_and_fork() {
    let writer = ringtap_writer::MpscWriter::from_env().unwrap();
    let ring = open(writer.path().unwrap());
    let read = || assert_eq!(ring.status().unwrap().unread, 0);
    read();
    std::thread::scope(|scope| {
        let forks = scope.spawn(|| (0..300).for_each(|_| wait_for(in_a_child(read))));
        while !forks.is_finished() {
            read();
        }
    });
}
