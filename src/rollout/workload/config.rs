//! Which content of its ConfigMaps each of a workload's templates goes with.
//!
//! A tool edits a ConfigMap a moment before or after the template that it is for. So an edit waits, and goes with
//! the nearest template. One with no template near it reaches the mounted files, as it does under Kubernetes alone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{config_limits, planner::WorkloadPlanner};
use crate::{
    api::{ConfigSource, ConfigState, ConfigVersion, CopyRefusal, DrivenBy, KeptConfigMap},
    rollout::{
        engine::{Wait, some_pods},
        write::{KEEP_REFUSAL_KEY, Write},
    },
    snapshot::{ConfigMaps, RefusalKind, WorkloadContext},
    template::Template,
    view::Clock,
};

/// How far apart an edit and its template may be. Kubernetes alone takes up to 90 s to deliver an edit.
const NEAR: SignedDuration = SignedDuration::from_secs(30);
/// How long a new checksum waits for the edit that it tells of. A new pod would not read its ConfigMaps sooner.
const TO_FOLLOW: SignedDuration = SignedDuration::from_secs(2);
/// The current one, and as many as Kubernetes keeps revisions by default.
const MOST_VERSIONS: usize = 11;

/// What the ledger should say, and the writes that keep each version's content.
pub fn decide(planner: &WorkloadPlanner) -> (ConfigState, Vec<Write>) {
    let (context, clock) = (planner.context, planner.input.clock);
    let stored = context.config().cloned().unwrap_or_default();
    let wants_copies = context.policy.as_ref().is_some_and(|it| it.spec.gives_copies());
    let Some(maps) = &context.config_maps else {
        let obstacle = wants_copies.then(|| config_limits::missing_right(context)).flatten();
        let is_known = obstacle.is_some() || !context.features.rights.pod_config_maps;
        return (
            if is_known { ConfigState { obstacle, ..ConfigState::default() } } else { stored },
            Vec::new(),
        );
    };
    let refused = planner
        .input
        .seen
        .refusals
        .get(KEEP_REFUSAL_KEY)
        .filter(|it| it.kind == RefusalKind::Denied);
    let refusal = refused.map(|it| CopyRefusal { at: it.first, why: it.message.clone() });
    let mut state = ConfigState {
        has_copies: planner.input.members.iter().any(|it| it.pod.copies.is_some()),
        refusal: config_limits::standing(stored.refusal.as_ref(), clock)
            .cloned()
            .or(refusal)
            .filter(|_| wants_copies),
        ..ConfigState::default()
    };
    let (template, in_use, mut writes) =
        (&context.workload.template, templates_in_use(planner), Vec::new());
    if wants_copies {
        state.obstacle = config_limits::against_copies(context, template, clock)
            .or_else(|| config_limits::against_versions(context, template));
    }
    if context.asks_for_versions() {
        let mut next = ConfigState {
            versions: stored.versions.clone(),
            since: stored.since,
            sources: stored.sources.clone(),
            ..state.clone()
        };
        next.versions.retain(|it| it.config_maps.iter().all(|it| maps.is_kept(&it.digest)));
        let mut taken = next.clone();
        let is_whole = take_edits(&mut taken, context, maps, &in_use, clock).is_some();
        let new = taken
            .versions
            .iter()
            .take(1)
            .flat_map(|it| &it.config_maps)
            .filter(|it| !maps.is_kept(&it.digest));
        let keeps = Vec::from_iter(new.map(|KeptConfigMap { name, digest, .. }| Write::Keep {
            workload: context.workload.clone(),
            source: name.clone(),
            name: maps.kept_as(digest),
            digest: digest.clone(),
        }));
        if is_whole && keeps.is_empty() {
            state = taken;
        } else if state.obstacle.is_none() {
            // Should the template be undone before its content is kept, its edit still goes with no other.
            next.since = next.since.filter(|_| !context.awaits_version());
            (state, writes) = (next, keeps);
        }
    }
    let unversioned = in_use.iter().filter(|it| state.version(&it.fingerprint()).is_none());
    let is_needed =
        context.asks_for_versions() || planner.input.members.iter().any(|it| it.pod.is_versioned());
    let names = unversioned
        .filter(|_| is_needed)
        .flat_map(|it| it.config_maps().into_iter().take(config_limits::MOST_CONFIG_MAPS));
    state.followed = names.map(Into::into).collect();
    // Only once the ledger has let go of them, and no new content waits to enter it.
    if writes.is_empty() && state.versions == stored.versions {
        let all = state.versions.iter().flat_map(|it| &it.config_maps);
        let needed = BTreeSet::from_iter(all.map(|it| maps.kept_as(&it.digest)));
        let others = maps.kept().filter(|it| !needed.contains(&it.meta.name));
        writes.extend(others.map(|it| Write::DropKept(it.meta.clone().into())));
    }
    (state, writes)
}

/// The workload's, the last completed one, and those of its pods.
fn templates_in_use(planner: &WorkloadPlanner) -> Vec<Template> {
    let of_pods = planner.input.members.iter().filter_map(|it| planner.detail(it).revision);
    let revisions = BTreeSet::from_iter(of_pods.chain(planner.completed));
    let templates = revisions.into_iter().filter_map(|id| planner.context.template(id));
    templates.chain([planner.context.workload.template.clone()]).collect()
}

/// Makes the workload's template the first version, with the edits that are due. `None` if no pod of it could start.
fn take_edits(
    state: &mut ConfigState,
    context: &WorkloadContext,
    maps: &ConfigMaps,
    in_use: &[Template],
    clock: &Clock,
) -> Option<()> {
    let template = &context.workload.template;
    let (id, current) = (template.fingerprint(), maps.current(template));
    (current.len() <= config_limits::MOST_CONFIG_MAPS).then_some(())?;
    let place = state.versions.iter().position(|it| it.template == id);
    let (known, is_new) =
        (place.map(|it| state.versions[it].clone()), place != Some(0) || state.since.is_none());
    // A release has come and gone before its content was kept, and its checksum says that the edits were its own.
    let is_undone = || {
        place == Some(0) && is_new && context.has_other_checksums(template, &Template::default())
    };
    let since = state.since.filter(|_| !is_new).unwrap_or(clock.now);
    let is_under_way = context
        .stored()
        .is_some_and(|it| it.driven_by != DrivenBy::Nobody && it.versions.completed.is_some());
    let (mut own, mut sources, mut edits) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (number, (name, now)) in current.into_iter().enumerate() {
        let before = state.sources.get(name);
        let taking = |digest: &String, is_edit| KeptConfigMap {
            name: name.into(),
            digest: digest.clone(),
            is_edit,
        };
        let mut kept = match known.as_ref().and_then(|it| it.config_maps.get(number)) {
            Some(kept) => kept.clone(),
            None => taking(now.as_ref()?, false),
        };
        let digest =
            now.clone().or(before.map(|it| it.digest.clone())).unwrap_or(kept.digest.clone());
        let mut source = ConfigSource { digest, edited: None };
        if let Some((now, before)) =
            now.zip(before).filter(|(now, it)| known.is_some() && *now != it.digest && !is_undone())
        {
            let at = before.edited.unwrap_or(clock.now);
            let after_template = at.duration_since(since);
            // A release takes one edit of each, or steady edits would give its pods turn after turn.
            let has_taken_none = !kept.is_edit
                && state
                    .versions
                    .get(1)
                    .is_none_or(|it| it.config_maps.iter().any(|it| it.digest == kept.digest));
            let is_for_template =
                is_new || (is_under_way && after_template < NEAR && has_taken_none);
            if is_new || clock.elapsed(at, if is_for_template { after_template } else { NEAR }) {
                kept = taking(&now, !is_for_template);
                edits.extend(kept.is_edit.then(|| (before.digest.clone(), kept.clone())));
            } else {
                source = ConfigSource { digest: before.digest.clone(), edited: Some(at) };
            }
        }
        own.push(kept);
        sources.insert(name.to_owned(), source);
    }
    state.versions.retain(|it| it.template != id);
    // A held pod whose ConfigMap is the release's own gets an edit of it too.
    for other in
        in_use.iter().filter(|it| !edits.is_empty() && !context.has_other_checksums(it, template))
    {
        let version = state.versions.iter_mut().find(|it| it.template == other.fingerprint());
        for kept in version.into_iter().flat_map(|it| &mut it.config_maps) {
            if let Some((_, edit)) =
                edits.iter().find(|(was, it)| it.name == kept.name && *was == kept.digest)
            {
                *kept = edit.clone();
            }
        }
    }
    state.versions.insert(0, ConfigVersion { template: id, config_maps: own });
    let (used, mut places) = (Vec::from_iter(in_use.iter().map(Template::fingerprint)), 0..);
    state.versions.retain(|it| places.next() < Some(MOST_VERSIONS) || used.contains(&it.template));
    (state.since, state.sources) = (Some(since), sources);
    Some(())
}

pub fn missing(name: &str) -> Wait {
    Wait::Failed(format!(
        "a new pod would not start: ConfigMap {name:?} is missing, or lacks a key that it needs"
    ))
}

/// No turn starts until it is settled which content the target goes with.
pub fn wait(planner: &WorkloadPlanner) -> Option<Wait> {
    let (context, template) = (planner.context, planner.input.goal.template);
    if !context.is_versioned() || planner.rollout.is_offline {
        return None;
    }
    if context.awaits_version() {
        let current = context.config_maps.iter().flat_map(|it| it.current(template));
        let lacking = current
            .into_iter()
            .find(|(_, digest)| digest.is_none() && context.version_of(template).is_none());
        return Some(
            lacking
                .map_or(Wait::For("keeping a copy of the ConfigMaps".into()), |it| missing(it.0)),
        );
    }
    let state = context.config().filter(|_| !planner.input.goal.is_rollback())?;
    // Files that are edited again and again would hold every turn, and they follow by themselves.
    let edited_before = context
        .version_of(template)
        .into_iter()
        .flat_map(|it| &it.config_maps)
        .filter(|it| it.is_edit);
    let following =
        Vec::from_iter(edited_before.map(|it| &it.name).filter(|it| template.only_mounts(it)));
    let mut sources = state.sources.iter().filter(|(name, _)| !following.contains(name));
    if let Some((name, _)) =
        sources.find(|(name, it)| it.edited.is_some() || context.pending_edit(name).is_some())
    {
        return Some(Wait::For(format!(
            "ConfigMap {name:?} has been edited, and a template may follow"
        )));
    }
    let completed = context.template(planner.completed?)?;
    let is_awaited = !state.sources.is_empty()
        && context.version_of(&completed).is_some()
        && context.digests_of(&completed) == context.digests_of(template)
        && context.has_other_checksums(&completed, template);
    (is_awaited && !planner.input.clock.elapsed(state.since?, TO_FOLLOW))
        .then(|| Wait::For("a checksum has changed, and a ConfigMap may follow".into()))
}

/// What the status says of the configuration.
pub fn warnings(planner: &WorkloadPlanner) -> impl Iterator<Item = String> {
    let context = planner.context;
    let reads_any = context.config().is_some_and(|it| !it.sources.is_empty());
    let unversioned = Vec::from_iter(
        planner.input.kept().filter(|it| reads_any && !it.pod.is_versioned() && !it.is_replaced()),
    );
    let unversioned = unversioned.first().map(|_| {
        format!("no hold keeps an edit of a ConfigMap from {}, for lack of copies; `kubectl rollout restart` gives new pods", some_pods(&unversioned))
    });
    let obstacle = context.config().and_then(|it| it.obstacle.as_ref());
    let obstacle =
        obstacle.map(|why| format!("new pods get no copies of their configuration, because {why}"));
    let outdated = context.outdated_source().filter(|_| context.aborted().is_none()).map(|name| {
        format!("the pods go with an earlier version of ConfigMap {name:?}, until it is edited or a new template is applied")
    });
    obstacle.or(unversioned).into_iter().chain(outdated)
}
