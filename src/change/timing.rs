//! How long a release that restarts containers would take each way, and what `InPlaceIfFaster` makes of that.

use std::{fmt, sync::Arc};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::{
    api::{DrivenBy, Duration, Mode, ModeChoice, StartTimes},
    snapshot::WorkloadContext,
    template::items,
    view::{Kind, OwnStrategy, Pod, health},
};

/// What the kubelet and Pitstop take for a turn, and for the first pull. It is rounded up, so a close call replaces.
const OVERHEAD: SignedDuration = SignedDuration::from_secs(2);
/// What a new pod takes at least, and one that is deleted. Its times are in whole seconds.
const LEAST: SignedDuration = SignedDuration::from_secs(1);

/// A pod that turned Ready later than this has been unready in between.
const LONGEST_START: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    pub replacing: Duration,
    pub in_place: Duration,
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "new pods take about {} in all, and restarts in place about {}",
            self.replacing, self.in_place
        )
    }
}

/// By the pods, or as it was `earlier` where none of them shows it. The median leaves out the odd pod that has been unready since.
pub fn start_times(pods: &[Arc<Pod>], earlier: Option<StartTimes>) -> Option<StartTimes> {
    let is_new = |pod: &Pod| pod.turn.is_none() && pod.restarts() == 0;
    let was_restarted = |pod: &Pod| {
        pod.turn.as_ref().is_some_and(|it| it.sidecar.is_none())
            && health::patched(pod).next().is_some()
            && health::patched(pod).all(|(it, _)| !health::has_crashed(pod, it))
    };
    let started =
        |pod: &Pod| pod.long_running_containers().filter_map(|it| it.state.running_since).max();
    let median = |counts: &dyn Fn(&Pod) -> bool, from: &dyn Fn(&Pod) -> _| {
        let ready = pods.iter().filter(|pod| pod.is_live() && pod.ready && counts(pod));
        let times =
            ready.filter_map(|pod| Some(pod.ready_since?.duration_since(from(pod)?).as_secs()));
        let mut times = Vec::from_iter(times.filter(|it| *it < LONGEST_START.as_secs()));
        let middle = times.len().checked_sub(1)? / 2;
        let seconds = *times.select_nth_unstable(middle).1;
        Some(Duration(SignedDuration::from_secs(seconds.max(0))))
    };
    Some(StartTimes {
        new_pod: median(&is_new, &|pod| pod.meta.created).or(earlier.map(|it| it.new_pod))?,
        first_start: median(&is_new, &started).or(earlier.map(|it| it.first_start))?,
        restart: median(&was_restarted, &started).or(earlier.and_then(|it| it.restart)),
    })
}

impl WorkloadContext {
    /// Under the `Manual` trigger, the user chooses.
    pub fn chooses_the_faster(&self) -> bool {
        self.policy.as_ref().is_some_and(|it| it.spec.mode == Mode::InPlaceIfFaster)
            && !self.is_manual()
    }

    /// For the release under way, or else for the next.
    pub fn choice(&self, pods: &[Arc<Pod>]) -> Option<ModeChoice> {
        if !self.chooses_the_faster() {
            return None;
        }
        let is_under_way = self.stored_driven_by() != DrivenBy::Nobody;
        let stored = self.stored().filter(|it| {
            is_under_way && it.versions.target.as_ref() == self.target().map(|it| &it.id)
        });
        if let Some(choice) = stored.and_then(|it| it.findings.choice.clone()) {
            return Some(choice);
        }
        let (replaces, why) = match (self.holding(), self.estimate(pods)) {
            (Some(what), _) => (false, format!("they hold {what}")),
            (None, Some(it)) => (it.replacing.0 <= it.in_place.0, it.to_string()),
            (None, None) => (true, "no new pod has shown yet how long one takes".into()),
        };
        Some(ModeChoice { replaces, why: format!("the mode is InPlaceIfFaster, and {why}") })
    }

    /// What a new pod might have to wait for, or not get at all.
    fn holding(&self) -> Option<&'static str> {
        let (template, spec) = (self.target_template(), &self.target_template().json()["spec"]);
        let is_claim = |it: &serde_json::Value| {
            !(it["persistentVolumeClaim"].is_null() && it["ephemeral"].is_null())
        };
        let limits =
            template.containers().filter_map(|it| it.json["resources"]["limits"].as_object());
        if self.workload.claims_volumes || items(&spec["volumes"]).any(is_claim) {
            Some("a volume claim")
        } else if limits
            .flatten()
            .any(|(name, amount)| name.contains('/') && *amount != "0" && *amount != 0)
            || items(&spec["resourceClaims"]).next().is_some()
        {
            Some("a device")
        } else {
            None
        }
    }

    /// The ledger's times come first, since a review has to agree with the leader and does not read the pods.
    pub fn estimate(&self, pods: &[Arc<Pod>]) -> Option<Estimate> {
        let times =
            self.stored().and_then(|it| it.start_times).or_else(|| start_times(pods, None))?;
        let (workload, template) = (&self.workload, self.target_template().json());
        let (pod, new_pod) = (Pod::deserialize(&**template).ok()?, times.new_pod.0.max(LEAST));
        let sleep = pod.pre_stop_sleep(|_| true);
        let in_waves = |at_once: usize, each: SignedDuration| {
            let waves = workload.replicas.div_ceil(at_once.max(1));
            (each + workload.min_ready).saturating_mul(waves.try_into().unwrap_or(i32::MAX))
        };

        let at_once = if self.steers_replacements(false) {
            self.max_unavailable_with_surge() + self.max_surge()
        } else {
            workload.max_unavailable() + workload.max_surge()
        };
        let overlaps =
            workload.kind == Kind::Deployment && workload.strategy != OwnStrategy::Recreate;
        let replacing = in_waves(at_once, if overlaps { new_pod } else { sleep + LEAST + new_pod });

        // Until a restart has shown otherwise, only what it finds in an `emptyDir` can make it quicker than a first start.
        let keeps_files = items(&template["spec"]["volumes"]).any(|it| !it["emptyDir"].is_null());
        let restart = times.restart.or((!keeps_files).then_some(times.first_start)).map(|it| it.0);
        let has_service = self.balancers.sending_to(&workload.pod_labels).is_some();
        let drain =
            self.policy.as_ref()?.spec.drain.wait_for(has_service, SignedDuration::ZERO, sleep);
        let turn = drain + sleep + OVERHEAD + restart.unwrap_or_default();
        let once = [
            (true, OVERHEAD),
            (self.stand_in_surge() > 0, new_pod),
            (
                pod.long_running_containers().any(|it| !it.has_readiness_probe),
                health::UNPROBED_PROOF,
            ),
        ];
        let once: SignedDuration = once.into_iter().filter(|it| it.0).map(|it| it.1).sum();
        let in_place = in_waves(self.max_unavailable_with_surge() + self.stand_in_surge(), turn)
            .saturating_add(once);
        Some(Estimate { replacing: Duration(replacing), in_place: Duration(in_place) })
    }
}
