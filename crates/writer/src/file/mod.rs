//! Creates a ring's file, and owns it until the ring is closed.

mod budget;
mod dead;
mod directory;
mod directory_lock;
mod eviction_record;
mod heap;
mod posix_locks;
mod relatives;
mod rotation;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use ringtap_core::directory::{UNFINISHED_PREFIX, is_disk_backed};
use ringtap_core::ending::EXCEPTION_SECTION_LEN;
use ringtap_core::extension::{Extension, Section};
use ringtap_core::file_id;
use ringtap_core::header::Header;
use ringtap_core::mapping::{Mapping, Region};
use ringtap_core::shared::SharedRing;
use ringtap_core::sparse::PAGE;
use ringtap_model::Role;
use ringtap_model::identity::Identity;
use ringtap_model::text;
use ringtap_model::time::unix_ns;
use rustix::fs::FallocateFlags;
use rustix::io::{Errno, retry_on_intr};

use self::directory::Directory;
use self::directory_lock::DirectoryLock;
pub(crate) use self::heap::NewHeap;
use self::heap::PlacedHeap;
use crate::error::IoContext;
use crate::lanes::Lanes;
use crate::process::{self, Generation, Location, Registration, WriterLock};
use crate::system::fits_file_size_limit;
use crate::warning::WarnOnce;
use crate::{Error, Options, random, role};

/// An open ring's file. Dropping it closes the ring, and marks it as having ended cleanly.
#[derive(Debug)]
pub(crate) struct RingFile {
    ring: SharedRing,
    mapping: Arc<Mapping>,
    extension: Arc<Extension>,
    lanes: Option<Arc<Lanes>>,
    path: PathBuf,
    options: Box<Options>,
    /// How many names have been handed out for the rings of single threads.
    threads: AtomicU32,
    generation: Generation,
    _registration: Registration,
}

/// An optional section to create in a new ring's file.
pub(crate) struct NewSection {
    pub(crate) kind: u32,
    pub(crate) len: u64,
    /// The section's first bytes, which are written before the ring gets its name. The rest of the
    /// section is zeroes.
    pub(crate) start: Vec<u8>,
}

/// What has been decided about a new ring before its file exists.
struct Plan<'a> {
    name: &'a OsStr,
    path: PathBuf,
    extension: Box<Extension>,
    /// The length of the file without its hole.
    len: u64,
    sections: &'a [NewSection],
    heap: Option<PlacedHeap>,
}

impl RingFile {
    /// Builds the ring under a temporary name, and renames it only once it is complete.
    ///
    /// Call this within [`process::uninterrupted`]. It must fit a 16 KiB stack even while it reads other
    /// rings, so large values are boxed, and steps with large frames are not inlined.
    pub(crate) fn create(
        options: &Options,
        mpsc: bool,
        sections: &[NewSection],
        heap: Option<NewHeap>,
    ) -> Result<Self, Error> {
        options.validate()?;
        let directory = Directory::open_or_create(options)?;
        let ring_id = random::seed();
        let name = options.name.clone().unwrap_or_else(|| default_name(ring_id));
        let path = directory.path_of(&name);
        process::prepare().io_context("install the handlers for fork and exit", &path)?;

        let role = role::detect(options, |ancestors| relatives::nearest(&directory, ancestors));
        let directory_lock = DirectoryLock::acquire(&directory);
        let mut identity = describe_this_process(options, &name, role);
        identity.ring_id = ring_id;
        identity.mpsc = mpsc;
        rotation::check_name(&directory, &name, &mut identity)?;
        let mut extension = plan_extension(options, identity, sections, heap);
        let len = extension.file_len();
        if !fits_file_size_limit(len) {
            return Err(Errno::FBIG).io_context("size the ring", &path);
        }
        let room = budget::make_room(&directory, options, len)?;
        let heap = heap.map(|heap| heap.place(&mut extension, &room, directory.path()));

        let unfinished = UnfinishedRing::create(&directory, ring_id, options.permissions)?;
        let plan = Plan { name: &name, path, extension, len, sections, heap };
        let ring_file = Self::fill(&unfinished, &directory, options, plan)?;
        rotation::take_name(&directory, &unfinished.name, &name)?;
        drop(directory_lock);

        static ON_DISK: WarnOnce = WarnOnce::new();
        if is_disk_backed(&unfinished.file) {
            ON_DISK.warn(format_args!(
                "{} is on a disk-backed file system, where writeback stalls the writer; prefer /dev/shm",
                text::printable_path(&ring_file.path)
            ));
        }
        Ok(ring_file)
    }

    #[inline(never)]
    fn fill(
        unfinished: &UnfinishedRing,
        directory: &Directory,
        options: &Options,
        plan: Plan,
    ) -> Result<Self, Error> {
        let Plan { name, path, mut extension, len, sections, heap } = plan;
        let file = &unfinished.file;
        let lock = WriterLock::acquire(file, || directory.reopen(&unfinished.name, file))
            .io_context("lock the ring", &path)?;
        extension.identity.file = file_id(&file.metadata().io_context("inspect the ring", &path)?);
        let extension = Arc::<Extension>::from(extension);
        file.set_len(len).io_context("size the ring", &path)?;
        reserve_pages(file, len).io_context("reserve the ring's pages", &path)?;
        let sections = sections.iter().chain(heap.as_ref().map(|heap| &heap.section));
        let (mapping, ring) =
            initialize(file, &extension, sections, len).io_context("map the ring", &path)?;
        // The hole comes only now. After `mlockall`, mapping it would have allocated its pages.
        file.set_len(extension.file_len()).io_context("size the ring", &path)?;
        let lanes = heap.and_then(|heap| heap.into_lanes(&mapping, &extension)).map(Arc::new);
        let location =
            Location::new(&path, file, extension.clone()).io_context("inspect the ring", &path)?;
        let registration = Registration::new(location, mapping.clone(), ring.clone(), lock);
        let options = Box::new(options.clone().name(name));
        let threads = AtomicU32::new(0);
        Ok(Self {
            ring,
            mapping,
            extension,
            lanes,
            path,
            options,
            threads,
            generation: Generation::current(),
            _registration: registration,
        })
    }

    pub(crate) fn ring(&self) -> &SharedRing {
        &self.ring
    }

    /// Returns the mapped words of a section, or `None` if the ring has no section of this kind.
    pub(crate) fn section(&self, kind: u32) -> Option<Region> {
        let section = self.extension.section(kind)?;
        Region::new(self.mapping.clone(), section.offset, section.len)
    }

    /// Returns the ring's lanes, or `None` if it has no heap.
    pub(crate) fn lanes(&self) -> Option<&Arc<Lanes>> {
        self.lanes.as_ref()
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.generation.is_inherited()
    }

    /// Counts a span or an execution that was abandoned unfinished. The run then counts as failed.
    pub(crate) fn count_abandoned(&self) {
        // The count guards no other data.
        self.ring.control().abandoned.fetch_add(1, ringtap_core::atomic::Ordering::Relaxed);
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.extension.identity
    }

    /// Returns this ring's options, with the next suffix `.t1`, `.t2` and so on added to the name.
    pub(crate) fn options_for_a_thread(&self) -> Options {
        let mut name = self.options.name.clone().unwrap_or_default();
        // The count guards no other data.
        let number = self.threads.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        name.push(format!(".t{number}"));
        Options::clone(&self.options).name(name)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

/// Creates the directory of the rings that `options` describe, with a writer's checks, and returns its
/// path. Returns `None` if the options are disabled.
pub fn prepare_directory(options: &Options) -> Result<Option<PathBuf>, Error> {
    options.enabled.then(|| Ok(Directory::open_or_create(options)?.path().into())).transpose()
}

/// A ring's file under its temporary name. Dropping this removes that name, so a failed creation
/// leaves nothing behind.
struct UnfinishedRing<'a> {
    directory: &'a Directory,
    name: OsString,
    file: File,
}

impl<'a> UnfinishedRing<'a> {
    fn create(directory: &'a Directory, ring_id: u64, permissions: u32) -> Result<Self, Error> {
        let name = OsString::from(format!("{UNFINISHED_PREFIX}{ring_id:016x}"));
        let file = directory
            .create_file(&name, permissions)
            .io_context("create a ring", directory.path())?;
        Ok(Self { directory, name, file })
    }
}

impl Drop for UnfinishedRing<'_> {
    fn drop(&mut self) {
        let _ = self.directory.remove(&self.name);
    }
}

#[inline(never)]
#[allow(clippy::boxed_local, reason = "the box keeps the identity out of the caller's frame")]
fn plan_extension(
    options: &Options,
    identity: Box<Identity>,
    sections: &[NewSection],
    heap: Option<NewHeap>,
) -> Box<Extension> {
    let mut lengths = vec![(Section::EXCEPTION, EXCEPTION_SECTION_LEN)];
    lengths.extend(sections.iter().map(|section| (section.kind, section.len)));
    lengths.extend(heap.map(|heap| (Section::HEAP, heap.shape.initial_len())));
    let mut extension = Box::new(Extension::plan(options.capacity, *identity, &lengths));
    if let Some(heap) = heap {
        extension.extend_last_section(heap.reserved_file_len, heap.features());
    }
    extension
}

#[inline(never)]
#[allow(clippy::boxed_local, reason = "the box keeps the role out of the caller's frame")]
fn describe_this_process(options: &Options, name: &OsStr, role: Box<Role>) -> Box<Identity> {
    let mut identity = Box::<Identity>::default();
    identity.role = *role;
    identity.started_unix_ns = unix_ns(SystemTime::now());
    identity.pid = std::process::id();
    identity.program = program_name();
    identity.host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    identity.name = text::decode(name.as_encoded_bytes()).into_owned();
    identity.mode = options.mode;
    identity.labels = options.labels.clone();
    identity
}

/// Allocates the pages of the first `len` bytes now. With a sparse file, a later emit would raise SIGBUS if the
/// file system had filled up.
fn reserve_pages(file: &File, len: u64) -> io::Result<()> {
    match retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, len)) {
        Err(Errno::OPNOTSUPP) => {
            // The buffer is on the heap, because the host's thread may have a small stack.
            let zeroes = vec![0; PAGE as usize];
            for offset in (0..len).step_by(zeroes.len()) {
                file.write_all_at(&zeroes, offset)?;
            }
            Ok(())
        }
        result => Ok(result?),
    }
}

/// Writes the header, the extension and the start of each section, and then maps the file.
fn initialize<'a>(
    file: &File,
    extension: &Extension,
    sections: impl Iterator<Item = &'a NewSection>,
    reserved_len: u64,
) -> io::Result<(Arc<Mapping>, SharedRing)> {
    file.write_all_at(bytemuck::bytes_of(&Header::new(extension.capacity())), 0)?;
    extension.write(file)?;
    for new in sections {
        let section = extension.section(new.kind).ok_or(io::ErrorKind::InvalidData)?;
        file.write_all_at(&new.start, section.offset)?;
    }
    let mapping = Arc::new(Mapping::read_write(file, extension.file_len())?);
    mapping.protect_hole(reserved_len)?;
    mapping.touch(reserved_len);
    let ring = SharedRing::new(&mapping, extension).ok_or(io::ErrorKind::InvalidData)?;
    Ok((mapping, ring))
}

fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    let name = path.file_name().unwrap_or(OsStr::new("program")).to_string_lossy();
    name[..name.floor_char_boundary(128)].to_owned()
}

fn default_name(ring_id: u64) -> OsString {
    format!("{}-{}-{:08x}", program_name(), std::process::id(), ring_id as u32).into()
}
