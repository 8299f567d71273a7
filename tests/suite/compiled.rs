//! `jit`: its signatures, captures and state.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gradix::prelude::*;

use crate::support::assert_panics;

#[derive(Clone, Tree)]
struct Layer {
    weights: Vec<Tensor>,
    bias: Option<Tensor>,
    #[tree(static)]
    gain: f64,
    #[tree(static)]
    name: String,
}

fn layer() -> Layer {
    Layer { weights: vec![Tensor::ones([2])], bias: None, gain: 2.0, name: "a".into() }
}

#[test]
fn everything_but_the_data_is_in_the_signature() {
    let traces = AtomicUsize::new(0);
    let f = jit(|layer: &Layer, power: Static<i32>| {
        traces.fetch_add(1, Relaxed);
        let total: Tensor = layer.weights.iter().chain(&layer.bias).sum();
        (total.sum(..) * layer.gain).pow(*power) + layer.name.len()
    });
    let cases = [
        (layer(), 1, 5.0),
        (layer(), 2, 17.0),
        (Layer { weights: vec![Tensor::ones([3])], ..layer() }, 1, 7.0),
        (Layer { weights: vec![Tensor::ones([2]); 2], ..layer() }, 1, 9.0),
        (Layer { bias: Some(Tensor::full([2], 2.0)), ..layer() }, 1, 13.0),
        (Layer { gain: 3.0, ..layer() }, 1, 7.0),
        (Layer { name: "abc".into(), ..layer() }, 1, 7.0),
    ];
    for (layer, power, want) in cases.iter().chain(&cases) {
        assert_eq!(f.call(layer, Static(*power)).item(), *want);
    }
    let other_data = Layer { weights: vec![Tensor::full([2], 5.0)], ..layer() };
    assert_eq!(f.call(&other_data, Static(1)).item(), 21.0);
    assert_eq!(traces.load(Relaxed), cases.len());
}

#[test]
fn closures_of_one_type_keep_their_own_captures() {
    let scaled = |by: Tensor| jit(move |v: &Vec<Tensor>| &v[0] * &by);
    let (triple, tenfold) = (scaled(Tensor::scalar(3.0)), scaled(Tensor::scalar(10.0)));
    let first = triple.call(&vec![Tensor::scalar(2.0)]);
    assert_eq!(triple.call(&vec![Tensor::scalar(5.0)]).item(), 15.0);
    assert_eq!(tenfold.call(&vec![Tensor::scalar(2.0)]).item(), 20.0);
    assert_eq!(first.item(), 6.0);
}

#[test]
fn any_number_of_arguments_and_results_works() {
    assert_eq!(jit(|| Tensor::<i32>::iota(3)).call().to_vec(), [0, 1, 2]);
    jit(|_: &Tensor| ()).call(&Tensor::ones([2]));
    type T = Tensor;
    let eight =
        jit(|a: &T, b: &mut T, _: bool, d: &T, _: &(), f: &mut T, _: Static<&str>, h: &T| {
            std::mem::swap(b, f);
            (a + d + h, a.clone(), a.clone(), b.clone())
        });
    let [one, mut b, mut f] = [1.0, 2.0, 3.0].map(T::scalar);
    for want in [3.0, 2.0, 3.0] {
        let results = eight.call(&one, &mut b, true, &one, &(), &mut f, Static("x"), &one);
        assert_eq!(<[T; 4]>::from(results).map(|x| x.item()), [3.0, 1.0, 1.0, want]);
        assert_eq!((b.item(), f.item()), (want, 5.0 - want));
    }
}

#[test]
fn state_that_has_another_owner_is_not_overwritten() {
    let add = jit(|a: &mut Tensor, b: &Tensor| *a += b);
    let mut state = jit(|| Tensor::<f32>::ones([1024])).call();
    let (view, twin) = (state.reshape([32, 32]), state.clone());
    add.call(&mut state, &twin);
    drop(twin);
    let captured = state.clone();
    let add_captured = jit(move |a: &mut Tensor| *a += &captured);
    add_captured.call(&mut state);
    add_captured.call(&mut state);
    assert_eq!((view.mean(..).item(), state.mean(..).item()), (1.0, 6.0));
}

#[test]
fn uploads_do_not_alias_the_source() {
    let mut source = vec![1.0f32; 4096];
    let x = Tensor::from_slice(&source, [4096]);
    source.fill(0.0);
    assert_eq!(jit(|x: &Tensor| x.sum(..)).call(&x).item(), 4096.0);
}

#[test]
fn nan_survives_compiled_maxima() {
    let all = jit(|x: &Tensor| {
        [x.max(..), x.min(..), x.maximum(0.0).sum(..), x.clamp(0.0, 1.0).sum(..), x.relu().sum(..)]
    });
    assert!(all.call(&Tensor::new([1.0, f32::NAN, 2.0])).iter().all(|y| y.item().is_nan()));
}

#[test]
fn gradients_pass_through_state_and_captures_on_every_call() {
    let tape = Tape::new();
    let (w, x) = tape.watch(&(Tensor::<f32>::scalar(3.0), Tensor::<f32>::scalar(2.0)));
    let (scale, mut state) = (jit(|state: &mut Tensor| *state *= &w), x.clone());
    for _ in 0..3 {
        scale.call(&mut state);
    }
    let (dw, dx) = tape.gradient(&state, &(w.clone(), x));
    assert_eq!((state.item(), dw.item(), dx.item()), (54.0, 54.0, 27.0));
}

#[test]
fn a_nested_jit_that_captured_a_symbol_is_traced_again() {
    let outer = jit(|x: &Tensor| {
        let inner = jit(|y: &Tensor| x * y);
        inner.call(&inner.call(x)) + vmap(|y| inner.call(y), &Tensor::ones([2])).sum(..)
    });
    assert_eq!(outer.call(&Tensor::scalar(2.0)).item(), 12.0);
}

#[test]
fn threads_share_a_jit() {
    let count = jit(|n: &mut Tensor<i32>, by: &Tensor<i32>| *n += by);
    std::thread::scope(|scope| {
        for by in 1..5 {
            let count = &count;
            scope.spawn(move || {
                let (mut n, step) = (Tensor::zeros([512]), Tensor::scalar(by));
                (0..200).for_each(|_| count.call(&mut n, &step));
                assert_eq!(n.to_vec(), [200 * by; 512]);
            });
        }
    });
}

/// XLA deadlocks if a buffer is donated while another thread is starting a program that reads it.
#[test]
fn state_is_updated_while_another_thread_reads_its_clones() {
    let (count, total) = (jit(|n: &mut Tensor<i32>| *n += 1), jit(|n: &Tensor<i32>| n.max(..)));
    let (sender, clones) = std::sync::mpsc::sync_channel::<Tensor<i32>>(0);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| clones.into_iter().map(|n| total.call(&n)).collect::<Vec<_>>());
        let mut n = Tensor::zeros([512]);
        for _ in 0..500 {
            sender.send(n.clone()).unwrap();
            (0..3).for_each(|_| count.call(&mut n));
        }
        drop(sender);
        let seen = reader.join().unwrap();
        assert!(seen.iter().map(|n| n.item()).eq((0..1500).step_by(3)));
    });
}

#[test]
fn state_must_keep_its_form() {
    let mut state = layer();
    let check = |phrase, change: fn(&mut Layer), state: &mut Layer| {
        let f = jit(|_: bool, layer: &mut Layer| change(layer));
        assert_panics(&["jit: state must keep its form, but in argument 2", phrase], || {
            f.call(true, state)
        });
    };
    check("weights.0: f32[2] became f32[]", |it| it.weights[0] = it.weights[0].sum(..), &mut state);
    check("weights: length 1 became length 0", |it| it.weights.clear(), &mut state);
    check("bias: `None` became `Some`", |it| it.bias = Some(Tensor::ones([2])), &mut state);
    check("gain: 2.0 became 3.0", |it| it.gain = 3.0, &mut state);
    check("name: a static value changed", |it| it.name.clear(), &mut state);
    assert_eq!(state.weights[0].to_vec(), [1.0, 1.0]);
}

#[test]
fn a_traced_tensor_has_no_data_and_cannot_escape() {
    let x = Tensor::<f32>::ones([1]);
    assert_panics(&["item: this f32[1] is being traced"], || {
        jit(|x: &Tensor| x * x.item()).call(&x)
    });

    let leaked = Mutex::new(None);
    let (leak, line) = (jit(|x: &Tensor| *leaked.lock().unwrap() = Some(x.softplus())), line!());
    leak.call(&x);
    let leaked = leaked.lock().unwrap().take().unwrap();
    let phrases = ["escaped the closure", &format!("{}:{line}", file!())];
    assert_panics(&phrases, || &leaked + 1.0);
    assert_panics(&phrases, || leaked.to_vec());
    assert_panics(&phrases, || jit(|x: &Tensor| x + 1.0).call(&leaked));
    assert_panics(&phrases, || jit(|| leaked.clone()).call());
    assert_panics(&phrases, || grad(|x| x.sum(..), &leaked));
}

#[test]
fn runaway_nesting_is_refused() {
    fn forever(x: &Tensor) -> Tensor {
        checkpoint(forever, x)
    }
    assert_panics(&["nest deeper than the limit of 64"], || forever(&Tensor::scalar(1.0)));
}
