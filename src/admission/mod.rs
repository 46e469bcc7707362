//! From a review and a view of the cluster to a verdict. A review changes nothing, so a forged or repeated one is harmless.

mod answer;
mod custom;
mod echo;
mod envelope;
mod freshness;
mod patch;
mod pod_create;
mod pod_delete;
mod pod_update;
mod replica_set;
mod request;
mod spec;
mod steering;
mod unconfirmed;
mod verdict;
mod view;

pub use answer::Answer;
pub use envelope::Envelope;
pub use freshness::{Freshness, LiveRead};
#[cfg(test)]
pub use patch::render;
pub use request::{Action, Hook, Request};
pub use unconfirmed::review_unconfirmed;
pub use verdict::Verdict;
#[cfg(test)]
pub use verdict::{Denial, Patch};
pub use view::View;

#[derive(Debug)]
pub enum Decision {
    Verdict(Verdict),
    /// Review again with a view that is at least this fresh.
    ReadLive(LiveRead),
}

impl Decision {
    /// For a review of a live view, which asks for nothing more.
    pub fn or_allow(self) -> Verdict {
        match self {
            Self::Verdict(verdict) => verdict,
            Self::ReadLive(_) => Verdict::allow(),
        }
    }
}

pub fn review(hook: Hook, request: &Request, view: &View) -> Decision {
    let outcome = match (hook, &request.action) {
        (Hook::MutateFirst | Hook::Mutate, Action::CreatePod(pod)) => {
            pod_create::review(hook, request, pod, view)
        }
        (Hook::Validate, Action::CreatePod(_)) => Ok(echo::review(request, view)),
        (Hook::Mutate, Action::UpdatePod { old, new }) => pod_update::add_record(old, new, view),
        (Hook::Validate, Action::UpdatePod { old, new }) => {
            pod_update::gate(request, old, new, view)
        }
        (Hook::Validate, Action::DeletePod { pod, plain }) => {
            pod_delete::review(request, pod, *plain, view)
        }
        (Hook::Mutate, Action::WriteReplicaSet { old, new }) => {
            replica_set::review(request, old.as_deref(), new, view)
        }
        (Hook::Validate, Action::WriteReplicaSet { old, new }) => {
            replica_set::confirm(request, old.as_deref(), new, view)
        }
        (Hook::Mutate, Action::WriteWorkload { old: Some(old), new }) if !new.kind.is_native() => {
            custom::hold(request, old, new, view)
        }
        (Hook::Validate, Action::WriteWorkload { old, new }) if !new.kind.is_native() => {
            Ok(custom::validate(old.as_deref(), new))
        }
        (Hook::Validate, Action::WriteWorkload { old, new }) => {
            spec::review_workload(old.as_deref(), new, view)
        }
        (Hook::Mutate, Action::WritePolicy { old, new }) => Ok(steering::note(
            old.as_ref().map(|it| &it.steering),
            &new.steering,
            &request.user,
            view.now,
        )),
        (Hook::Mutate, Action::WriteSidecar { old, new }) => Ok(steering::note(
            old.as_ref().map(|it| &it.steering),
            &new.steering,
            &request.user,
            view.now,
        )),
        (Hook::Validate, Action::DeletePolicy(policy)) => Ok(steering::review_deletion(policy)),
        (Hook::Validate, Action::WritePolicy { old, new }) => {
            spec::review_policy(old.as_deref(), new, view)
        }
        (Hook::Validate, Action::WriteClusterPolicy(new)) => {
            Ok(spec::review_cluster_policy(new, view))
        }
        (Hook::Validate, Action::WriteSidecar { old, new }) => {
            spec::review_sidecar(old.as_deref(), new, view)
        }
        (Hook::Validate, Action::DeleteReplicaSet(set)) => replica_set::keep(request, set, view),
        (Hook::Validate, Action::WriteTooLarge { kind, meta }) => {
            Ok(spec::review_too_large(*kind, meta, view))
        }
        _ => Ok(Verdict::allow()),
    };
    outcome.map_or_else(Decision::ReadLive, Decision::Verdict)
}
