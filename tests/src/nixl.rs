//! Writes rings as NIXL does, from its table of bytes. `tools/interop` runs the real releases.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ringtap_reader::Layout;

pub struct NixlRing {
    file: File,
    layout: Layout,
    capacity: u64,
}

impl NixlRing {
    /// Like NIXL, it reuses the inode and clears no slot.
    pub fn create(path: &Path, layout: Layout, capacity: u64) -> Self {
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
        let ring = Self { file: file.unwrap(), layout, capacity };
        ring.file.set_len(40 + capacity * ring.slot(0).len() as u64).unwrap();
        let version = u64::from(layout.version());
        let header = [0, 0, version << 32 | version, capacity, capacity - 1];
        ring.file.write_all_at(&header.map(u64::to_le_bytes).concat(), 0).unwrap();
        ring
    }

    /// Writes `agent_rx_bytes` with each value, and drops those that find the ring full.
    pub fn push(&self, values: impl IntoIterator<Item = u64>) -> &Self {
        for value in values {
            let (position, slot) = (self.word(0), self.slot(value));
            let next = (position + 1) % self.capacity;
            if next != self.read_pos() {
                self.file.write_all_at(&slot, 40 + position * slot.len() as u64).unwrap();
                self.file.write_all_at(&next.to_le_bytes(), 0).unwrap();
            }
        }
        self
    }

    pub fn read_pos(&self) -> u64 {
        self.word(8)
    }

    /// As NIXL's own reader does, with no lock.
    pub fn consume(&self, count: u64) -> &Self {
        let next = (self.read_pos() + count) % self.capacity;
        self.file.write_all_at(&next.to_le_bytes(), 8).unwrap();
        self
    }

    fn word(&self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, offset).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn slot(&self, value: u64) -> Vec<u8> {
        let (one, garbage, value) =
            (&1u32.to_le_bytes()[..], &[0xfd; 4][..], &value.to_le_bytes()[..]);
        let mut name = b"agent_rx_bytes".to_vec();
        name.resize(32, 0);
        match self.layout {
            Layout::V1 => [&[0x11; 8], one, &name, garbage, value].concat(),
            Layout::V2 => [one, &name, garbage, value].concat(),
            Layout::V2Coded => [one, one, value].concat(),
            _ => [one, garbage, value].concat(),
        }
    }
}
