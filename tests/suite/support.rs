//! What many tests need.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    /// While this thread expects a panic: the file where the last one was raised.
    static EXPECTED: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Asserts that `f` panics in the caller's file, with a message that holds each of `phrases`.
#[track_caller]
pub fn assert_panics<R>(phrases: &[&str], f: impl FnOnce() -> R) {
    let (message, file) = panic_of(f);
    assert_eq!(file, panic::Location::caller().file(), "where {message:?} was raised");
    for phrase in phrases {
        assert!(message.contains(phrase), "{message:?} lacks {phrase:?}");
    }
}

/// The message of the panic that `f` must raise, and the file where it did.
#[track_caller]
pub fn panic_of<R>(f: impl FnOnce() -> R) -> (String, String) {
    let Err(panic) = caught(f) else { panic!("expected a panic") };
    panic
}

/// What `f` gives, or else the message of its panic and the file where that was raised.
pub fn caught<R>(f: impl FnOnce() -> R) -> Result<R, (String, String)> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            EXPECTED.with_borrow_mut(|expected| match (expected, info.location()) {
                (Some(file), Some(location)) => *file = location.file().into(),
                _ => report(info),
            });
        }));
    });
    EXPECTED.set(Some(String::new()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(f));
    let file = EXPECTED.take().unwrap_or_default();
    outcome.map_err(|payload| {
        let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
        (text.or_else(|| payload.downcast_ref::<String>().cloned()).unwrap_or_default(), file)
    })
}
