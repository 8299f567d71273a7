//! Gives a replicated execution its client to itself.
//!
//! A replica holds one of XLA's threads while it waits for the others, and XLA aborts the process if
//! they are long in coming. They would be, behind another replicated execution, or behind a queue of
//! ordinary ones on a single device. Ordinary executions pay two atomic additions for this.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::sync::lock;

const CLAIMED: usize = 1 << (usize::BITS - 1);

#[derive(Default)]
pub struct Turns {
    /// The number of live [`Ordinary`] turns, plus `CLAIMED` while `claim` is held for an [`Alone`].
    state: AtomicUsize,
    claim: Mutex<()>,
}

/// A turn that other ordinary ones may overlap. Unlike a lock's guard, any thread may drop it.
pub struct Ordinary<'a>(&'a Turns);

/// A turn that no other overlaps.
pub struct Alone<'a> {
    turns: &'a Turns,
    _claim: MutexGuard<'a, ()>,
}

impl Turns {
    #[inline]
    pub fn ordinary(&self) -> Ordinary<'_> {
        if self.state.fetch_add(1, SeqCst) & CLAIMED != 0 {
            self.state.fetch_sub(1, SeqCst);
            let _claim = lock(&self.claim);
            self.state.fetch_add(1, SeqCst);
        }
        Ordinary(self)
    }

    /// Holds back new turns, and waits for those under way.
    pub fn alone(&self) -> Alone<'_> {
        let _claim = lock(&self.claim);
        self.state.fetch_or(CLAIMED, SeqCst);
        while self.state.load(SeqCst) != CLAIMED {
            std::thread::sleep(Duration::from_micros(50));
        }
        Alone { turns: self, _claim }
    }
}

impl Drop for Ordinary<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_sub(1, SeqCst);
    }
}

impl Drop for Alone<'_> {
    fn drop(&mut self) {
        self.turns.state.fetch_and(!CLAIMED, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::thread::{scope, yield_now};

    use super::*;

    #[test]
    fn nothing_overlaps_a_turn_alone() {
        let (turns, witness) = (&Turns::default(), &RwLock::new(()));
        let ordinary = || {
            let _turn = turns.ordinary();
            let _seen = witness.try_read().expect("nobody is alone");
            yield_now();
        };
        let alone = || {
            let _turn = turns.alone();
            let _seen = witness.try_write().expect("nobody else has a turn");
            yield_now();
        };
        scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..200).for_each(|_| ordinary()));
                scope.spawn(|| (0..200).for_each(|_| alone()));
            }
        });
    }
}
