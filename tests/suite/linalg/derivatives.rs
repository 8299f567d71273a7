//! Derivatives where the table of laws does not go: at singular matrices and repeated values.

use approx::assert_abs_diff_eq;
use gradix::linalg::{self, QrOptions, SvdOptions};
use gradix::{CheckOptions, check_gradients_with, prelude::*};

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
