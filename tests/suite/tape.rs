//! The tape, trees as what is differentiated, and gradients that are right or a panic.

use std::collections::BTreeMap;
use std::thread;

use gradix::prelude::*;
use gradix::settings::{Eager, with_eager};

use crate::support::{assert_panics, panic_of};

type Real = Tensor<f64>;

#[derive(Clone, Tree)]
enum Gain<T: Float> {
    Off,
    Fixed(#[tree(static)] f64),
    Learned { value: Tensor<T> },
}

#[derive(Clone, Tree)]
struct Model {
    gains: Vec<Gain<f64>>,
    #[tree(rename = "by_name")]
    named: BTreeMap<String, Option<Real>>,
    #[tree(frozen)]
    offset: (Real, [Real; 1]),
    count: Tensor<i32>,
}

fn model() -> Model {
    Model {
        gains: vec![Gain::Off, Gain::Fixed(3.0), Gain::Learned { value: Real::scalar(2.0) }],
        named: [("a".into(), Some(Real::scalar(5.0))), ("b".into(), None)].into(),
        offset: (Real::scalar(7.0), [Real::scalar(11.0)]),
        count: Tensor::scalar(4),
    }
}

fn product(model: &Model) -> Real {
    let start = model.named["a"].as_ref().unwrap() * &model.offset.0 * &model.count;
    model.gains.iter().fold(start, |y, gain| match gain {
        Gain::Off => y,
        Gain::Fixed(gain) => y * *gain,
        Gain::Learned { value } => y * value,
    })
}

#[test]
fn a_gradient_is_a_tree_with_zeros_for_what_is_no_parameter() {
    let compiled = jit(|model: &Model| grad(product, model));
    for gradient in [grad(product, &model()), compiled.call(&model())] {
        let listed = gradix::tree::tensors(&gradient).into_iter();
        let listed =
            Vec::from_iter(listed.map(|(path, x)| format!("{path}={}", x.cast::<f64>().item())));
        assert_eq!(
            listed,
            ["gains.2.value=420", "by_name.a=168", "offset.0=0", "offset.1.0=0", "count=0"]
        );
    }
}

#[test]
fn a_reused_value_adds_its_gradients_in_either_order() {
    let all = |x: &Real| {
        let first = grad(
            |x| {
                let h = x * x;
                3.0 * &h + &h * &h
            },
            x,
        );
        let second = grad(
            |x| {
                let h = x * x;
                &h * &h + 3.0 * &h
            },
            x,
        );
        [first, second, grad(|x| grad(|x| 7.0 * x, x), x)]
    };
    let x = Real::scalar(2.0);
    for results in [all(&x), jit(all).call(&x)] {
        assert_eq!(results.map(|result| result.item()), [44.0, 44.0, 0.0]);
    }
}

#[test]
fn inputs_that_are_one_tensor_get_their_own_gradients() {
    let x = Real::scalar(3.0);
    let (da, db) = grad(|(a, b)| a * a * b * &x, &(x.clone(), x.clone()));
    assert_eq!((da.item(), db.item()), (54.0, 27.0));
}

#[test]
fn both_sides_of_a_broadcast_get_their_own_shape() {
    let both = |ab: &(Real, Real)| {
        grad(|(a, b)| ((a + b) * Real::new([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])).sum(..), ab)
    };
    let ab = (Real::ones([2, 1]), Real::ones([1, 3]));
    for gradients in [both(&ab), jit(both).call(&ab)] {
        assert_eq!(gradients, (Real::new([[6.0], [15.0]]), Real::new([[5.0, 7.0, 9.0]])));
    }
}

#[test]
fn a_tape_gives_many_gradients_and_gradients_of_them() {
    let tape = Tape::new();
    let x = tape.watch(&Real::scalar(2.0));
    let square = &x * &x;
    let y = &square * &square;
    let (dx, d_square) = tape.gradient(&y, &(x.clone(), square.clone()));
    assert_eq!((dx.item(), d_square.item()), (32.0, 8.0));
    assert_eq!(tape.gradient(&dx, &x).item(), 48.0);
    let again = tape.watch(&square);
    assert_eq!(
        tape.gradient(&(&again * &square), &(again, x)),
        (Real::scalar(4.0), Real::scalar(32.0))
    );
}

#[test]
fn tapes_drop_in_any_order() {
    let (first, second) = (Tape::new(), Tape::new());
    let x = second.watch(&first.watch(&Real::scalar(3.0)));
    let square = &x * &x;
    drop(first);
    assert_eq!(second.gradient(&(square * &x), &x).item(), 27.0);
}

#[test]
fn a_stop_holds_at_every_order_and_inside_traced_closures() {
    let f = |x: &Real| x * x * x.stop_gradient();
    let (compiled, x) = (jit(f), Real::scalar(3.0));
    assert_eq!(grad(|x| grad(f, x), &x).item(), 6.0);
    assert_eq!(grad(|x| grad(|x| compiled.call(x), x), &x).item(), 6.0);
    assert_eq!(jvp(|x| checkpoint(f, x), &x, &Real::scalar(1.0)).1.item(), 18.0);
}

#[test]
fn value_and_grad_mut_keeps_state_and_refuses_to_lose_a_parameter() {
    let mut state = model();
    let update = |model: &mut Model| {
        model.offset.0 = product(model);
        model.count += 1;
        product(model)
    };
    assert_eq!(value_and_grad_mut(update, &mut state).0.item(), 126000.0);
    assert_eq!((state.offset.0.item(), state.count.item()), (840.0, 5));

    let overwrite = |model: &mut Model| {
        model.count += 1;
        model.named.insert("a".into(), Some(Real::scalar(0.0)));
        product(model)
    };
    assert_panics(&["changed the parameter `by_name.a`"], || {
        value_and_grad_mut(overwrite, &mut state)
    });
    assert_eq!(state.count.item(), 5);
}

#[test]
fn a_million_ops_need_no_stack() {
    let chain = |take_gradient: bool| {
        let tape = Tape::new();
        let x = tape.watch(&Tensor::<f32>::scalar(0.0).to(&gradix::Device::cpu()));
        let y = (0..1_000_000).fold(x.clone(), |y, _| y + 1.0);
        assert_eq!(y.item(), 1e6);
        assert!(!take_gradient || tape.gradient(&y, &x).item() == 1.0);
    };
    let both = move || with_eager(Eager::Host, || [true, false].map(chain));
    thread::Builder::new().stack_size(2 << 20).spawn(both).unwrap().join().unwrap();
}

#[test]
fn threads_take_their_own_gradients() {
    thread::scope(|scope| {
        for worker in 0..4 {
            scope.spawn(move || {
                for step in 0..1000 {
                    let x = f64::from(worker * 1000 + step);
                    assert_eq!(grad(|x| x * x, &Real::scalar(x)).item(), 2.0 * x);
                }
            });
        }
    });
}

#[test]
fn a_tracked_tensor_on_another_thread_is_a_panic() {
    let tape = Tape::new();
    let (x, double) = (tape.watch(&Real::scalar(1.0)), jit(|x: &Real| x * 2.0));
    let phrases = ["tracked by a tape on another thread"];
    thread::scope(|scope| {
        scope.spawn(|| {
            assert_panics(&phrases, || &x * 2.0);
            assert_panics(&phrases, || x.softplus());
            assert_panics(&phrases, || double.call(&x));
            assert_panics(&phrases, || jit(|| &x + 1.0).call());
            assert_panics(&phrases, || grad(|x| x.clone(), &x));
            assert_panics(&phrases, || vmap(|_| x.clone(), &Real::ones([2])));
        });
    });
    drop(tape);
    assert_eq!(thread::spawn(move || (x * 2.0).item()).join().unwrap(), 2.0);
}

#[test]
fn a_gradient_that_the_tape_cannot_know_is_a_panic() {
    let (tape, other, plain) = (Tape::new(), Tape::new(), Real::scalar(1.0));
    let x = tape.watch(&plain);
    let y = &x * &plain;
    assert_panics(&["gradient: this tape never watched f64[]"], || tape.gradient(&y, &plain));
    assert_panics(&["never watched `1`"], || tape.gradient(&y, &(x.clone(), other.watch(&plain))));
    let xs = Real::ones([2]);
    assert_panics(&["watch", "traced closure"], || vmap(|x| tape.watch(x), &xs));
    assert_panics(&["gradient", "traced closure"], || vmap(|_| tape.gradient(&y, &x), &xs));
    assert_panics(&["grad: the result is f64[2], not a scalar"], || grad(|x| x * &xs, &plain));
    let bits = |x: &Tensor<f16>| x.bitcast::<bf16>();
    assert_panics(&["`bitcast` of f16[] has no derivative"], || grad(bits, &Tensor::scalar(1.0)));
    assert_eq!(tape.gradient(&y, &x).item(), 1.0);
}

#[test]
fn a_panic_inside_a_transformation_leaves_the_library_usable() {
    let x = Real::ones([2]);
    let broken = |x: &Real| x + Real::ones([3, 3]).sum(0) + Real::ones([2]);
    panic_of(|| jit(|x: &Real| grad(|x| vmap(broken, x).sum(..), x)).call(&x));
    assert_eq!(grad(|x| (x * x).sum(..), &x).to_vec(), [2.0, 2.0]);
}

#[test]
fn generic_settings_and_recursive_trees_derive() {
    #[derive(Clone, Tree)]
    struct Chain<Label: std::hash::Hash + Eq, Link: Tree> {
        #[tree(static)]
        label: Label,
        rest: Option<Box<(Link, Self)>>,
    }
    let end = Chain { label: 'b', rest: None };
    let chain = Chain { label: 'a', rest: Some(Box::new((Real::scalar(3.0), end))) };
    let gradient = grad(|chain| chain.rest.as_ref().unwrap().0.square(), &chain);
    let (slope, end) = *gradient.rest.unwrap();
    assert_eq!((gradient.label, slope.item(), end.label), ('a', 6.0, 'b'));
}

#[test]
fn the_gradient_of_many_slices_is_their_sum_at_a_linear_cost() {
    type Cut = fn(&Real, usize) -> Real;
    let cuts: [Cut; 7] = [
        |x, i| x.slice(s![i]),
        |x, i| x.slice(s![.., 39 - i]),
        |x, i| x.slice(s![i, i * 7 % 40]),
        |x, i| x.slice(s![i % 39..i % 39 + 2]),
        |x, i| x.slice(s![i % 20..;20, 3..]),
        |x, i| x.slice(s![i / 10 * 3, ..;-1]),
        |x, i| x.slice(s![i % 3..i % 2 + 2, 5..7]),
    ];
    let x = Real::arange(0.0, 1600.0, 1.0).reshape([40, 40]);
    let term = |cut: Cut, x: &Real, i: usize| cut(x, i).square().sum(..) * i as f64;
    for cut in cuts {
        let total = |x: &Real| (0..40).fold(Real::scalar(0.0), |sum, i| sum + term(cut, x, i));
        let each = (0..40).map(|i| grad(|x| term(cut, x, i), &x));
        let want = each.reduce(|sum, one| sum + one).unwrap();
        assert_eq!(grad(total, &x), want);
        assert_eq!(grad(|y| (grad(total, y) * &x).sum(..), &x), want);
        let program = jit(|x: &Real| grad(total, x)).lower(&x).ir();
        assert!(program.matches("f64[40, 40]").count() < 12, "{program}");
    }
    let rows = |x: &Real| x.unstack(0).iter().fold(x.sum(0), |sum, row| sum + row.square());
    let slope = jit(|x: &Real| grad(|x| rows(x).sum(..), x));
    assert_eq!(slope.call(&x), &x * 2.0 + 1.0);
    assert!(slope.lower(&x).ir().matches("f64[40, 40]").count() < 12);
}
