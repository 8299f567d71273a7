//! Shared and thread-local state that a caught panic leaves usable.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::LocalKey;

/// Locks `mutex`, even after a panic. Nothing that we guard is left half changed by one.
#[inline]
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Holds a value in a thread's slot while it lives, and then puts the earlier one back.
#[must_use]
pub struct Scoped<T: Copy + 'static> {
    slot: &'static LocalKey<Cell<T>>,
    earlier: T,
}

impl<T: Copy> Scoped<T> {
    #[inline]
    pub fn new(slot: &'static LocalKey<Cell<T>>, value: T) -> Self {
        Self { slot, earlier: slot.replace(value) }
    }
}

impl<T: Copy> Drop for Scoped<T> {
    #[inline]
    fn drop(&mut self) {
        self.slot.set(self.earlier);
    }
}

/// Runs `f` with `value` in this thread's `slot`.
#[inline]
pub fn scoped<T: Copy, R>(slot: &'static LocalKey<Cell<T>>, value: T, f: impl FnOnce() -> R) -> R {
    let _scoped = Scoped::new(slot, value);
    f()
}
