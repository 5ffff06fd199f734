//! Decides whether the iterations of a loop may run in any order.
//!
//! First the accesses to each carried value are collected. Then each pair that includes a write is
//! either shown to touch different places in different iterations, or is two accumulations by one
//! operator.

mod accesses;
mod equations;
mod overlap;
mod patterns;

use crate::{Binary, Builder, Loop, Value};

/// How the iterations share one carried value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// No iteration touches a place that another writes, so all can work on one copy.
    Disjoint,
    /// It is only accumulated into, so each thread can start from the identity of this operator.
    Accumulated(Binary),
    /// Some places are accumulated into by several iterations, and others are used otherwise.
    Mixed,
}

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    /// `Add` stands for subtraction too.
    Accumulate(Binary),
}

/// Two accesses that may touch one place in different iterations. They may be the same access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// A position in [`Loop::initial`].
    pub carried: usize,
    /// What each does, and the value that its instruction defines, which a check or a print lacks.
    /// The first is never a read.
    pub accesses: [(Use, Option<Value>); 2],
}

/// Tests a loop whose region `builder` has just closed; the builder is left as it was.
///
/// Only the carried values are examined. An exit, a print or an extern is the caller's concern.
pub fn test(builder: &mut Builder, repeat: &Loop) -> Result<Vec<Sharing>, Conflict> {
    let found = accesses::collect(builder, repeat);
    let mut prover = overlap::Prover::new(builder, repeat);
    let sharing = found.iter().enumerate().map(|(carried, accesses)| {
        let mut shared = None;
        for first in accesses.iter().filter(|access| access.usage != Use::Read) {
            // Reads first, since they tell the user more than a write that meets itself.
            let (reads, writes): (Vec<_>, Vec<_>) =
                accesses.iter().partition(|a| a.usage == Use::Read);
            for second in reads.into_iter().chain(writes) {
                match first.usage {
                    Use::Accumulate(op) if second.usage == first.usage => {
                        shared = shared.or_else(|| prover.may_meet(first, second).then_some(op));
                    }
                    _ if prover.may_meet(first, second) => {
                        let accesses = [first, second].map(|access| (access.usage, access.by));
                        return Err(Conflict { carried, accesses });
                    }
                    _ => {}
                }
            }
        }
        Ok(shared.map_or(Sharing::Disjoint, |op| {
            let alike = accesses.iter().all(|access| access.usage == Use::Accumulate(op));
            if alike { Sharing::Accumulated(op) } else { Sharing::Mixed }
        }))
    });
    sharing.collect()
}
