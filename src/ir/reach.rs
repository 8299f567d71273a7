//! Which results of an op a derivative can reach, and so which of them a tape must track.
//!
//! The answer may say too much and never too little: a result that it leaves out is a constant.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::{Op, Program, Unary};
use crate::sync::lock;

impl Op {
    /// Whether no derivative crosses it, being a stop or a step function.
    pub fn is_flat(&self) -> bool {
        matches!(self, Self::StopGradient | Self::Unary(Unary::Sign | Unary::Floor | Unary::Round))
    }

    /// Whether its derivative is that of its programs, so that [`Self::reach`] has an answer.
    /// `Custom` is not such, since a user's rule can give a derivative where the program has none.
    pub fn is_transparent(&self) -> bool {
        use Op::*;
        matches!(self, Call(_) | Checkpoint(_) | Cond(_) | While { .. } | Scan(_))
    }

    /// Which results of a transparent op vary with the `marked` operands. A loop's carry counts if
    /// it does so on any step.
    pub fn reach(&self, marked: &[bool]) -> Vec<bool> {
        match self {
            Self::Call(body) | Self::Checkpoint(body) => body.reach(marked),
            Self::Cond([on_true, on_false]) => {
                let mut reached = on_true.reach(&marked[1..]);
                grow(&mut reached, &on_false.reach(&marked[1..]));
                reached
            }
            Self::While { body, .. } => body.reach_in_loop(body.outputs.len(), marked),
            Self::Scan(scan) => scan.body.reach_in_loop(scan.carries, marked),
            _ => unreachable!("the op is transparent"),
        }
    }
}

impl Program {
    /// Which outputs vary with the `marked` inputs. It is kept, since each call under a tape asks.
    fn reach(&self, marked: &[bool]) -> Vec<bool> {
        let memo = self.memo::<Mutex<FxHashMap<Vec<bool>, Vec<bool>>>>();
        if let Some(reached) = lock(&memo).get(marked) {
            return reached.clone();
        }
        let mut varies = vec![false; self.types.len()];
        self.inputs.iter().zip(marked).for_each(|(&var, &marked)| varies[var] = marked);
        for step in self.steps.iter().filter(|step| !step.op.is_flat()) {
            let operands: Vec<bool> = step.operands.iter().map(|&var| varies[var]).collect();
            let results = match step.op.is_transparent() {
                true => step.op.reach(&operands),
                false => vec![operands.contains(&true); step.results.len()],
            };
            for (var, reached) in step.results.clone().zip(results) {
                varies[var] = reached && self.types[var].dtype.is_float();
            }
        }
        let reached: Vec<bool> = self.outputs.iter().map(|&var| varies[var]).collect();
        lock(&memo).insert(marked.into(), reached.clone());
        reached
    }

    fn reach_in_loop(&self, carries: usize, marked: &[bool]) -> Vec<bool> {
        let mut marked = marked.to_vec();
        loop {
            let mut reached = self.reach(&marked);
            if !grow(&mut marked[..carries], &reached) {
                reached[..carries].copy_from_slice(&marked[..carries]);
                return reached;
            }
        }
    }
}

/// Marks in `mask` what `more` marks, and says whether that was news.
pub fn grow(mask: &mut [bool], more: &[bool]) -> bool {
    mask.iter_mut().zip(more).fold(false, |grew, (old, &new)| {
        let news = new && !*old;
        *old |= new;
        grew || news
    })
}
