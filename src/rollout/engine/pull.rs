//! Pre-pull. The kubelet stops a container before it pulls the next image, so a pod is touched only once a
//! puller pod has fetched the images to its node.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use jiff::SignedDuration;
use serde_json::json;

use super::{
    input::{Input, PullNeeds, Wait},
    member::Member,
    queue::Queue,
};
use crate::{
    api::{Pull, PullFailure, Pulls, marks},
    change::Images,
    rollout::write::{PodWrite, Write},
    snapshot::Refusal,
    template::{Role, fingerprint, repository_digest},
    view::{
        Clock, ContainerState, Pod,
        health::{is_broken, is_pull_failure},
    },
};

pub const PULLER_CONTAINER: &str = "pull-";
/// For one rollout, which is also how many nodes it pulls ahead.
const MOST_PULLERS: usize = 10;
const RETRY: SignedDuration = SignedDuration::from_secs(15);
/// A slow pull shows only as `ContainerCreating`.
const DEADLINE: SignedDuration = SignedDuration::from_mins(15);
const INJECTED_INIT_DEADLINE: SignedDuration = SignedDuration::from_mins(1);

struct Context<'s, 'a> {
    input: &'s Input<'a>,
    needs: &'s PullNeeds,
    images: &'s dyn Fn(&Member) -> Images,
    /// A pull that cannot be tried blocks.
    is_required: bool,
}

#[derive(Default)]
pub struct Pulling {
    pub record: Pulls,
    pub writes: Vec<Write>,
    /// How many of the chosen pods, from the front, may go on.
    pub cleared: usize,
    /// What the next one waits for.
    pub wait: Option<Wait>,
    pub warning: Option<String>,
}

fn whereabouts(pod: &Pod) -> Option<(&str, &str)> {
    pod.scheduled.then_some((&pod.meta.namespace, pod.node.as_deref()?))
}

/// Also cuts the queue's chosen pods down to those whose node has the images.
pub fn pre_pull(input: &Input, needs: &PullNeeds, queue: &mut Queue) -> Pulling {
    let settings = input.spec.pre_pull;
    let images = &|member: &Member| input.images(member);
    let context = Context { input, needs, images, is_required: settings.required == Some(true) };
    if !settings.is_enabled() || !input.goal.exists() {
        return pull(&context, &[], 0);
    }
    if queue.order.is_empty() {
        let members = Vec::from_iter(needs.beside.iter().enumerate().map(|(at, (pod, _))| {
            let name = if pod.meta.name.is_empty() { "*" } else { &pod.meta.name };
            Member {
                name: format!("{}/{name}", pod.meta.namespace).into(),
                ..Member::new(pod, at, input.seen.nodes, false, input.clock)
            }
        }));
        let images = &|member: &Member| needs.beside[member.index].1.clone();
        return pull(
            &Context { is_required: true, images, ..context },
            &Vec::from_iter(&members),
            members.len(),
        );
    }
    let ahead = input.places_in(queue.chosen());
    let behind = queue.candidates().iter().copied().filter(|member| ahead[member.index].is_none());
    let pulling = pull(&context, &Vec::from_iter(queue.chosen().chain(behind)), queue.cleared);
    queue.cleared = pulling.cleared;
    pulling
}

/// `line` is in upgrade order, and its first `chosen` pods could go now.
fn pull(context: &Context, line: &[&Member], chosen: usize) -> Pulling {
    let Context { input, needs, .. } = *context;
    let stored = input.goal.pulls.cloned().unwrap_or_default();
    let needed: HashSet<_> = line.iter().filter_map(|it| whereabouts(it.pod)).collect();
    let mut pulling = Pulling { record: stored.clone(), cleared: chosen, ..Pulling::default() };
    // A pull that has served is forgotten with its pod's grant, which saves a write.
    let in_turn = input.members.iter().filter(|member| member.in_turn());
    let in_use: HashSet<_> = in_turn.filter_map(|it| whereabouts(it.pod)).collect();
    pulling.record.retain(|slot, pull| {
        let is_kept = |it| needed.contains(&it) || (pull.failure.is_none() && in_use.contains(&it));
        slot.split_once('/').is_some_and(is_kept)
    });

    let (mut wanted, mut served) = (BTreeSet::new(), BTreeSet::new());
    for member @ Member { pod, .. } in line.iter().take(chosen + MOST_PULLERS) {
        if served.len() == MOST_PULLERS || whereabouts(pod).is_none_or(|it| served.contains(&it)) {
            continue;
        }
        if let Some((slot, missing)) = missing(&pulling.record, pod, (context.images)(member)) {
            served.extend(whereabouts(pod));
            wanted.extend(serve(context, pod, slot, missing, &mut pulling));
        }
    }
    // A pending pod stops `kubectl drain`, so none is left lying about.
    let spent = input
        .seen
        .pullers
        .iter()
        .filter(|it| !wanted.contains(&it.meta.name) && !it.meta.terminating);
    pulling.writes.extend(spent.map(|puller| PodWrite::Delete.to(puller)));

    let upgraded = || input.kept().filter(|member| !member.is_old());
    let is_proven = needs.is_proven
        || pulling.record.values().any(|pull| !pull.images.is_empty())
        || (chosen > 0 && upgraded().any(|member| !member.uses_budget()));
    // Only what is stored clears a pod, since the puller that proves it is about to go.
    let failed_anywhere = || {
        let mut failures = stored.values().filter_map(|pull| pull.failure.as_ref());
        let failure = failures.find(|it| it.tried && !is_proven)?;
        Some(Wait::Failed(format!("an image cannot be pulled: {}", failure.message)))
    };
    for (index, member @ Member { pod, name, .. }) in line.iter().take(chosen).enumerate() {
        let (node, images) = (pod.node.as_deref().unwrap_or_default(), (context.images)(member));
        let is_unplaced = !pod.scheduled && !images.is_empty() && !is_proven && !needed.is_empty();
        let lacking = missing(&stored, pod, images);
        let wait = match lacking.as_ref().and_then(|(slot, _)| stored.get(slot)?.failure.as_ref()) {
            // A pod with no node yet relies on the others' pulls.
            _ if is_unplaced => failed_anywhere()
                .unwrap_or(Wait::For(format!("pulling images elsewhere for pod {name:?}"))),
            None if lacking.is_none() => continue,
            None => Wait::For(format!("pulling images to node {node:?} for pod {name:?}")),
            // It has nothing to lose, and may be holding what another pod needs.
            Some(_) if !member.is_proven && !member.is_serving() && is_broken(pod, input.clock) => {
                continue;
            }
            Some(PullFailure { tried: true, message, .. }) => Wait::Failed(format!(
                "node {node:?} cannot pull an image for pod {name:?}: {message}"
            )),
            Some(PullFailure { message, .. }) => {
                let untried = format!("pre-pull could not be tried for pod {name:?}: {message}");
                if context.is_required {
                    Wait::Failed(untried)
                } else if let Some(failed) = failed_anywhere() {
                    failed
                } else {
                    pulling.warning = Some(format!(
                        "going on without it, one pod at a time until one runs, because {untried}"
                    ));
                    if is_proven || (index == 0 && !upgraded().any(Member::uses_budget)) {
                        continue;
                    }
                    Wait::For(untried)
                }
            }
        };
        (pulling.cleared, pulling.wait) = (index, Some(wait));
        break;
    }
    pulling
}

fn missing(record: &Pulls, pod: &Pod, mut images: Images) -> Option<(String, Images)> {
    let slot = pod.pull_key()?;
    images.retain(|_, image| record.get(&slot).is_none_or(|pull| !pull.images.contains(image)));
    (!images.is_empty()).then_some((slot, images))
}

/// Looks after the node's puller, and returns its name if it is to stay.
fn serve(
    context: &Context,
    pod: &Arc<Pod>,
    slot: String,
    images: Images,
    pulling: &mut Pulling,
) -> Option<String> {
    let input @ Input { owner: rollout, clock, .. } = context.input;
    let id = json!([rollout.kind, rollout.name, slot, BTreeSet::from_iter(images.values())]);
    let name = format!("{}{}", marks::PULLER_PREFIX, fingerprint(&id));
    let earlier = pulling.record.get(&slot).cloned().unwrap_or_default();
    let on_node =
        input.seen.pullers.iter().find(|puller| puller.pull_key().as_ref() == Some(&slot));

    let outcome = match on_node {
        Some(puller) if puller.meta.name != name || earlier.puller == puller.meta.uid => {
            return None;
        }
        Some(puller) => outcome(puller, clock).map(|outcome| (outcome, puller.meta.uid.clone())),
        None => {
            let failure = earlier.failure.as_ref();
            let is_new = |it: &&Refusal| failure.is_none_or(|failure| failure.at < it.latest);
            let refusal = input.seen.refusals.get(&name).filter(is_new).cloned();
            let retries =
                |it: &PullFailure| (it.tried || context.is_required) && clock.elapsed(it.at, RETRY);
            if refusal.is_none() && failure.is_none_or(retries) {
                let (pod, name, images) = (pod.clone(), name.clone(), images.clone());
                let (rollout, secrets) = (rollout.clone(), context.needs.secrets.clone());
                pulling.writes.push(Write::Pull { pod, name, rollout, images, secrets });
            }
            let failure =
                |it: Refusal| PullFailure { tried: false, message: it.message, at: it.latest };
            refusal.map(|it| (Err(failure(it)), String::new()))
        }
    };
    let Some((outcome, puller)) = outcome else { return Some(name) };
    let mut pull = Pull { images: earlier.images, digests: earlier.digests, failure: None, puller };
    match outcome {
        Ok(()) => {
            pull.digests.extend(on_node.into_iter().flat_map(|puller| digests(puller)));
            pull.images.extend(images.into_values());
        }
        Err(failure) => {
            // The kubelet's later messages only say that it is backing off, and a retry that cannot even
            // run lifts nothing.
            let says_less = !failure.tried || failure.message.starts_with("Back-off");
            let first = earlier.failure.filter(|it| it.tried && says_less);
            pull.failure = Some(PullFailure { at: failure.at, ..first.unwrap_or(failure) });
        }
    }
    pulling.record.insert(slot, pull);
    Some(name)
}

/// By image, those that are of its own repository.
fn digests(puller: &Pod) -> impl Iterator<Item = (String, String)> {
    let own = puller.containers.iter().filter(|it| it.name.starts_with(PULLER_CONTAINER));
    own.filter(|it| !puller.has_foreign_digest(it)).filter_map(|it| {
        let digest = repository_digest(&it.image, it.state.image_id.as_deref())?;
        Some((it.image.to_string(), digest.into()))
    })
}

/// Neither the phase nor `terminated` tells whether the image arrived. Its ID does, and so does a failure of a step
/// that comes after the pull: CRI-O fails as it creates the container, and the kubelet refuses an image's root user.
fn has_arrived(state: &ContainerState) -> bool {
    let later_steps = ["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];
    state.image_id.is_some() || state.trouble.as_deref().is_some_and(|it| later_steps.contains(&it))
}

fn outcome(puller: &Pod, clock: &Clock) -> Option<Result<(), PullFailure>> {
    let ours = || puller.containers.iter().filter(|it| it.name.starts_with(PULLER_CONTAINER));
    let at = clock.now;
    let failed = |tried, why: &str| Some(Err(PullFailure { tried, message: why.into(), at }));
    let is_older_than = |age| puller.meta.created.is_some_and(|at| clock.elapsed(at, age));
    let awaits_init = puller.containers.iter().any(|it| it.role != Role::Regular)
        && ours().all(|it| it.state.initializing);
    if ours().all(|container| has_arrived(&container.state)) {
        Some(Ok(()))
    } else if let Some(state) = ours().map(|it| &it.state).find(|it| is_pull_failure(it)) {
        failed(true, state.detail.as_deref().or(state.trouble.as_deref()).unwrap_or_default())
    } else if puller.is_finished() && ours().all(|container| container.state.id.is_none()) {
        failed(false, "the node did not run the puller pod, as when it is at its pod limit")
    } else if awaits_init && is_older_than(INJECTED_INIT_DEADLINE) {
        failed(false, "an init container that was injected into the puller pod does not finish")
    } else if is_older_than(DEADLINE) {
        failed(true, "the pull did not finish within 15 minutes")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde::Deserialize;
    use serde_json::Value;

    use super::*;

    fn is_pulled(statuses: &[Value]) -> Option<bool> {
        let named = |(index, status): (usize, &Value)| {
            let mut status = status.clone();
            status["name"] = format!("{PULLER_CONTAINER}{index}").into();
            status
        };
        let containers = Vec::from_iter(statuses.iter().enumerate().map(named));
        let pod = json!({"spec": {"containers": containers}, "status": {"containerStatuses": containers}});
        let outcome = outcome(&Pod::deserialize(pod).unwrap(), &Clock::new(Timestamp::UNIX_EPOCH));
        outcome.map(|it| it.is_ok())
    }

    #[test]
    fn each_runtime_tells_in_its_own_way_that_the_image_has_arrived() {
        let waiting = |reason| json!({"imageID": "", "state": {"waiting": {"reason": reason}}});
        let containerd =
            json!({"imageID": "sha256:1", "state": {"terminated": {"reason": "StartError"}}});
        let (cri_o, as_root) =
            (waiting("CreateContainerError"), waiting("CreateContainerConfigError"));
        assert_eq!(is_pulled(&[containerd, cri_o.clone(), as_root]), Some(true));
        assert_eq!(is_pulled(&[cri_o.clone(), waiting("ContainerCreating")]), None);
        for reason in [
            "ErrImagePull",
            "ImageInspectError",
            "RegistryUnavailable",
            "SignatureValidationFailed",
        ] {
            assert_eq!(is_pulled(&[cri_o.clone(), waiting(reason)]), Some(false));
        }
    }
}
