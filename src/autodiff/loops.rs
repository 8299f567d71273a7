//! Derivatives of loops, which are loops.
//!
//! A carry has a delta if it has one on any step, so each rule first finds that fixed point.

use std::sync::Arc;

use super::derived::{Derived, Mode, Request, masked, presence, unmasked};
use super::{Deltas, filled};
use crate::control::MOST_STACKED_BYTES;
use crate::control::untyped::{self, Traced};
use crate::ir::{Dot, Op, Program, Scan, Step, Var, grow};
use crate::trace::{Record, Value, bind_all, refs, replay};

/// The deltas where `mask` holds, with zeros like `values` for those that are absent.
fn chosen(deltas: &[Option<Value>], values: &[Value], mask: &[bool]) -> Vec<Value> {
    filled(masked(deltas, mask).cloned().collect(), masked(values, mask))
}

/// The derivative of a loop's body, with a seed for each carry that has a delta on any step; and
/// which carries those are.
fn settle(
    body: &Program,
    carries: usize,
    mode: Mode,
    seeds: &Deltas,
) -> Traced<(Arc<Derived>, Vec<bool>)> {
    let mut request = Request { mode, seeded: presence(seeds), with_outputs: true };
    loop {
        let derived = Derived::of(body, request.clone())?;
        if !grow(&mut request.seeded[..carries], &derived.present) {
            return Ok((derived, request.seeded[..carries].into()));
        }
    }
}

/// A loop's body that carries tangents too: its carry is the old one and then its tangents.
struct Dual<'a> {
    derived: Arc<Derived>,
    /// Which carries have tangents.
    moving: Vec<bool>,
    shared: &'a [Value],
    shared_tangents: &'a [Option<Value>],
    init: Vec<Value>,
}

impl<'a> Dual<'a> {
    fn new(
        body: &Program,
        (carries, xs): (usize, usize),
        operands: &'a [Value],
        tangents: &'a Deltas,
    ) -> Traced<Self> {
        let (derived, moving) = settle(body, carries, Mode::Forward, tangents)?;
        let init = [&operands[..carries], &chosen(tangents, operands, &moving)].concat();
        let (shared, shared_tangents) = (&operands[carries + xs..], &tangents[carries + xs..]);
        Ok(Self { derived, moving, shared, shared_tangents, init })
    }

    /// The next carry, and then the tangents of the `y`s that have one.
    fn step(&self, carry: &[Value], x: &[Value], dx: &[Value]) -> Vec<Value> {
        let (carry, d_carry) = carry.split_at(self.moving.len());
        let inputs = carry.iter().chain(x).chain(self.shared);
        let seeds = d_carry.iter().chain(dx).chain(self.shared_tangents.iter().flatten());
        let (outputs, deltas) = self.derived.run(inputs.chain(seeds));
        let dy = deltas[carry.len()..].iter().flatten().cloned().collect();
        [outputs[..carry.len()].to_vec(), chosen(&deltas, carry, &self.moving), dy].concat()
    }

    /// The tangents among the loop's results.
    fn tangents(&self, mut results: Vec<Value>) -> Deltas {
        let carries = self.moving.len();
        let present = [&self.moving, &self.derived.present[carries..]].concat();
        unmasked(results.drain(carries..), &present)
    }
}

pub fn while_forward(
    test: &Program,
    body: &Program,
    operands: &[Value],
    tangents: Deltas,
) -> Traced<Deltas> {
    let (carries, test) = (body.outputs.len(), &test.without_effects());
    let dual = Dual::new(body, (carries, 0), operands, &tangents)?;
    let results = untyped::while_loop(
        &dual.init,
        |carry| Ok(replay(test, &refs(carry[..carries].iter().chain(dual.shared))).remove(0)),
        |carry| Ok(dual.step(&carry, &[], &[])),
    );
    Ok(dual.tangents(results?))
}

pub fn scan_forward(scan: &Scan, operands: &[Value], tangents: Deltas) -> Traced<Deltas> {
    let dual = Dual::new(&scan.body, (scan.carries, scan.xs), operands, &tangents)?;
    let places = scan.carries..scan.carries + scan.xs;
    let xs = operands[places.clone()].iter().chain(tangents[places].iter().flatten());
    let xs: Vec<Value> = xs.cloned().collect();
    let results = untyped::scan(&dual.init, &xs, scan.length, scan.reverse, |carry, x| {
        Ok(dual.step(&carry, &x[..scan.xs], &x[scan.xs..]))
    });
    Ok(dual.tangents(results?))
}

/// Runs the scan again to save what each step's gradient needs, and then a scan the other way,
/// which carries the gradients of the carry and the running totals for what is shared.
pub fn scan_reverse(
    scan: &Arc<Scan>,
    record: &Record,
    wanted: &[bool],
    gradients: Deltas,
) -> Traced<Deltas> {
    let (carries, varying) = (scan.carries, scan.carries + scan.xs);
    let operands = &record.operands;
    let watched = [&record.op.reach(wanted)[..carries], &wanted[carries..]].concat();
    let (derived, moving) = settle(&scan.body, carries, Mode::Reverse(watched), &gradients)?;
    let (mut late, saved) = save(scan, &derived.staged.program, operands);
    let (moving, mut present) = (&moving[..], derived.present.clone());
    let products = sink_products(scan, &mut late, &mut present, saved.len() - varying);

    let totals = masked(&operands[varying..], &present[varying..]).map(|x| Value::zeros(x.ty()));
    let init: Vec<Value> = chosen(&gradients, operands, moving).into_iter().chain(totals).collect();
    let dys = gradients[carries..].iter().flatten();
    let xs: Vec<Value> = saved.iter().flatten().chain(dys).cloned().collect();
    let results = untyped::scan(&init, &xs, scan.length, !scan.reverse, |state, items| {
        let (d_carry, totals) = state.split_at(masked(0.., moving).count());
        let mut items = items.into_iter();
        let saved = unmasked(&mut items, &presence(&saved));
        // What was not saved is not read, and the zeros that stand in for it are dropped.
        let read =
            |(item, ty): (&Option<Value>, _)| item.clone().unwrap_or_else(|| Value::zeros(ty));
        let inputs: Vec<Value> =
            saved[..varying].iter().zip(late.input_types()).map(read).collect();
        let dy: Vec<Value> = items.collect();
        let all = (inputs.iter().chain(&operands[varying..]).chain(d_carry).chain(&dy))
            .chain(derived.staged.captures.iter().chain(saved[varying..].iter().flatten()));
        let mut outputs = replay(&late, &refs(all)).into_iter();
        let deltas = unmasked(&mut outputs, &present);
        let totals = totals.iter().zip(deltas[varying..].iter().flatten()).map(|(sum, d)| sum + d);
        let ys = deltas[carries..varying].iter().flatten().cloned().chain(outputs);
        Ok(chosen(&deltas, &inputs, moving).into_iter().chain(totals).chain(ys).collect())
    });

    let mut results = results?.into_iter();
    let d_init = unmasked(&mut results, moving);
    let d_shared = unmasked(&mut results, &present[varying..]);
    let mut deltas =
        [d_init, unmasked(&mut results, &present[carries..varying]), d_shared].concat();
    for ((place, dot), factors) in products.into_iter().zip(results.as_slice().chunks(2)) {
        deltas[place] = Some(factors[0].dot(&factors[1], dot));
    }
    Ok(deltas)
}

/// A weight's gradient is a product on each step, and their total is one large product, which is
/// much faster. So `late` gives the two factors of each, after its other outputs, in place of such
/// a delta, while their stacks fit [`MOST_STACKED_BYTES`]. Its last `saved` inputs are stacked already.
///
/// Gives the place of each, and the product for the stacked factors.
fn sink_products(
    scan: &Scan,
    late: &mut Program,
    present: &mut [bool],
    saved: usize,
) -> Vec<(usize, Dot)> {
    let (first, mut room) = (scan.carries + scan.xs, MOST_STACKED_BYTES);
    let stacked = [&late.inputs[..first], &late.inputs[late.inputs.len() - saved..]].concat();
    let (mut products, mut factors) = (Vec::new(), Vec::<Var>::new());
    let mut places = masked(0.., present).collect::<Vec<usize>>().into_iter();
    late.outputs.retain(|&var| {
        let place = places.next().expect("a delta per output");
        let step = late.steps.iter().find(|step| place >= first && step.results.start == var);
        let Some(Step { op: Op::Dot(dot), operands, .. }) = step else { return true };
        let new = operands.iter().filter(|var| !stacked.contains(var) && !factors.contains(var));
        let bytes: usize = new.map(|&var| late.types[var].bytes()).sum();
        let Some(left) = room.checked_sub(bytes.saturating_mul(scan.length)) else { return true };
        room = left;
        let mut dot = Dot::clone(dot).shifted(0).shifted(1);
        dot.contract.iter_mut().for_each(|axes| axes.insert(0, 0));
        products.push((place, dot));
        factors.extend(operands);
        present[place] = false;
        false
    });
    late.outputs.append(&mut factors);
    products
}

/// Cuts `both`, a step and its gradient, where the seeds come in, and runs the first half.
///
/// Gives the second half, and stacked over the steps: the carries and the `xs` if it reads them,
/// then the rest of what it needs.
fn save(scan: &Arc<Scan>, both: &Program, operands: &[Value]) -> (Program, Deltas) {
    let outputs = scan.body.outputs.len();
    let split = both.split(|input| input < operands.len(), outputs);
    let (mut body, reads) = (split.early, &split.reads[..scan.carries + scan.xs]);
    let carries: Vec<_> = masked(body.inputs.iter().copied(), &reads[..scan.carries]).collect();
    body.outputs.splice(outputs..outputs, carries);
    let saving = Scan { body: Arc::new(body), extends: Some(scan.clone()), ..**scan };
    let mut stacked =
        bind_all(Op::Scan(Arc::new(saving)), &refs(operands)).into_iter().skip(outputs);

    let mut saved = unmasked(&mut stacked, &reads[..scan.carries]);
    let xs = operands.iter().zip(reads).skip(scan.carries);
    saved.extend(xs.map(|(x, &read)| read.then(|| x.clone())));
    saved.extend(stacked.map(Some));
    (split.late, saved)
}
