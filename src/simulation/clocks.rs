//! The clocks of a replica and of the nodes, beside the API server's.

use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::world::NAMESPACE;
use crate::{
    snapshot::{Object, Resource, Snapshot},
    view::{CLOCK_SAMPLES, clock_offset},
};

#[derive(Clone, Copy, Default)]
pub struct Clocks {
    /// How far the replica's is off, once it has asked the API server.
    pub error: SignedDuration,
    /// The seed of the nodes' errors.
    nodes: Option<u64>,
}

/// Up to five minutes, or too little to be noticed.
fn skew(rng: &mut Rng) -> SignedDuration {
    let most = if rng.u8(..4) == 0 { 2_000 } else { 300_000 };
    SignedDuration::from_millis(rng.i64(-most..=most))
}

impl Clocks {
    pub fn wrong(nodes: u64, rng: &mut Rng, now: Timestamp) -> Self {
        let (skew, first) = (skew(rng), now + SignedDuration::from_millis(rng.i64(0..1000)));
        let calls = (0..=CLOCK_SAMPLES.0).map(|index| first + CLOCK_SAMPLES.1 * index as i32);
        let offset = calls.fold(SignedDuration::ZERO, |offset, at| {
            clock_offset(
                offset,
                at + skew..at + skew,
                Timestamp::from_second(at.as_second()).unwrap(),
            )
        });
        Self { error: skew + offset, nodes: Some(nodes) }
    }

    /// The object as the replica keeps it. `now` is the API server's time.
    pub fn observed(&self, known: &Snapshot, mut object: Object, now: Timestamp) -> Object {
        if let Object::Pod(pod) = &mut object {
            let (earlier, pod) =
                (known.get(Resource::Pods, NAMESPACE, &pod.meta.name), Arc::make_mut(pod));
            if let Some((seed, node)) = self.nodes.zip(pod.node.as_ref()) {
                let skew =
                    skew(&mut Rng::with_seed(seed ^ node.bytes().map(u64::from).sum::<u64>()));
                pod.reported_times().for_each(|at| *at += skew);
            }
            pod.observe(earlier.cloned().and_then(Object::into_pod).as_deref(), now + self.error);
        }
        object
    }
}
