//! Windows with nothing in them, and files that can't be read.

use ringtap_recording::{Table, Tables};
use ringtap_tests::Scratch;

use crate::ask;
use crate::job::{add_events, files, job, origin};

#[test]
fn an_empty_window_is_reported_with_the_times_that_the_recording_covers() {
    let job = job();
    for command in ["dump", "stats", "stats --every 1m", "trace list"] {
        for window in ["--since 10m", "--since 2026-01-30 --until 2026-01-31"] {
            let found = ask(command, job.dir(), window);
            let covered =
                "the recording covers 2026-01-31T03:10:01.000Z to 2026-01-31T03:13:00.000Z";
            assert!(found.stderr.contains(covered), "{command}: {}", found.stderr);
            assert!(found.success().lines().count() <= 1);
        }
        let message = ask(command, job.dir(), "--since 10m --until 20m").failure(2);
        assert!(message.contains("--since is later than --until"), "{message}");
        assert!(ask(command, job.dir(), "--since noon").failure(2).contains("expected a time"));
    }
}

#[test]
fn a_damaged_or_later_file_is_named_with_its_fault() {
    let job = job();
    for (command, table) in
        [("dump", Table::Rows), ("stats", Table::Kernels), ("stats", Table::Status)]
    {
        let file = &files(job.dir(), table, 70, 70)[0];
        let intact = std::fs::read(file).unwrap();
        let key = b"ringtap.schema_version";
        let key_end = intact.windows(key.len()).position(|it| it == key).unwrap() + key.len();
        let mut later = intact.clone();
        // The value follows a byte for its field and one for its length.
        later[key_end + 2] = b'7';
        let mut scrambled = intact.clone();
        scrambled[4..200].fill(0xff);
        for (bytes, fault) in [
            (&intact[..intact.len() / 2], "damaged"),
            (&[], "damaged"),
            (&scrambled, "damaged"),
            (&later, "found schema version 7, expected 1; a later release of ringtap wrote it"),
        ] {
            std::fs::write(file, bytes).unwrap();
            let found = ask(command, job.dir(), "");
            // The other rows are still right, but totals that lack a file would not be.
            assert_eq!(found.stdout.contains("tx_bytes,178"), command == "dump");
            assert_eq!(found.stdout.is_empty(), command == "stats");
            let message = found.failure(3);
            assert!(
                message.starts_with(&format!("ringtap: {}: {fault}", file.display())),
                "{message}"
            );
        }
        std::fs::write(file, intact).unwrap();
    }
}

#[test]
fn an_event_that_no_ring_could_hold_is_an_error() {
    let scratch = Scratch::new();
    let mut tables = Tables::default();
    add_events(&mut tables, &origin("ring", 0), &"x".repeat(100), &[(1, 1)]);
    tables.save(scratch.dir(), "a").unwrap();
    for command in ["dump", "stats"] {
        assert!(ask(command, scratch.dir(), "").failure(3).contains("damaged: no ring could hold"));
    }
}
