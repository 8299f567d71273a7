//! Derivatives where the table of laws does not go: at singular matrices and repeated values.

use approx::assert_abs_diff_eq;
use gradix::linalg::{self, QrOptions, SvdOptions};
use gradix::{CheckOptions, check_gradients_with, prelude::*};

use super::{everything, on_each_tier};
use crate::support::assert_panics;

type Matrix = Tensor<f64>;

fn second_order() -> CheckOptions {
    CheckOptions::new().order(2)
}

#[test]
fn det_has_the_cofactors_for_its_gradient_at_every_rank() {
    let rank_two = [[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 2.0]];
    let eye = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
    let a = Matrix::new([rank_two, [[1.0; 3]; 3], [[0.0; 3]; 3], eye]);
    let cofactors = [[8.0, 2.0, -4.0], [-4.0, -1.0, 2.0], [0.0; 3]];
    let expected = Matrix::new([cofactors, [[0.0; 3]; 3], [[0.0; 3]; 3], eye]);
    let each = |a: &Matrix| vmap(|a| grad(linalg::det, a), a);
    for slope in [grad(|a| linalg::det(a).sum(..), &a), each(&a), jit(each).call(&a)] {
        assert_abs_diff_eq!(slope, expected, epsilon = 1e-13);
    }
    check_gradients_with(linalg::det, &a, CheckOptions::new()).unwrap();
    check_gradients_with(linalg::det, &Matrix::new([rank_two, eye]), second_order()).unwrap();
}

#[test]
fn det_has_derivatives_where_only_rounding_keeps_it_from_zero() {
    let a = Matrix::new([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]);
    assert_ne!(linalg::det(&a).item(), 0.0);
    check_gradients_with(linalg::det, &a, second_order()).unwrap();
    let cofactors = Matrix::new([1.0, -2.0, 1.0]).outer(Matrix::new([-0.03, 0.06, -0.03]));
    for (_, slope) in on_each_tier(&vec![a], |a| vec![grad(linalg::det, &a[0])]) {
        assert_abs_diff_eq!(slope[0], cofactors, epsilon = 1e-14);
    }
}

#[test]
fn det_has_a_gradient_where_it_or_the_inverse_leaves_the_range() {
    let a = Tensor::<f32>::new([[[1e-22, 0.0], [0.0, 2e-22]], [[1e-15, 1e10], [0.0, 1e-15]]]);
    let cofactors =
        Tensor::<f32>::new([[[2e-22, 0.0], [0.0, 1e-22]], [[1e-15, 0.0], [-1e10, 1e-15]]]);
    let error = (grad(|a| linalg::det(a).sum(..), &a) - cofactors) / a.max(keep([1, 2]));
    assert!(error.abs().max(..).item() < 1e-6, "{error}");
}

#[test]
fn vectors_that_are_returned_but_not_used_spoil_no_gradient() {
    let all = |a: &Matrix| (linalg::eigh(a), linalg::svd(a));
    let (compiled, a) = (jit(all), Matrix::eye(2).expand_dims(0));
    let ways: [&dyn Fn(&Matrix) -> _; 3] =
        [&|a| compiled.call(a), &|a| vmap(all, a), &|a| checkpoint(all, a)];
    for way in ways {
        let values = |a: &Matrix| {
            let ((w, _), (_, s, _)) = way(a);
            (w + s).sum(..)
        };
        assert_abs_diff_eq!(grad(values, &a), &a * 2.0, epsilon = 1e-14);
    }
}

#[test]
fn empty_matrices_and_batches_have_derivatives() {
    let total = |x: &Vec<Matrix>| everything(x).iter().map(|y| y.sum(..)).reduce(|a, b| a + b);
    let total = |x: &Vec<Matrix>| total(x).unwrap();
    for [count, n] in [[0, 2], [2, 0]] {
        let x = vec![Matrix::zeros([count, n, n]), Matrix::zeros([n, 1])];
        assert_eq!(grad(total, &x), x);
        assert_eq!(jit(|x: &Vec<Matrix>| grad(total, x)).call(&x), x);
        assert_eq!(jvp(total, &x, &x).1.item(), 0.0);
    }
}

#[test]
fn repeated_values_have_finite_derivatives_and_their_vectors_nan() {
    let (q, _) = linalg::qr(&Prng::new(0).normal::<f64>([3, 3]));
    for a in [Matrix::eye(3), (&q * Matrix::new([2.0, 2.0, 1.0])).matmul(q.t())] {
        let symmetric = |a: &Matrix| {
            [linalg::eigh(a).0, linalg::svd(a).1, linalg::svdvals(a)].map(|x| x.exp().sum(..))
        };
        check_gradients_with(symmetric, &a, CheckOptions::new()).unwrap();
        let compiled = jit(|a: &Matrix| linalg::eigh(a).0.sum(..) + linalg::svd(a).1.sum(..));
        assert_abs_diff_eq!(grad(|a| compiled.call(a), &a), Matrix::eye(3) * 2.0, epsilon = 1e-13);
        let vectors: [fn(&Matrix) -> Matrix; 3] =
            [|a| linalg::eigh(a).1, |a| linalg::svd(a).0, |a| linalg::svd(a).2];
        for f in vectors {
            assert!(grad(|a| f(a).sum(..), &a).is_nan().any(..).item());
            assert!(jvp(f, &a, &q).1.is_nan().any(..).item());
        }
    }
}

#[test]
fn lstsq_has_derivatives_where_the_rank_is_deficient_or_values_repeat() {
    let mut rng = Prng::new(0);
    let x = [[5, 2], [2, 4], [5, 1]].map(|shape| rng.normal::<f64>(shape));
    let rank_two = |[left, right, b]: &[Matrix; 3]| {
        linalg::lstsq_with(&left.matmul(right), b, linalg::LstsqOptions::new().rcond(1e-10))
    };
    check_gradients_with(rank_two, &x, second_order()).unwrap();
    let orthonormal = Matrix::eye(5).slice(s![.., ..3]);
    check_gradients_with(|a| linalg::lstsq(a, &x[2]), &orthonormal, second_order()).unwrap();
}

#[test]
fn full_factors_have_derivatives_only_if_the_matrix_is_square() {
    let q = |a: &Matrix| linalg::qr_with(a, QrOptions::new().full(true)).0.sum(..);
    let u = |a: &Matrix| linalg::svd_with(a, SvdOptions::new().full(true)).0.sum(..);
    let tall = Prng::new(0).normal::<f64>([3, 2]);
    assert_panics(&["full factors of `qr`", "reduced"], || grad(q, &tall));
    assert_panics(&["full factors of `qr`", "reduced"], || grad(q, &tall.t()));
    assert_panics(&["full factors of `qr`"], || jvp(q, &tall.t(), &tall.t()));
    assert_panics(&["full factors of `svd`", "reduced"], || jvp(u, &tall, &tall));
    assert_panics(&["full factors of `svd`"], || grad(u, &tall.t()));
    check_gradients_with(|a| q(a) + u(a), &tall.slice(s![..2]), second_order()).unwrap();
}

#[test]
fn a_custom_rule_that_solves_counts_as_linear() {
    let a = Matrix::new([[2.0, 1.0], [0.0, 4.0]]);
    let f = |b: &Matrix| {
        custom_vjp(b, |b| (linalg::solve(&a, b), a.clone()), |a, dx| linalg::solve(&a.t(), dx))
    };
    let b = Matrix::new([4.0, 8.0]);
    assert_eq!(jvp(f, &b, &b).1.to_vec(), [1.0, 2.0]);
}
