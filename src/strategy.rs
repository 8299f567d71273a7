//! [`proptest`] strategies for shapes and tensors. They need the `proptest` feature.
//!
//! A failing case shrinks first to fewer and shorter axes, and then to simpler elements.
//!
//! ```
//! use gradix::{check_gradients, strategy};
//! use proptest::prelude::*;
//!
//! proptest!(|(x in strategy::tensor(strategy::shape(0..=2, 0..=3), -2.0..2.0_f64))| {
//!     check_gradients(|x| x.tanh() * x, &x)?;
//! });
//! ```

use std::ops::RangeInclusive;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::strategy::{NewTree, ValueTree};
use proptest::test_runner::TestRunner;

use crate::ir::MAX_RANK;
use crate::promote::Element;
use crate::tensor::Tensor;

/// The most elements that a tensor from [`tensor`] may have. Each is shrunk on its own.
const MAX_ELEMENTS: usize = 1 << 20;

/// Shapes with a number of axes in `ranks`, each with a length in `lengths`.
///
/// Panics if a range is empty, or if `ranks` goes above 32.
///
/// ```
/// # use {gradix::strategy, proptest::prelude::*};
/// proptest!(|(shape in strategy::shape(1..=3, 2..=4))| {
///     prop_assert!((2..=64).contains(&shape.iter().product::<usize>()));
/// });
/// ```
#[track_caller]
pub fn shape(
    ranks: RangeInclusive<usize>,
    lengths: RangeInclusive<usize>,
) -> impl Strategy<Value = Vec<usize>> + Clone {
    check_ranges("shape", &ranks, &lengths);
    vec(lengths, ranks)
}

/// Pairs of shapes that broadcast together, to a shape that [`shape`] could give.
///
/// Either may lack leading axes, and either may have length 1 where the other has not, whatever
/// the ranges are. Panics as [`shape`] does.
///
/// ```
/// # use {gradix::{Tensor, strategy}, proptest::prelude::*};
/// proptest!(|((a, b) in strategy::broadcast_shapes(2..=2, 0..=4))| {
///     prop_assert_eq!((Tensor::<f32>::ones(a) + Tensor::<f32>::ones(b)).rank(), 2);
/// });
/// ```
#[track_caller]
pub fn broadcast_shapes(
    ranks: RangeInclusive<usize>,
    lengths: RangeInclusive<usize>,
) -> impl Strategy<Value = (Vec<usize>, Vec<usize>)> + Clone {
    check_ranges("broadcast_shapes", &ranks, &lengths);
    let axis = (lengths, 0..4).prop_map(|(length, stretched)| match stretched {
        2 => (1, length),
        3 => (length, 1),
        _ => (length, length),
    });
    (vec(axis, ranks.clone()), 0..=*ranks.end(), any::<bool>()).prop_map(|(axes, missing, swap)| {
        let (leading, shared) = axes.split_at(missing.min(axes.len()));
        let leading = leading.iter().map(|&(a, b)| if a == 1 { b } else { a });
        let long = leading.chain(shared.iter().map(|axis| axis.0)).collect();
        let short = shared.iter().map(|axis| axis.1).collect();
        if swap { (short, long) } else { (long, short) }
    })
}

/// Tensors with a shape from `shapes` and each element from `elements`, such as `-1.0..1.0_f32`.
///
/// For one fixed shape, give `Just(vec![2, 3])`. Drawing a shape of more than 2²⁰ elements panics.
///
/// ```
/// # use {gradix::strategy, proptest::prelude::*};
/// proptest!(|(x in strategy::tensor(strategy::shape(0..=3, 1..=4), 1..=6_u8))| {
///     prop_assert!(x.max(..).item() <= 6);
/// });
/// ```
pub fn tensor<T: Element>(
    shapes: impl Strategy<Value = Vec<usize>>,
    elements: impl Strategy<Value = T>,
) -> impl Strategy<Value = Tensor<T>> {
    Filled { shapes: shapes.prop_map(|shape| [shape]), elements }.prop_map(|[x]| x)
}

/// Pairs of tensors with shapes from `shapes`, such as [`broadcast_shapes`], filled as by [`tensor`].
///
/// ```
/// # use {gradix::strategy, proptest::prelude::*};
/// let pairs = strategy::tensor_pair(strategy::broadcast_shapes(0..=3, 0..=3), -9..9_i32);
/// proptest!(|((a, b) in pairs)| prop_assert_eq!(&a + &b, &b + &a));
/// ```
pub fn tensor_pair<T: Element>(
    shapes: impl Strategy<Value = (Vec<usize>, Vec<usize>)>,
    elements: impl Strategy<Value = T>,
) -> impl Strategy<Value = (Tensor<T>, Tensor<T>)> {
    Filled { shapes: shapes.prop_map(<[_; 2]>::from), elements }.prop_map(|[a, b]| (a, b))
}

/// Some tensors. `prop_flat_map` would make them too, but it spends its tries on the elements of a
/// large case, and draws new ones for each smaller shape.
#[derive(Debug)]
struct Filled<S, E> {
    shapes: S,
    elements: E,
}

impl<S, E, const N: usize> Strategy for Filled<S, E>
where
    S: Strategy<Value = [Vec<usize>; N]>,
    E: Strategy<Value: Element>,
{
    type Tree = Shrinker<S::Tree, E::Tree>;
    type Value = [Tensor<E::Value>; N];

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let shapes = self.shapes.new_tree(runner)?;
        let draw = |shape: &Vec<usize>| {
            (0..size(shape).max(1)).map(|_| self.elements.new_tree(runner)).collect()
        };
        let pools = shapes.current().iter().map(draw).collect::<Result<_, _>>()?;
        Ok(Shrinker { shapes, pools, window: 0, element: None })
    }
}

/// Tries each smaller shape on each stretch of the failing elements, so as to keep the culprit.
struct Shrinker<S, E> {
    shapes: S,
    /// The elements of each tensor of the last case that failed. None is empty.
    pools: Vec<Vec<E>>,
    /// Which stretch of each pool fills its tensor.
    window: usize,
    /// Which element of all the pools is shrinking, once the shapes have finished.
    element: Option<usize>,
}

impl<S, E, const N: usize> ValueTree for Shrinker<S, E>
where
    S: ValueTree<Value = [Vec<usize>; N]>,
    E: ValueTree<Value: Element>,
{
    type Value = [Tensor<E::Value>; N];

    fn current(&self) -> Self::Value {
        let shapes = self.shapes.current();
        std::array::from_fn(|i| {
            let (pool, size) = (&self.pools[i], size(&shapes[i]));
            let element = |j: usize| pool[(self.window * size + j) % pool.len()].current();
            Tensor::from_vec((0..size).map(element).collect(), &shapes[i])
        })
    }

    fn simplify(&mut self) -> bool {
        if self.element.is_none() {
            for (pool, shape) in self.pools.iter_mut().zip(self.shapes.current()) {
                let start = self.window * size(&shape) % pool.len();
                pool.rotate_left(start);
                pool.truncate(size(&shape).max(1));
            }
            self.window = 0;
            if self.shapes.simplify() {
                return true;
            }
        }
        let place = self.element.get_or_insert(0);
        for element in self.pools.iter_mut().flatten().skip(*place) {
            if element.simplify() {
                return true;
            }
            *place += 1;
        }
        false
    }

    fn complicate(&mut self) -> bool {
        if let Some(place) = self.element {
            return self.pools.iter_mut().flatten().nth(place).is_some_and(E::complicate);
        }
        let next = self.window + 1;
        let mut tensors = self.pools.iter().zip(self.shapes.current());
        let has_more =
            tensors.any(|(pool, shape)| (1..pool.len()).contains(&(next * size(&shape))));
        self.window = if has_more { next } else { 0 };
        has_more || self.shapes.complicate()
    }
}

fn size(shape: &[usize]) -> usize {
    let size = shape.iter().fold(1, |size: usize, &length| size.saturating_mul(length));
    assert!(
        size <= MAX_ELEMENTS,
        "strategy: shape {shape:?} has more than {MAX_ELEMENTS} elements; draw smaller shapes"
    );
    size
}

#[track_caller]
fn check_ranges(name: &str, ranks: &RangeInclusive<usize>, lengths: &RangeInclusive<usize>) {
    assert!(
        !ranks.is_empty() && !lengths.is_empty() && *ranks.end() <= MAX_RANK,
        "{name}: got ranks {ranks:?} and lengths {lengths:?}; give ranges that are not empty, with \
         ranks up to {MAX_RANK}"
    );
}
