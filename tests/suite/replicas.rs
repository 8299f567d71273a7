//! `replicate` on the CPU plugin's four devices, against one device with the whole batch.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use approx::assert_abs_diff_eq;
use gradix::optim::{Adam, Optimizer};
use gradix::{Device, Shared, all_gather, cross_replica_sum, replica_id, replicate};
use gradix::{metrics, nn, prelude::*, tree};

use crate::child::in_child;
use crate::support::assert_panics;

fn cpus(count: usize) -> Vec<Device> {
    Device::list("cpu").unwrap()[..count].to_vec()
}

#[derive(Clone, Tree)]
struct Mlp {
    hidden: nn::Linear,
    out: nn::Linear,
}

impl Mlp {
    fn new() -> Self {
        let rng = &mut Prng::new(0);
        Self { hidden: nn::Linear::new(64, 128, rng), out: nn::Linear::new(128, 4, rng) }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.out.forward(&self.hidden.forward(x).tanh())
    }

    fn loss_and_grads(&self, x: &Tensor, labels: &Tensor<i32>) -> (Tensor, Self) {
        value_and_grad(|m| nn::cross_entropy(&m.forward(x), labels), self)
    }
}

type Step = Jit<'static, fn(Mut<Mlp>, Mut<Adam<Mlp>>, Ref<Tensor>, Ref<Tensor<i32>>) -> Tensor>;

fn replicated_step(devices: &[Device]) -> Step {
    let share = 1.0 / devices.len() as f64;
    replicate(devices, move |m: &mut Mlp, adam: &mut Adam<Mlp>, x: &Tensor, y: &Tensor<i32>| {
        let (loss, grads) = cross_replica_sum(&m.loss_and_grads(x, y), share);
        adam.step(m, &grads);
        loss
    })
}

/// The weights and the last loss after 20 steps, with the same batches each time.
fn train(step: &Step) -> (Mlp, Tensor) {
    let (mut model, mut rng, mut loss) = (Mlp::new(), Prng::new(1), Tensor::scalar(0.0));
    let mut adam = Adam::new(&model, 1e-3);
    for _ in 0..20 {
        let x = rng.normal::<f32>([32, 64]);
        loss = step.call(&mut model, &mut adam, &x, &x.slice(s![.., ..4]).argmax(-1));
    }
    (model, loss)
}

#[test]
fn replicas_train_as_one_device_does_also_from_two_threads() {
    let (expected, expected_loss) =
        train(&jit(|m: &mut Mlp, adam: &mut Adam<Mlp>, x: &Tensor, y: &Tensor<i32>| {
            let (loss, grads) = m.loss_and_grads(x, y);
            adam.step(m, &grads);
            loss
        }));
    let check = |step: &Step| {
        let (model, loss) = train(step);
        assert_abs_diff_eq!(tree::ravel::<f32>(&model), tree::ravel(&expected), epsilon = 1e-5);
        assert_abs_diff_eq!(loss, expected_loss, epsilon = 1e-5);
    };
    let [two, four] = [2, 4].map(|count| replicated_step(&cpus(count)));
    std::thread::scope(|scope| {
        for step in [&two, &four, &four] {
            scope.spawn(|| check(step));
        }
    });
}

#[test]
fn ten_thousand_steps_finish() {
    let step = replicate(&cpus(4), |total: &mut Tensor<i64>| {
        *total += cross_replica_sum(&replica_id(), 1.0);
    });
    let run = || {
        let mut total = Tensor::scalar(0);
        (0..5000).for_each(|_| step.call(&mut total));
        assert_eq!(total.item(), 5000 * 6);
    };
    std::thread::scope(|scope| {
        scope.spawn(run);
        run();
    });
}

#[test]
fn state_stays_on_the_devices_and_is_an_ordinary_tensor() {
    in_child(&[], || {
        let add = |total: &mut (Tensor, Tensor), by: Shared<&Tensor>, x: &Tensor| {
            total.0 += by.0 * cross_replica_sum(&x.sum(..), 1.0);
            all_gather(&(total.0.sum(..) + total.1.sum(..)))
        };
        let (two, four) = (replicate(&cpus(2), add), replicate(&cpus(4), add));
        let (by, x) = (Tensor::scalar(0.5), Tensor::ones([4]));
        let mut state = (Tensor::zeros([1000]), Tensor::ones([1]));
        two.call(&mut state, Shared(&by), &x);
        let before = metrics();
        let totals = two.call(&mut state, Shared(&by), &x);
        assert_eq!(metrics().transfers_to_device - before.transfers_to_device, 2); // Of `x`.
        assert_eq!(totals.to_vec(), [4001.0; 2]);
        let lowered = two.lower(&mut state, Shared(&by), &x);
        assert_eq!(lowered.memory().unwrap().aliased, 4004);

        // A clone keeps its value, and a change on one device reaches the others.
        let kept = state.clone();
        assert_eq!(four.call(&mut state, Shared(&by), &x).to_vec(), [6001.0; 4]);
        jit(|total: &mut Tensor| *total += 1.0).call(&mut state.0);
        assert_eq!(two.call(&mut state, Shared(&by), &x).to_vec(), [9001.0; 2]);
        assert_eq!(four.call(&mut kept.clone(), Shared(&by), &x).to_vec(), [6001.0; 4]);
        assert_eq!((&state.0 - &kept.0).to_vec(), [5.0; 1000]);
    });
}

#[test]
fn rows_come_back_in_order_on_any_devices() {
    let (model, x) = (Mlp::new(), Prng::new(2).normal::<f32>([6, 64]));
    let (all, offset) = (cpus(4), Tensor::<f32>::new([1.0, 2.0, 3.0, 4.0]));
    for devices in [&all[2..3], &[all[3], all[0], all[1]]] {
        let predict = replicate(devices, |model: Shared<&Mlp>, x: &Tensor, negate: bool| {
            let y = model.forward(x) + &offset;
            (if negate { -y } else { y }, all_gather(&replica_id()), x.slice(s![.., ..0]))
        });
        let (y, ids, empty) = predict.call(Shared(&model), &x, true);
        assert_eq!((y.device(), empty.shape()), (devices[0], &[6, 0][..]));
        assert_abs_diff_eq!(y.to(&all[0]), -(model.forward(&x) + &offset), epsilon = 1e-5);
        assert!(ids.to_vec().into_iter().eq(0..devices.len() as i64));
    }
}

#[test]
fn every_element_type_is_summed_and_gathered() {
    let each = |x: &Tensor<i32>| {
        let signed = (x.cast::<i8>(), x.cast::<i16>(), x.clone(), x.cast::<i64>());
        let unsigned = (x.cast::<u8>(), x.cast::<u16>(), x.cast::<u32>(), x.cast::<u64>());
        let floats = (x.cast::<f16>(), x.cast::<bf16>(), x.cast::<f32>(), x.cast::<f64>());
        (signed, unsigned, floats, x.cast::<bool>())
    };
    let collect = replicate(&cpus(4), |x: &Tensor<i32>| {
        let large = cross_replica_sum(&(x.cast::<f16>() * 0.0 + 60_000.0), 0.25);
        let all = each(x);
        (cross_replica_sum(&all, 1.0), cross_replica_sum(x, 0.25), large, all_gather(&all))
    });
    let x = Tensor::new([[100, 0, -1], [100, 0, -2], [1, 0, -3], [2, 0, -1]]);
    let (sums, mean, large, gathered) = collect.call(&x);
    assert_eq!(sums, each(&Tensor::new([[203, 0, -7]])));
    assert_eq!((mean.to_vec(), gathered), (vec![51, 0, -2], each(&x)));
    assert_eq!(large.cast::<f32>().to_vec(), [60_000.0; 3]);
}

#[test]
fn replicas_draw_apart_and_keep_their_statistics_together() {
    let step = replicate(&cpus(2), |norm: &mut nn::BatchNorm, rng: &mut Prng, x: &Tensor| {
        norm.forward(x, true);
        *norm = cross_replica_sum(norm, 0.5);
        all_gather(&rng.split().fold_in(&replica_id()).normal::<f32>([3]))
    });
    let (mut norm, mut rng) = (nn::BatchNorm::new(1).momentum(1.0), Prng::new(3));
    let draws = step.call(&mut norm, &mut rng, &Tensor::new([[0.0], [2.0], [4.0], [10.0]]));
    assert_eq!((norm.running_mean.item(), norm.num_batches_tracked.item()), (4.0, 1));
    let mut alone = Prng::new(3);
    let parent = alone.split();
    let expected = [0, 1].map(|id| parent.fold_in(&Tensor::<i64>::scalar(id)).normal::<f32>([3]));
    assert_abs_diff_eq!(draws, Tensor::concat(expected, 0), epsilon = 1e-5);
    assert_eq!(rng, alone);
}

#[test]
fn each_replica_drops_out_its_own_elements() {
    let step = replicate(&cpus(2), |layer: &mut nn::Dropout, x: &Tensor| layer.forward(x, true));
    let (mut layer, x) = (nn::Dropout::new(0.5, &mut Prng::new(0)), Tensor::ones([2, 64]));
    let mut alone = layer.clone();
    let masks = [0, 1].map(|_| step.call(&mut layer, &x).to_vec()).concat();
    let masks: Vec<_> = masks.chunks(64).collect();
    assert!((0..4).all(|i| !masks[..i].contains(&masks[i])), "{masks:?}");
    (0..2).for_each(|_| _ = alone.forward(&x, true));
    assert_eq!(layer.rng, alone.rng);
}

#[test]
fn a_length_that_happens_to_be_the_replicas_share_does_not_make_rows() {
    let (two, mut rng) = (cpus(2), Prng::new(5));
    let (x, w) = (rng.normal::<f32>([6, 3]), rng.normal::<f32>([3, 3]));
    let refused = |f: &(dyn Fn(&Tensor) -> Tensor + Sync)| {
        let step = replicate(&two, |x: &Tensor| f(x));
        assert_panics(&["is not a row per example"], || step.call(&x));
    };
    let loss = |w: &Tensor, x: &Tensor| nn::cross_entropy(&x.matmul(w), &x.argmax(1));
    let by_time = |x: &Tensor| scan(x.sum(1), &x.t(), |h, x| ((&h + x).tanh(), h)).1;
    refused(&|x| x.mean(0));
    refused(&|x| x.t() * 2.0);
    refused(&|x| w.matmul(&x.t()));
    refused(&|x| grad(|w| loss(w, x), &w));
    refused(&by_time);

    let rows = |x: &Tensor| {
        let slope = grad(|x| x.matmul(&w).softmax(1).square().sum(..), x);
        let each = vmap(|x| grad(|w| x.matmul(w).sin().sum(..), &w), x);
        [w.matmul(&x.t()).t(), by_time(x).t(), x.reshape([-1]).sin().reshape([-1, 3]), slope, each]
    };
    for (got, expected) in replicate(&two, rows).call(&x).iter().zip(rows(&x)) {
        assert_abs_diff_eq!(got.to(&x.device()), expected, epsilon = 1e-5);
    }
    let spread = replicate(&two, |x: &Tensor| x.ones_like() * x.max(0));
    assert_eq!(spread.call(&Tensor::iota(4).reshape([4, 1])).to_vec(), [1.0, 1.0, 3.0, 3.0]);
}

/// How a function of a batch reaches the other examples: through replicas, or by having them all.
#[derive(Clone, Copy)]
struct Reach(bool);

impl Reach {
    fn total(self, x: &Tensor<f64>) -> Tensor<f64> {
        if self.0 { cross_replica_sum(&x.sum(0), 1.0) } else { x.sum(0) }
    }

    fn all(self, x: &Tensor<f64>) -> Tensor<f64> {
        if self.0 { all_gather(x) } else { x.clone() }
    }

    /// A row per example, each of which depends on all the others.
    fn mix(self, x: &Tensor<f64>) -> Tensor<f64> {
        let centered = x - self.total(&x.sin()) / 8.0;
        let all = self.all(&centered);
        let order = Tensor::<f64>::iota(8).reshape([8, 1]).cos();
        x.sin() + centered.matmul(&all.t()).tanh().matmul(&(&all * order)) / 4.0
    }

    /// `mix`, under each transformation.
    fn nested(self, w: &Tensor<f64>, x: &Tensor<f64>) -> Tensor<f64> {
        let (y, _) = scan(x.clone(), w, |y, w| (self.mix(&(y * w + self.total(x) / 8.0)), ()));
        let y = vmap(|w| self.mix(&(&y + w)), w).mean(0);
        let is_positive = self.total(&x.square()).sum(..).greater(0.0);
        cond(&is_positive, || checkpoint(|y| self.mix(y), &y), || self.total(&y) + &y)
    }

    /// The value, both gradients of its sum, a tangent, and a second derivative.
    fn derivatives(self, w: &Tensor<f64>, x: &Tensor<f64>) -> [Tensor<f64>; 5] {
        let pair = (w.clone(), x.clone());
        let (dw, dx) = grad(|(w, x)| self.nested(w, x).sum(..), &pair);
        let (y, dy) = jvp(|(w, x)| self.nested(w, x), &pair, &(w.cos(), x.sin()));
        let second = grad(|x| grad(|x| self.mix(x).sum(..), x).square().sum(..), x);
        [y, self.total(&dw.expand_dims(0)), dx, dy, second]
    }
}

#[test]
fn derivatives_through_collectives_are_those_of_the_whole_batch() {
    let mut rng = Prng::new(4);
    let (w, x) = (rng.normal::<f64>([3, 2]), rng.normal::<f64>([8, 2]) / 4.0);
    let derive = replicate(&cpus(4), |w: Shared<&Tensor<f64>>, x: &Tensor<f64>| {
        Reach(true).derivatives(&w, x)
    });
    for (got, expected) in derive.call(Shared(&w), &x).iter().zip(Reach(false).derivatives(&w, &x))
    {
        assert!(expected.abs().max(..).item() > 1e-3, "{expected}");
        assert_abs_diff_eq!(*got, expected, epsilon = 1e-9);
    }
}

#[test]
fn the_mean_of_the_gradients_of_a_shared_objective_is_its_gradient() {
    let slope = replicate(&cpus(2), |w: Shared<&Tensor>, x: &Tensor| {
        let own = grad(|w| cross_replica_sum(&(x * w).sum(..), 1.0).square(), w.0);
        cross_replica_sum(&own, 0.5)
    });
    assert_eq!(slope.call(Shared(&Tensor::scalar(2.0)), &Tensor::new([1.0, 2.0])).item(), 36.0);
}

#[test]
fn replicas_may_branch_apart_and_loop_together() {
    let run = replicate(&cpus(2), |x: &Tensor| {
        let apart = cond(&replica_id().equal(0), || x * 2.0, || -x);
        let unfinished = |y: &Tensor| cross_replica_sum(&y.abs().sum(..), 1.0).less(30.0);
        while_loop(apart, unfinished, |y| cross_replica_sum(&y, 0.0) + y * 2.0)
    });
    assert_eq!(run.call(&Tensor::new([1.0, 3.0])).to_vec(), [16.0, -24.0]);
}

#[test]
fn a_nested_jit_is_traced_for_each_number_of_replicas() {
    let (inner, x) = (jit(|x: &Tensor| all_gather(x)), Tensor::ones([4]));
    for count in [2, 4] {
        let outer = replicate(&cpus(count), |x: &Tensor| inner.call(&x.sum(..)));
        assert_eq!(outer.call(&x).to_vec(), vec![4.0 / count as f32; count]);
    }
    assert_panics(&["all_gather", "inside the closure of `replicate`"], || inner.call(&x.sum(..)));
}

#[test]
fn what_differs_between_replicas_cannot_leave() {
    let (two, x) = (cpus(2), Tensor::<f32>::ones([4, 3]));
    let forgetful = replicate(&two, |norm: &mut nn::BatchNorm, x: &Tensor| norm.forward(x, true));
    let mut norm = nn::BatchNorm::new(3);
    assert_panics(&["`running_mean` (f32[3]) of argument 1", "cross_replica_sum"], || {
        forgetful.call(&mut norm, &x)
    });
    assert_eq!(norm.running_mean.to_vec(), [0.0; 3]);
    let reseed = replicate(&two, |rng: &mut Prng| *rng = rng.fold_in(&replica_id()));
    assert_panics(&["`key` (u64[])", "rng.split()"], || reseed.call(&mut Prng::new(0)));

    let refused = |phrase: &str, f: &(dyn Fn(&Tensor) -> Tensor + Sync)| {
        assert_panics(&["replicate: ", phrase], || replicate(&two, |x: &Tensor| f(x)).call(&x));
    };
    let (zero, first) = (Tensor::<f32>::scalar(0.0), || replica_id().equal(0));
    refused("the result f32[] differs", &|x| x.mean(..));
    refused("the result f32[3] differs", &|x| x.mean(0));
    refused("f32[] differs", &|_| cond(&first(), || &zero + 1.0, || zero.clone()));
    refused("f32[] differs", &|x| while_loop(zero.clone(), |n| n.less(x.sum(..)), |n| n + 1.0));
    refused("f32[] differs", &|x| {
        let shift = |(_, b): (Tensor, Tensor), _: &Tensor<i32>| ((b, x.sum(..)), ());
        scan((zero.clone(), zero.clone()), &Tensor::iota(2), shift).0.0
    });
    let total = |x: &Tensor| cross_replica_sum(x, 1.0);
    refused("a `cond` has", &|x| cond(&first(), || checkpoint(total, x), || x.clone()));
    refused("a `while_loop` has", &|x| {
        while_loop(x.clone(), |y| y.sum(..).less(9.0), |y| total(&y) + y)
    });
    refused("a `cond` has", &|x| {
        vmap(|row| cond(&row.sum(..).less(0.0), || total(row), || row.clone()), x)
    });
}

#[test]
fn misuse_is_refused() {
    let (two, x) = (cpus(2), Tensor::<f32>::ones([4]));
    assert_panics(&["replica_id: there are no replicas"], || replica_id() + 1);
    assert_panics(&["cross_replica_sum: there are no"], || cross_replica_sum(&x, 1.0));
    assert_panics(&["needs a device"], || replicate(&[], || ()));
    assert_panics(&["cpu:0 is given twice"], || replicate(&[two[0], two[0]], || ()));

    let add = replicate(&two, |a: &Tensor, b: &Tensor| a + b);
    let [three, two_long] = [3, 2].map(|length| Tensor::ones([length]));
    assert_panics(&["a batch of 3", "among 2 replicas"], || add.call(&three, &three));
    assert_panics(&["f32[2] of argument 2", "`Shared(&x)`"], || add.call(&x, &two_long));
    assert_panics(&["no axis to split"], || add.call(&x, &Tensor::scalar(1.0)));
    assert_panics(&["take the gradient inside"], || grad(|x| add.call(x, x).sum(..), &x));
    assert_panics(&["take the gradient inside"], || {
        grad(|x| replicate(&two, || x.sum(..)).call(), &x)
    });
    assert_panics(&["cannot be called inside"], || jit(|x: &Tensor| add.call(x, x)).call(&x));
    let folder = tempfile::tempdir().unwrap();
    assert_panics(&["export a `jit`"], || add.export(folder.path().join("add"), &x, &x));
    assert_eq!(add.call(&x, &x).to_vec(), [2.0; 4]);
}

#[test]
fn a_process_may_exit_while_replicas_run() {
    in_child(&[], || {
        let (started, wait) = std::sync::mpsc::sync_channel(0);
        std::thread::spawn(move || {
            let step =
                replicate(&cpus(4), |x: &mut Tensor| *x = cross_replica_sum(&x.matmul(&*x), 0.0));
            let mut x = Tensor::ones([128, 128]);
            step.call(&mut x);
            started.send(x.sum(..).item()).unwrap();
            loop {
                step.call(&mut x);
            }
        });
        assert_eq!(wait.recv().unwrap(), 0.0);
    });
}

#[test]
fn replicas_meet_while_their_devices_have_long_queues() {
    let square = jit(|x: &mut Tensor| *x = x.matmul(&*x).tanh());
    let step = replicate(&cpus(4), |x: &mut Tensor| {
        *x = cross_replica_sum(&x.matmul(&*x).tanh(), 0.25);
    });
    let finished = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for device in cpus(2) {
            let (square, finished) = (&square, &finished);
            scope.spawn(move || {
                let mut x = Tensor::ones([64, 64]).to(&device);
                while !finished.load(Relaxed) {
                    square.call(&mut x); // Without waiting, so as many as XLA takes are in flight.
                }
                assert_eq!(x.to_vec(), [1.0; 64 * 64]);
            });
        }
        let mut x = Tensor::ones([64, 64]);
        (0..30).for_each(|_| step.call(&mut x));
        finished.store(true, Relaxed);
        assert_eq!(x.to_vec(), [1.0; 64 * 64]);
    });
}
