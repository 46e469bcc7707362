//! A workload's answers to the engine.

use std::{collections::BTreeSet, ops::ControlFlow};

use jiff::SignedDuration;

use super::{
    change,
    edit::strays,
    fallback,
    method::{Method, keeping_their_image},
    new_pod,
    pods::Pods,
    preview, rerun, stand_ins,
};
use crate::{
    api::{Duty, Grant},
    rollout::{
        engine::{
            Intent, Member, Mode, Room, Source, Task, Wait,
            record::{Restart, restart},
        },
        write::{Images, PodWrite},
    },
    view::{Gate, Kind, Pod, Record, Turn, health},
};

impl Pods<'_> {
    /// How many pods may go at once.
    pub fn with_stand_ins(&self) -> usize {
        (self.budget + self.surge).max(1)
    }

    /// No pod is Ready, and those that have the target have had time to start and do not fail.
    fn awaits_a_quorum(&self) -> bool {
        let input = &self.input;
        let is_waiting = |Member { pod, .. }: &Member| {
            let since = pod.meta.created.max(pod.record.as_ref().map(|record| record.at));
            let allowed = health::startup_allowance(pod);
            pod.trouble().is_none() && since.is_some_and(|at| input.clock.elapsed(at, allowed))
        };
        let upgraded = || input.kept().filter(|it| !it.is_old());
        input.kept().all(|it| !it.pod.healthy) && upgraded().any(is_waiting)
    }

    /// The SidecarUpgrade may be gone, or only too new for the cache. So its grant ends on the pod, where
    /// another driver might use it.
    fn end_of_orphaned_grant(&self, pod: &Pod) -> Option<PodWrite> {
        let grant = self.context.stored()?.sidecar_turns.get(&pod.meta.uid)?;
        let is_kept_up = self.context.sidecars.iter().any(|it| it.meta.name == grant.upgrade);
        if is_kept_up || pod.has_ended(grant.serial) || pod.open_turn().is_some() {
            return None;
        }
        let turn =
            Turn { serial: grant.serial, ..pod.turn.as_deref().cloned().unwrap_or_default() };
        Some(PodWrite::Mark { turn: Some(turn), gate_open: None, rehearsal: None })
    }

    /// As the ledger should have it.
    pub fn grant(&self, member: &Member, intent: Intent) -> Grant {
        let detail = self.detail(member);
        // A record is only an annotation, so it cannot by itself have a successor start on some earlier revision.
        let is_vouched_for = detail.revision == self.target_id()
            || member.copy.is_some_and(|turn| Some(&*turn.revision) == detail.revision);
        let revision = match (intent, detail.grant) {
            // It keeps its revision until the turn has ended on the pod, where another driver might use it.
            (Intent::Finish, Some(grant)) => return grant.clone(),
            (Intent::Finish, None) if is_vouched_for => detail.revision,
            (Intent::Finish, None) => detail.known_as,
            _ => self.target_id(),
        };
        Grant {
            pod: member.name.to_string(),
            serial: member.serial,
            revision: revision.unwrap_or_default().into(),
            replaces: member.is_replaced() || self.input.is_manual,
            owner: member.pod.meta.owner.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
        }
    }
}

impl Source for Pods<'_> {
    /// As if the stand-ins were there. A pod then waits for its own.
    fn room(&self) -> Room {
        let (workload, input) = (&self.context.workload, &self.input);
        let allowed =
            if workload.surges_per_node() { workload.max_surge() } else { self.with_stand_ins() };
        let down = input.kept().filter(|it| it.uses_budget()).count();
        let all = allowed as i64 - (down + input.missing.max(self.vacated.len())) as i64;
        Room { all, groups: vec![all] }
    }

    /// A replacement may land on another node, but a pull here still proves that its images exist.
    fn images(&self, member: &Member) -> Images {
        let (context, pod) = (self.context, member.pod);
        let source = self.detail(member).revision.and_then(|id| context.template(id));
        let is_new = |name: &str, image: &str| match self.method(member) {
            None => false,
            Some(Method::Replace(_)) => {
                source.as_ref().is_none_or(|it| it.image(name) != Some(image))
            }
            Some(Method::InPlace(change)) => {
                let is_left =
                    |it: &Record| it.images_left.contains(name) && !it.restarts_left.contains(name);
                pod.record.as_deref().is_some_and(is_left)
                    || strays(context, pod).any(|stray| stray == name)
                    || change
                        .images
                        .iter()
                        .chain(&change.init_images)
                        .any(|changed| changed == name)
            }
        };
        let template = context.target_template();
        let images =
            template.containers().filter_map(|it| Some((it.name, template.image(it.name)?)));
        let lacking = images.filter(|(name, image)| {
            is_new(name, image)
                && context.claim(pod, name).is_none_or(|claim| claim.image.is_none())
                && pod.container(name).is_none_or(|container| !container.has_image(image))
        });
        let change = self.method(member).and_then(Method::in_place);
        let keeping = change.into_iter().flat_map(|change| keeping_their_image(pod, change));
        let unproven = keeping.filter(|it| pod.has_foreign_digest(it)).filter_map(|it| {
            let Restart::As(image) = restart(pod, it, self.input.clock) else { return None };
            Some((it.name.to_string(), image))
        });
        let following =
            change.into_iter().flat_map(|it| new_pod::following_a_tag(context, pod, it));
        let tags = following.map(|it| (it.name.to_string(), it.image.to_string()));
        let lacking = lacking.map(|(name, image)| (name.into(), image.into()));
        lacking.chain(unproven).chain(tags).collect()
    }

    fn pull_secrets(&self) -> Vec<String> {
        let secrets = self.context.target_template().json()["spec"]["imagePullSecrets"].as_array();
        let own = secrets.into_iter().flatten().filter_map(|it| it["name"].as_str());
        let previews = self.sources.keys().filter_map(|id| self.preview((*id)?));
        let added = previews.flat_map(|it| &it.pull_secrets).map(String::as_str);
        BTreeSet::from_iter(own.chain(added)).into_iter().map(Into::into).collect()
    }

    /// Pods that surge are the workload's own risk, and successors that are still to be created count already.
    fn most_at_risk(&self) -> Option<usize> {
        let (input, budget) = (&self.input, self.budget);
        let most = if self.surge == 0 && self.awaits_a_quorum() {
            // As many as Kubernetes would give it to.
            let workload = &self.context.workload;
            let native = workload.max_unavailable() + workload.max_surge();
            if workload.kind == Kind::DaemonSet { input.size } else { native.max(budget).max(1) }
        } else if self.surge > 0 {
            // A stand-in of an earlier target keeps one of this from being created.
            budget + self.stand_ins(Duty::Covering).filter(|it| !it.is_stand_in).count()
        } else {
            let surplus = input.kept().count().saturating_sub(input.size);
            (budget + surplus.min(input.max_surge)).max(1)
        };
        // Any place that a Deployment has empty may pass to the target.
        let is_deployment = self.context.workload.kind == Kind::Deployment;
        Some(most.saturating_sub(if is_deployment {
            input.missing
        } else {
            self.successors_to_come()
        }))
    }

    fn first_to_wait(&self, chosen: &[&Member]) -> Option<(usize, Wait)> {
        if let Some(why) = self.failed_trial()
            && let Some(place) = chosen.iter().position(|member| !member.is_granted_target)
        {
            let why = format!("the release is bad, since {why}; undo it, or apply a new template");
            return Some((place, Wait::Failed(why)));
        }
        if self.awaits_termination(None) && chosen.first().is_some_and(|it| !it.in_turn()) {
            return Some((0, Wait::For("waiting for a pod to finish terminating".into())));
        }
        let mut places = chosen.iter().enumerate();
        let unseen = places.find_map(|(place, member)| Some((place, preview::wait(self, member)?)));
        let waits = unseen.into_iter().chain(stand_ins::first_uncovered(self, chosen));
        waits.chain(self.first_out_of_line(chosen)).min_by_key(|(place, _)| *place)
    }

    fn is_grant_stored(&self, member: &Member) -> bool {
        self.detail(member).grant == Some(&self.grant(member, Intent::Start))
    }

    fn copy(&self, member: &Member, open: bool) -> Turn {
        let grant = self.grant(member, if open { Intent::Start } else { Intent::Finish });
        Turn {
            open,
            serial: grant.serial,
            revision: grant.revision.into(),
            workload_version: self.context.workload.meta.version,
            abort_version: self
                .context
                .aborted()
                .and(self.context.ledger.as_ref())
                .map(|it| it.meta.version)
                .unwrap_or_default(),
            ..Turn::default()
        }
    }

    fn task(&self, member: &Member) -> Task {
        change::task(self, member)
    }

    fn rest_of_change(&self, member: &Member, mode: Mode) -> ControlFlow<Option<PodWrite>> {
        change::rest(self, member, mode)
    }

    fn trouble(&self, member: &Member) -> Option<String> {
        rerun::trouble(self, member)
    }

    fn patience(&self, member: &Member) -> SignedDuration {
        fallback::start_patience(
            self,
            member,
            self.context.policy.as_ref().map(|it| it.spec.fallback.wait()).unwrap_or_default(),
        )
    }

    fn upkeep(&self, member: &Member) -> Option<PodWrite> {
        let pod = member.pod;
        // It was drained as a stand-in, and is an ordinary pod again.
        let is_left_drained = pod.gate == Gate::Closed
            && pod.open_turn().is_none()
            && self.detail(member).duty != Some(Duty::Leaving);
        if is_left_drained || pod.has_orphaned_turn(&self.context.sidecars) {
            return PodWrite::reopening(pod);
        }
        self.end_of_orphaned_grant(pod)
            .or_else(|| change::give_up(self, member))
            .or_else(|| change::pending_reload(self, member))
            .or_else(|| self.note_stale_checksums(member))
    }

    fn is_foreign(&self, pod: &Pod, container: &str) -> bool {
        self.context.claim(pod, container).is_some()
    }

    fn why_replaced(&self, member: &Member) -> Option<String> {
        self.method(member)?.cause().map(ToString::to_string)
    }

    fn idle_message(&self) -> &'static str {
        "waiting for the workload's controller"
    }
}
