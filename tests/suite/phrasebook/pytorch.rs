//! The PyTorch rows of `docs/phrasebook.md`, in its order.

use approx::assert_abs_diff_eq;
use gradix::prelude::*;
use gradix::{ConvOptions, PoolOptions, nn};

#[test]
fn shapes_and_conversions() {
    let x = Tensor::new([[1, 2], [3, 4]]);
    assert_eq!(x.reshape((1usize, -1)), Tensor::new([[1, 2, 3, 4]]));
    assert_eq!(x.expand_dims(0).broadcast_to([2, 2, 2]), Tensor::stack([&x, &x], 0));
    assert_eq!(x.swap_axes(0, 1).unstack(0), [Tensor::new([1, 3]), Tensor::new([2, 4])]);
    assert_eq!(Tensor::concat([&x, &x], 1), Tensor::new([[1, 2, 1, 2], [3, 4, 3, 4]]));
    assert_eq!(x.tile([2, 3]).slice(s![2]).to_vec(), [1, 2, 1, 2, 1, 2]);
    assert_eq!(x.repeat(2, 0), Tensor::new([[1, 2], [1, 2], [3, 4], [3, 4]]));
    assert_eq!(x.size(), 4);
    let slope = grad(|x| (x * x.stop_gradient()).sum(..), &x.cast::<f32>());
    assert_eq!(slope.to_vec(), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn order_and_indexing() {
    let x = Tensor::<i32>::new([[3, 5, 1]]);
    assert_eq!((x.max(1).item(), x.argmax(1).item(), x.std(1, 1).item()), (5, 1, 2.0));
    assert_eq!(x.top_k(2, 1), (Tensor::new([[5, 3]]), Tensor::new([[1, 0]])));
    assert_eq!(x.bottom_k(2, 1), (Tensor::new([[1, 3]]), Tensor::new([[2, 0]])));
    assert_eq!(x.greater(4).select(0, &x).to_vec(), [3, 0, 1]);

    let (x, i, v) = (Tensor::new([[1, 2], [3, 4]]), Tensor::new([1]), Tensor::new([[10, 20]]));
    assert_eq!(x.take(&i, 1), Tensor::new([[2], [4]]));
    assert_eq!(x.take_along_axis(&Tensor::new([[1], [0]]), 1), Tensor::new([[2], [3]]));
    assert_eq!(x.scatter(&i, &v, 0), Tensor::new([[1, 2], [10, 20]]));
    assert_eq!(x.scatter_add(&i, &v, 0), Tensor::new([[1, 2], [13, 24]]));
    assert_eq!(Prng::new(0).normal_like(&x.cast::<f64>()), Prng::new(0).normal([2, 2]));
    assert_eq!(x.flatten().with_slice(s![1..3], v.flatten()).to_vec(), [1, 10, 20, 4]);
    assert_eq!(v.pad([(1, 0), (0, 1)], 0), Tensor::new([[0, 0, 0], [10, 20, 0]]));
}

#[test]
fn windows_with_channels_first() {
    let (x, w) = (Tensor::<f32>::iota(8).reshape([1, 1, 2, 4]), Tensor::<f32>::ones([1, 1, 2, 2]));
    let sums = x.conv_with(&w, ConvOptions::new().stride(2).channels_first(true));
    assert_eq!(sums, Tensor::new([[[[10.0, 18.0]]]]));
    assert_eq!(x.avg_pool_with(2, PoolOptions::new().channels_first(true)), sums / 4.0);
}

#[test]
fn modules_losses_and_gradients() {
    #[derive(Clone, Tree)]
    struct Model {
        logits: Tensor,
    }

    let (model, y) = (Model { logits: Tensor::zeros([2]) }, Tensor::new([0.0, 1.0]));
    let f = |model: &Model| nn::binary_cross_entropy(&model.logits, &y);
    let (loss, grads) = value_and_grad(f, &model);
    assert_abs_diff_eq!(loss.item(), 2f32.ln(), epsilon = 1e-6);
    assert_eq!(grads.logits.to_vec(), [0.25, -0.25]);
    assert_abs_diff_eq!(jit(f).call(&model), loss, epsilon = 1e-6);
}
