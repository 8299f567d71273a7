//! The conventions of pointwise ops, reductions, running ops, sorting and ranges.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};
use std::panic::Location;

use gradix::prelude::*;
use gradix::{ConvOptions, Padding, PoolOptions, RunningOptions, SearchOptions, nn};

use crate::support::assert_panics;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// A result, and the elements that it should have.
struct Case(Tensor<f64>, Vec<f64>, u32);

#[track_caller]
fn case<T: Element, const N: usize>(got: Tensor<T>, want: [impl Into<f64>; N]) -> Case {
    Case(got.cast(), want.map(Into::into).into(), Location::caller().line())
}

/// Checks each case eagerly, and all of them as one compiled program.
fn check(cases: fn() -> Vec<Case>) {
    let compiled = jit(|| cases().into_iter().map(|case| case.0).collect::<Vec<_>>()).call();
    let close = |(got, want): (&f64, &f64)| {
        let near = want.is_finite() && (got - want).abs() <= 1e-5 * want.abs();
        near || got == want || (got.is_nan() && want.is_nan())
    };
    for (Case(eager, want, line), compiled) in cases().into_iter().zip(compiled) {
        for (how, got) in [("eager", eager.to_vec()), ("compiled", compiled.to_vec())] {
            let agree = got.len() == want.len() && got.iter().zip(&want).all(close);
            assert!(agree, "line {line}, {how}: got {got:?}, not {want:?}");
        }
    }
}

fn v<const N: usize>(elements: [impl Into<f64>; N]) -> Tensor {
    Tensor::new(elements.map(Into::<f64>::into))
}

/// The gradient of the sum of `f`.
fn slope(f: impl Fn(&Tensor) -> Tensor, x: &Tensor) -> Tensor {
    grad(|x| f(x).sum(..), x)
}

#[test]
fn pointwise_ops_keep_their_conventions_at_the_edges() {
    check(|| {
        let odd = v([-INF, -0.5, 2.5, NAN]);
        vec![
            case(odd.cast::<i8>(), [-128, 0, 2, 0]),
            case(v([1, -2]).bitcast::<i32>().bitcast::<f32>(), [1, -2]),
            case(v([2049, 100_000]).reduce_precision(5, 10), [2048.0, INF]),
            case(v([2049]).reduce_precision(u32::MAX, u32::MAX), [2049]),
            case(odd.sign(), [-1.0, -1.0, 1.0, NAN]),
            case(odd.round(), [-INF, 0.0, 2.0, NAN]),
            case(odd.ceil(), [-INF, 0.0, 3.0, NAN]),
            case(odd.trunc(), [-INF, 0.0, 2.0, NAN]),
            case(odd.relu(), [0.0, 0.0, 2.5, NAN]),
            case(odd.threshold(-0.5, 9), [9.0, 9.0, 2.5, NAN]),
            case(odd.maximum(0), [0.0, 0.0, 2.5, NAN]),
            case(odd.clamp(-1, 1), [-1.0, -0.5, 1.0, NAN]),
            case(v([0, 0]).clamp(v([NAN, 1.0]), v([1.0, NAN])), [NAN, NAN]),
            case(odd.nan_to_num(), [f32::MIN, -0.5, 2.5, 0.0]),
            case(odd.is_finite(), [0, 1, 1, 0]),
            case(Tensor::new([i32::MAX]).floor().is_inf(), [0]),
            case(Tensor::new([4u8, 9]).sqrt(), [2, 3]),
            case(v([-1, 1, 2]).asin(), [-FRAC_PI_2, FRAC_PI_2, NAN]),
            case(v([-1e30, -200.0, 200.0]).gelu(), [0, 0, 200]),
            case(v([-1e30, -200.0, 200.0]).cast::<f64>().gelu(), [0, 0, 200]),
            case(v([-1, 1]).acos(), [PI, 0.0]),
            case(v([-1.0, 1e-20, 2.0]).atanh(), [-INF, 1e-20, NAN]),
            case(v([-200, 0, 200]).softplus(), [0.0, LN_2, 200.0]),
            case(
                v([-INF, INF, -INF, NAN]).logaddexp(v([-INF, INF, 2.0, 1.0])),
                [-INF, INF, 2.0, NAN],
            ),
            case(Tensor::new([true, true]).bool_mul(v([0.5, 2.0])), [0, 1]),
        ]
    });
}

#[test]
fn whole_quotients_go_with_their_remainders_and_never_trap() {
    check(|| {
        let (a, b) = (Tensor::new([-9, 9, i32::MIN, 7, -7]), Tensor::new([4, -4, -1, 0, 0]));
        vec![
            case(a.floor_div(&b), [-3, -3, i32::MIN, -1, -2]),
            case(a.trunc_div(&b), [-2, -2, i32::MIN, -1, -1]),
            case(&a % &b, [3, -3, 0, 7, -7]),
            case(a.fmod(&b), [-1, 1, 0, 7, -7]),
            case(Tensor::<i8>::new([100, -128]) % Tensor::<i8>::new([120, -1]), [100, 0]),
            case(Tensor::new([200u8]).floor_div(7), [28]),
            case(Tensor::new([2, -1]).pow(-3), [0, -1]),
            case(v([1, -1, 0, -1]).floor_div(v([0.1, 0.0, 0.0, INF])), [9.0, -INF, NAN, -1.0]),
            case(v([41, -42]).trunc_div(41), [1, -1]),
            case(v([-1]).trunc_div(2).reciprocal(), [-INF]),
        ]
    });
}

#[test]
fn pointwise_gradients_are_right_at_kinks_and_extremes() {
    check(|| {
        let (far, x) = (v([-200, 0, 200]), v([-5, 1, 4, 9]));
        vec![
            case(slope(Tensor::abs, &far), [-1, 0, 1]),
            case(slope(Tensor::relu, &far), [0, 0, 1]),
            case(slope(|x| x.leaky_relu(0.5), &far), [0.5, 1.0, 1.0]),
            case(slope(Tensor::elu, &far), [0, 1, 1]),
            case(slope(Tensor::sigmoid, &far), [0.0, 0.25, 0.0]),
            case(slope(Tensor::softplus, &far), [0.0, 0.5, 1.0]),
            case(slope(Tensor::log_sigmoid, &far), [1.0, 0.5, 0.0]),
            case(slope(Tensor::silu, &far), [0.0, 0.5, 1.0]),
            case(slope(Tensor::gelu, &far), [0.0, 0.5, 1.0]),
            case(slope(Tensor::gelu_tanh, &far), [0.0, 0.5, 1.0]),
            case(slope(|x| slope(Tensor::softplus, x), &far), [0.0, 0.25, 0.0]),
            case(slope(|x| x.maximum(x), &v([3])), [1]),
            case(slope(|x| x.logaddexp(3), &v([3])), [0.5]),
            case(slope(|x| v([3]).logaddexp(x), &v([3])), [0.5]),
            case(slope(|x| slope(|x| x.logaddexp(3), x), &v([3])), [0.25]),
            case(slope(|x| x.logaddexp(-INF), &v([-INF, 1.0])), [0, 1]),
            case(slope(|x| x.pow(v([0, 1, 2])), &v([0, 0, 0])), [0, 1, 0]),
            case(slope(Tensor::asin, &v([-1, 0, 1])), [INF, 1.0, INF]),
            case(slope(Tensor::atan, &v([-INF, INF])), [0, 0]),
            case(slope(|x| v([1.0, INF, INF]).atan2(x), &v([-INF, 1.0, INF])), [0, 0, 0]),
            case(slope(|x| x.floor_div(2) + x.ceil(), &x), [0, 0, 0, 0]),
            case(slope(|x| x.clamp(-3, 3), &x), [0, 1, 0, 0]),
            case(slope(|x| x.clamp(1, 4), &x), [0, 1, 1, 0]),
            case(slope(|t| x.clamp(-t, t), &Tensor::scalar(3.0)), [1]),
        ]
    });
}

#[test]
fn reductions_keep_their_conventions() {
    check(|| {
        let (x, none) = (Tensor::new([[1, 5, 5], [7, 2, 3]]), Tensor::<f32>::zeros([2, 0]));
        let logits = v([-INF, -INF, -INF, 2.0]).reshape([2, 2]);
        vec![
            case(Tensor::new([200u8, 200]).sum(..), [400]),
            case(Tensor::<bf16>::ones([1000]).sum(..), [1000]),
            case(Tensor::<bf16>::ones([1000]).segment_sum(&Tensor::<u8>::zeros([1000]), 1), [1000]),
            case(v([40_000, 40_000]).cast::<f16>().mean(..), [40_000]),
            case(v([300, 400]).cast::<f16>().norm(..), [500]),
            case(v([300, 300, 0]).cast::<f16>().prod(..), [0]),
            case(x.prod(0), [7, 10, 15]),
            case(x.prod(-1), [25, 42]),
            case(Tensor::<i32>::arange(1, 12, 1).prod(..), [39_916_800]),
            case(x.var(1, 1), [16.0 / 3.0, 7.0]),
            case(x.argmax(keep(-1)), [1, 0]),
            case(x.argmin(0), [0, 1, 1]),
            case(x.greater(4).argmax(..), [1]),
            case(Tensor::scalar(4).argmax(..), [0]),
            case(v([5.0, NAN, 8.0, NAN]).argmax(0), [1]),
            case(v([5.0, NAN, 8.0]).max(0), [NAN]),
            case(none.prod(1), [1, 1]),
            case(none.mean(..), [NAN]),
            case(none.all(..), [1]),
            case(none.any(..), [0]),
            case(none.logsumexp(..), [-INF]),
            case(none.softmax(1), [0; 0]),
            case(none.max(0), [0; 0]),
            case(logits.logsumexp(1), [-INF, 2.0]),
            case(v([1.0, -INF, 1.0]).log_softmax(0), [-LN_2, -INF, -LN_2]),
        ]
    });
}

#[test]
fn gradients_along_axes_are_right_at_ties_and_zeros() {
    check(|| {
        let logits = v([-INF, -INF, -INF, 2.0]).reshape([2, 2]);
        vec![
            case(slope(|x| x.max(..), &v([4, 7, 7, 7])) * 3, [0, 1, 1, 1]),
            case(
                slope(|x| x.prod(1), &v([5, 0, -2, 0, 3, 0]).reshape([2, 3])),
                [0, -10, 0, 0, 0, 0],
            ),
            case(slope(|x| x.cumprod(0), &v([3, 0, 2, 5])), [1, 39, 0, 0]),
            case(slope(|x| x.norm(1), &v([0, 0, 6, 8]).reshape([2, 2])), [0.0, 0.0, 0.6, 0.8]),
            case(slope(|x| x.std(0, 0), &v([2, 2])), [0, 0]),
            case(slope(|x| x.logsumexp(1), &logits), [0, 0, 0, 1]),
            case(slope(|x| x.top_k(2, 0).0 * v([10, 1]), &v([8, 1, 9, 3])), [1, 0, 10, 0]),
            case(slope(|x| x.sort(0) * v([1, 2, 3]), &v([5, 5, 0])), [2, 3, 1]),
        ]
    });
}

#[test]
fn losses_are_right_at_zero_and_at_infinite_logits() {
    check(|| {
        let logits = v([1.0, -INF, 1.0]);
        let hard = |x: &Tensor| nn::cross_entropy(x, &Tensor::<i32>::scalar(2));
        let soft = |x: &Tensor| nn::cross_entropy(x, &v([0, 0, 1]));
        let summed = |x: &Tensor| nn::binary_cross_entropy(x, &v([1, 0])) * 2;
        vec![
            case(hard(&logits), [LN_2]),
            case(soft(&logits), [LN_2]),
            case(slope(hard, &logits), [0.5, 0.0, -0.5]),
            case(slope(soft, &logits), [0.5, 0.0, -0.5]),
            case(slope(summed, &v([0, 0])), [-0.5, 0.5]),
        ]
    });
}

#[test]
fn broadcasts_writes_windows_and_empty_products_are_right() {
    check(|| {
        let (a, b) = (v([0, 0]).reshape([2, 1]), v([0, 0, 0]).reshape([1, 3]));
        let weights = v([1, 2, 3, 4, 5, 6]).reshape([2, 3]);
        let channels = v([1, 2, 3, 4, 5, 10, 20, 30, 40, 50]).reshape([1, 2, 5]);
        let grouped = ConvOptions::new().groups(2).stride(2).channels_first(true);
        let same = PoolOptions::new().stride(1).padding(Padding::Same);
        vec![
            case(slope(|a| (a + &b) * &weights, &a), [6, 15]),
            case(slope(|b| (&a + b) * &weights, &b), [5, 7, 9]),
            case(v([1, 1, 1]).scatter(&Tensor::new([1, 1]), v([5, 7]), 0), [1, 7, 1]),
            case(
                channels.conv_with(v([1, 2, 3, 4]).reshape([2, 1, 2]), grouped),
                [5, 11, 110, 250],
            ),
            case(v([-4, -1, -3, -2]).reshape([1, 4, 1]).max_pool_with(2, same), [-1, -1, -2, -2]),
            case(Tensor::<f32>::ones([2, 0]).matmul(Tensor::<f32>::ones([0, 3])), [0; 6]),
        ]
    });
}

#[test]
fn gradients_of_reads_writes_windows_and_empty_products_are_right() {
    check(|| {
        let (reads, writes) = (Tensor::new([2, 0, 2, 2]), Tensor::new([1, 1]));
        let (base, updates, upstream) = (v([1, 1, 1]), v([5, 7]), v([2, 3, 4]));
        let channels = v([1, 2, 3, 4, 5, 10, 20, 30, 40, 50]).reshape([1, 2, 5]);
        let kernels = v([1, 2, 3, 4]).reshape([2, 1, 2]);
        let grouped = ConvOptions::new().groups(2).stride(2).channels_first(true);
        let same = PoolOptions::new().stride(1).padding(Padding::Same);
        let cells = v([-4, -1, -3, -2]).reshape([1, 4, 1]);
        let of_nothing = slope(|b| Tensor::<f32>::ones([0, 2]).matmul(b), &Tensor::ones([2, 3]));
        assert_eq!(of_nothing.shape(), [2, 3]);
        vec![
            case(slope(|x| x.take(&reads, 0) * v([1, 2, 4, 8]), &v([10, 20, 30])), [2, 0, 13]),
            case(slope(|u| base.scatter(&writes, u, 0) * &upstream, &updates), [0, 3]),
            case(slope(|x| x.scatter(&writes, &updates, 0) * &upstream, &base), [2, 0, 4]),
            case(slope(|w| channels.conv_with(w, &grouped), &kernels), [4, 6, 40, 60]),
            case(
                slope(|x| x.conv_with(&kernels, &grouped), &channels),
                [1, 2, 1, 2, 0, 3, 4, 3, 4, 0],
            ),
            case(slope(|x| x.max_pool_with(2, &same), &cells), [0, 2, 0, 2]),
            case(of_nothing, [0; 6]),
        ]
    });
}

#[test]
fn misuse_while_tracing_panics_at_the_callers_line() {
    let (x, none) = (Tensor::<f32>::ones([5, 3]), Tensor::<f32>::ones([0, 2]));
    let traced = |op: fn(&Tensor, &Tensor) -> Tensor| jit(op).call(&x, &none);
    assert_panics(&["matmul:", "f32[0, 2] with f32[5, 3]"], || traced(|x, none| none.matmul(x)));
    assert_panics(&["concat:", "other axes"], || traced(|x, none| Tensor::concat([x, none], 0)));
    assert_panics(&["max:", "empty"], || traced(|_, none| none.max(0)));
    assert_panics(&["slice:", "f32[5, 3]"], || traced(|x, _| x.slice(s![5])));
    assert_panics(&["einsum:", "elsewhere"], || traced(|x, _| Tensor::einsum("ii", [x])));
    assert_panics(&["max_pool:", "larger"], || traced(|x, _| x.expand_dims(0).max_pool(6)));
}

#[test]
fn running_ops_and_orderings_keep_their_conventions() {
    check(|| {
        let (x, none) = (Tensor::new([[1, 5, 5], [7, 2, 3]]), Tensor::<f32>::zeros([2, 0]));
        let rest = RunningOptions::new().exclusive(true).reverse(true);
        let (edges, sought) = (v([1.0, 2.0, 2.0, INF, NAN]), v([0.0, 2.0, 3.0, INF, NAN]));
        vec![
            case(x.cumsum(0), [1, 5, 5, 8, 7, 8]),
            case(x.greater(4).cumsum(1), [0, 1, 2, 1, 1, 1]),
            case(x.cumsum_with(1, rest), [10, 5, 0, 5, 3, 0]),
            case(x.cumprod_with(1, rest), [25, 5, 1, 6, 3, 1]),
            case(v([1, 2, 3, 4, 5]).cumprod(0), [1, 2, 6, 24, 120]),
            case(none.cumprod_with(1, rest), [0; 0]),
            case(v([2.0, NAN, -1.0, INF, -NAN]).sort(0), [-1.0, 2.0, INF, NAN, NAN]),
            case(x.sort(0), [1, 2, 3, 7, 5, 5]),
            case(x.argsort(1), [0, 1, 2, 1, 2, 0]),
            case(x.top_k(2, 1).1, [1, 2, 0, 2]),
            case(x.bottom_k(1, 0).0, [1, 2, 3]),
            case(v([2.0, NAN, INF, -NAN]).top_k(3, 0).1, [1, 3, 2]),
            case(none.top_k(0, 1).0, [0; 0]),
            case(edges.searchsorted(&sought), [0, 1, 3, 3, 4]),
            case(
                edges.searchsorted_with(&sought, SearchOptions::new().right(true)),
                [0, 3, 3, 4, 5],
            ),
            case(none.flatten().searchsorted(1.0), [0]),
        ]
    });
}

#[test]
fn ranges_have_numpys_lengths_and_ends() {
    check(|| {
        vec![
            case(Tensor::<f32>::arange(0.0, 0.3, 0.1), [0.0, 0.1, 0.2]),
            case(Tensor::<i8>::arange(-128, 127, 100), [-128, -28, 72]),
            case(Tensor::<u64>::arange(u64::MAX - 2, u64::MAX, 1) % 10, [3, 4]),
            case(Tensor::<i32>::arange(3, 0, 1), [0; 0]),
            case(Tensor::<f32>::linspace(2.0, 9.0, 1), [2]),
            case(Tensor::<f64>::linspace(0.0, 1.0, 50).max(..).equal(1), [1]),
            case(Tensor::<bool>::eye(2), [1, 0, 0, 1]),
        ]
    });
}

#[test]
fn large_composites_agree_with_the_small_ones() {
    let x = Tensor::<f64>::linspace(0.999, 1.001, 300_001);
    let want: f64 = x.to_vec().iter().product();
    assert!((x.prod(..).item() / want - 1.0).abs() < 1e-9);
    assert!((x.cumprod(0).to_vec()[300_000] / want - 1.0).abs() < 1e-9);
    assert_eq!(x.searchsorted(&x), Tensor::iota(300_001));
    assert_eq!(x.argmax(0).item(), 300_000);
}

#[test]
fn generic_code_needs_no_other_bound() {
    fn model<T: Float>(x: &Tensor<T>) -> T {
        let mask = x.greater(0.0);
        let signs: Tensor<T> = mask.select(1.0, -1.0);
        let picked = mask.select(0.0, x).abs() + mask.select(x, 0).clamp(0, T::one()).pow(2);
        (picked * signs + Tensor::<T>::linspace(0.0, 1.0, 2)).softmax(-1).sum(..).item()
    }
    assert!((model(&v([-1, 2])) - 1.0).abs() < 1e-6);
    let x = v([-1, 2]);
    assert_eq!(x.less(0).select(0.5, &x).sum(..).item().abs(), 2.5);
}

#[test]
fn arrays_keep_their_logical_order() {
    let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
    let tensor = Tensor::from(array.t());
    assert_eq!(ndarray::Array2::try_from(&tensor).unwrap(), array.t());
    let error = ndarray::Array1::try_from(&tensor).unwrap_err();
    assert_eq!(error.to_string(), "i32[3, 2] does not fit an array of rank 1");
}

#[test]
fn misuse_panics_at_the_callers_line() {
    let (x, y, none) = (Tensor::<f32>::ones([2, 3]), v([1, 2]), Tensor::<f32>::ones([0, 2]));
    assert_panics(&["maximum:", "f32[2, 3] with f32[2]"], || x.maximum(&y));
    assert_panics(&["less_equal:", "broadcast"], || x.less_equal(&y));
    assert_panics(&["logaddexp:", "broadcast"], || x.logaddexp(&y));
    assert_panics(&["bool_mul:", "broadcast"], || x.bool_mul(&y));
    assert_panics(&["clamp:", "broadcast"], || x.clamp(0, &y));
    assert_panics(&["threshold:", "broadcast"], || x.threshold(&y, 0));
    assert_panics(&["select:", "bool[2, 3]"], || x.is_nan().select(&y, 0));
    assert_panics(&["reduce_precision:", "at least 1"], || x.reduce_precision(0, 3));
    assert_panics(&["softmax:", "axis 2"], || x.softmax(2));
    assert_panics(&["sum:", "twice"], || x.sum([1, -1]));
    assert_panics(&["max:", "axis 0 of f32[0, 2] is empty"], || none.max(..));
    assert_panics(&["argmin:", "empty"], || none.argmin(0));
    assert_panics(&["argmax:", "i32"], || Tensor::<u8>::ones([0, 1usize << 31]).argmax(1));
    assert_panics(&["argsort:", "i32"], || Tensor::<u8>::ones([0, 1usize << 31]).argsort(1));
    assert_panics(&["var:", "ddof is -1"], || x.var(0, -1));
    assert_panics(&["cumsum:", "axis -3"], || x.cumsum(-3));
    assert_panics(&["top_k:", "use 0 to 3"], || x.top_k(4, 1));
    assert_panics(&["searchsorted:", "vector"], || x.searchsorted(1));
    assert_panics(&["meshgrid:", "f32[2, 3]"], || Tensor::meshgrid([&y, &x]));
    assert_panics(&["arange:", "step is 0"], || Tensor::<i32>::arange(0, 1, 0));
    assert_panics(&["arange:", "finite"], || Tensor::<f32>::arange(0.0, NAN, 1.0));
    assert_panics(&["arange:", "memory"], || Tensor::<f32>::arange(0.0, 1e30, 1.0));
    assert_panics(&["eye:", "memory"], || Tensor::<f32>::eye(1u64 << 40));
    assert_panics(&["iota:", "negative"], || Tensor::<f32>::iota(-1));
}
