//! Sharing and eviction. Each test has a cache of its own.

use super::*;

const NOTHING: Cost = Cost { mappings: 0, bytes: 0 };

/// How many compiles `f` made.
fn compiles<T>(f: impl FnOnce() -> Result<T>) -> u64 {
    let before = compile_count();
    f().unwrap();
    compile_count() - before
}

#[test]
fn equal_programs_that_miss_together_compile_once() {
    let cache = Cache::default();
    let total: u64 = std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| compiles(|| cache.get(&sum(2), &[CPU]))));
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(total, 1);
}

#[test]
fn the_least_recently_used_is_evicted_and_compiles_again() {
    let (cache, old, new) = (Cache::default(), sum(2), sum(3));
    let cost = cache.get(&old, &[CPU]).unwrap().cost;
    cache.get(&new, &[CPU]).unwrap();
    assert_eq!(compiles(|| cache.get(&old, &[CPU])), 0);
    let two = Cost { mappings: 2 * cost.mappings, ..UNLIMITED };
    cache.get_text(&binary("add", 4), &[CPU], two).unwrap();
    assert_eq!(compiles(|| cache.get(&old, &[CPU])), 0);
    assert_eq!(compiles(|| cache.get(&new, &[CPU])), 1);

    cache.get_text(&binary("add", 4), &[CPU], Cost { bytes: 0, ..UNLIMITED }).unwrap();
    assert_eq!(compiles(|| cache.get_text(&binary("add", 4), &[CPU], NOTHING)), 0);
    assert_eq!(compiles(|| cache.get(&old, &[CPU])), 1);
}

#[test]
fn an_execution_outlives_its_executable() {
    let cache = Cache::default();
    let slow = cache.get_text(&slow(), &[CPU], UNLIMITED).unwrap();
    let last = (0..10).fold(slow_input(), |_, _| call(&slow, &[&slow_input()], false).unwrap());
    drop((slow, cache));
    assert_eq!(values(&last, 128 * 128), [1.0 / 128.0; 128 * 128]);
}

#[test]
fn a_failed_compile_is_an_error_and_is_not_cached() {
    let (cache, before) = (Cache::default(), compile_count());
    for _ in 0..2 {
        let error = cache.get_text(&binary("nonsense", 2), &[CPU], UNLIMITED).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Device);
        assert!(error.to_string().contains("nonsense"), "{error}");
    }
    assert_eq!(compile_count() - before, 2);
}
