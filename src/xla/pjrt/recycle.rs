//! Lets the CPU plugin reuse its large blocks of memory from one execution to the next.
//!
//! The plugin allocates a program's temporaries anew for each execution. glibc gives a large block
//! back to the kernel, so that every step pays for fresh pages, and strands copies of a middling one
//! in each thread's arena. PJRT has no setting for the allocator, so the plugin's own imports of
//! `posix_memalign` and `free` are pointed here. The rest of the process is left alone.
//!
//! Every block is the C library's, so whoever frees it, by whatever way, does no harm. Idle blocks
//! make way for the plugin's new ones but not for the host's, so they are bounded in size, and are
//! freed within two seconds.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use super::imports::redirect;

/// The C library reuses smaller blocks well.
const SMALLEST: usize = 256 << 10;

/// Blocks from this size on ask for huge pages, which are quicker both to get and to use.
const HUGE: usize = 4 << 20;

/// The most bytes in all the idle blocks.
const MOST_IDLE: usize = 1 << 30;

/// The alignment of our blocks, by which `free` rules out nearly all others without a lock.
const ALIGNMENT: usize = 4096;

/// About how many bytes of fresh pages the kernel supplies in a nanosecond.
const FRESH_RATE: usize = 4;

/// How long a block may be idle, and how often that is checked.
const PATIENCE: Duration = Duration::from_secs(1);

static POOL: Mutex<Pool> =
    Mutex::new(Pool { lent: BTreeMap::new(), idle: Vec::new(), has_sweeper: false });
static RETURNED: Condvar = Condvar::new();

struct Pool {
    /// By address.
    lent: BTreeMap<usize, Lent>,
    /// The oldest first.
    idle: Vec<Idle>,
    has_sweeper: bool,
}

struct Lent {
    size: usize,
    was_awaited: bool,
}

/// A block that nothing else refers to.
struct Idle {
    address: usize,
    size: usize,
    since: Instant,
}

impl Idle {
    fn release(self) {
        // SAFETY: the block is the C library's, and ours alone.
        unsafe { libc::free(with_exposed_provenance_mut(self.address)) }
    }
}

/// Redirects the plugin that was loaded from `path`, unless the process has a cap on its memory.
/// Idle blocks would count against that, and any other allocation might fail for want of them.
pub fn install(path: &Path) -> Option<()> {
    if [Resource::As, Resource::Data].into_iter().any(|cap| getrlimit(cap).current.is_some()) {
        return None;
    }
    // SAFETY: plugins are never unloaded. These have the C functions' types, and share their blocks.
    unsafe {
        redirect(path, "free", free as *const ())?;
        redirect(path, "posix_memalign", posix_memalign as *const ())
    }
}

/// # Safety
/// As for the C function.
unsafe extern "C" fn posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    // SAFETY: by the caller's promise. Advice changes no memory, and may be refused.
    unsafe {
        if size < SMALLEST || !ALIGNMENT.is_multiple_of(alignment) {
            return libc::posix_memalign(out, alignment, size);
        }
        if let Some(address) = reuse(size) {
            *out = with_exposed_provenance_mut(address);
        } else if let error @ 1.. = libc::posix_memalign(out, ALIGNMENT, size) {
            return error;
        } else if size >= HUGE {
            libc::madvise(*out, size, libc::MADV_HUGEPAGE);
        }
        lock().lent.insert((*out).expose_provenance(), Lent { size, was_awaited: false });
    }
    0
}

/// # Safety
/// As for the C function.
unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: by the caller's promise.
    unsafe {
        let may_be_ours = !block.is_null() && block.addr().is_multiple_of(ALIGNMENT);
        if !(may_be_ours && keep(block.expose_provenance(), libc::malloc_usable_size(block))) {
            libc::free(block);
        }
    }
}

/// An idle block of `size` bytes. If there is none, that many bytes of the others are released.
fn reuse(size: usize) -> Option<usize> {
    let mut pool = lock();
    let newest = |pool: &Pool| pool.idle.iter().rposition(|block| block.size == size);
    // An execution says that it is done before it frees its temporaries, so the next may be early.
    // Each block is awaited once, for no longer than it takes to make another.
    if newest(&pool).is_none() && size <= MOST_IDLE && pool.first_wait_for_only(size) {
        let limit = Duration::from_nanos((size / FRESH_RATE) as u64);
        let waited = RETURNED.wait_timeout_while(pool, limit, |pool| newest(pool).is_none());
        pool = waited.unwrap_or_else(PoisonError::into_inner).0;
    }
    if let Some(place) = newest(&pool) {
        return Some(pool.idle.remove(place).address);
    }
    let mut freed = 0;
    release_oldest(pool, |block| {
        freed += block.size;
        freed - block.size < size
    });
    None
}

/// Takes a freed block that holds `usable` bytes, if it was lent and there is room for it.
fn keep(address: usize, usable: usize) -> bool {
    let mut pool = lock();
    // The entry is stale if its block was freed by another way, and the address is another's now.
    let Some(Lent { size, .. }) = pool.lent.remove(&address).filter(|lent| lent.size <= usable)
    else {
        return false;
    };
    pool.has_sweeper = pool.has_sweeper || std::thread::Builder::new().spawn(sweep).is_ok();
    let idle: usize = pool.idle.iter().map(|block| block.size).sum();
    if !pool.has_sweeper || idle + size > MOST_IDLE {
        return false;
    }
    pool.idle.push(Idle { address, size, since: Instant::now() });
    drop(pool);
    RETURNED.notify_all();
    true
}

/// Releases blocks as they grow old, until none is idle.
fn sweep() {
    loop {
        std::thread::sleep(PATIENCE);
        release_oldest(lock(), |block| block.since.elapsed() >= PATIENCE);
        let mut pool = lock();
        if pool.idle.is_empty() {
            return pool.has_sweeper = false;
        }
    }
}

/// Releases idle blocks for as long as they are `due`, with the pool unlocked.
fn release_oldest(mut pool: MutexGuard<Pool>, mut due: impl FnMut(&Idle) -> bool) {
    let count = pool.idle.iter().take_while(|block| due(block)).count();
    let blocks: Vec<_> = pool.idle.drain(..count).collect();
    drop(pool);
    blocks.into_iter().for_each(Idle::release);
}

impl Pool {
    /// Whether just one block of `size` is lent, and nothing has waited for it before now.
    fn first_wait_for_only(&mut self, size: usize) -> bool {
        let mut alike = self.lent.values_mut().filter(|lent| lent.size == size);
        match (alike.next(), alike.next()) {
            (Some(only), None) => !std::mem::replace(&mut only.was_awaited, true),
            _ => false,
        }
    }
}

fn lock() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}
