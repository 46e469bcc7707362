//! What speaks against upgrading a workload in place, as far as its objects show it.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::{
    rollout::engine::first_and_more,
    snapshot::{Object, Resource, Rollout, Snapshot},
    view::Pod,
};

pub fn caveats(rollout: &Rollout, snapshot: &Snapshot) -> Vec<String> {
    let context = &rollout.context;
    let key = context.workload.key();
    if context.policy.is_none() || !key.kind.is_native() {
        return Vec::new();
    }
    let autoscalers = snapshot.list(Resource::Autoscalers, Some(&key.namespace)).filter_map(|object| match object {
        Object::Autoscaler(it) if it.target.kind == key.kind.name() && it.target.name == key.name => Some(format!(
            "HorizontalPodAutoscaler {:?} makes no allowance for a restarted container's warm-up, and may scale up on it",
            it.meta.name
        )),
        _ => None,
    });
    let rewritten = |pod: &Pod| {
        let template = context.template(context.revision_of(pod)?)?;
        pod.long_running_containers().find_map(|container| {
            let command =
                Vec::<String>::deserialize(&template.container(&container.name)?.json["command"]);
            (!container.settings.has_command(&command.unwrap_or_default()))
                .then(|| container.name.clone())
        })
    };
    let mut pods = rollout.pods.iter().filter_map(|pod| Some((pod, rewritten(pod)?)));
    let command = pods.next().map(|(pod, container)| {
        format!(
            "in {}, container {container:?} has another command than its template; an injector that copied it from the image will not run again",
            first_and_more(&pod.meta.name, pods.count())
        )
    });
    let revisions: BTreeSet<_> =
        rollout.pods.iter().filter_map(|it| context.revision_of(it)).collect();
    let target = context.target_template();
    let of_changes: BTreeSet<_> = revisions
        .into_iter()
        .filter_map(|id| {
            Some(context.method(&context.template(id)?, target, None).in_place()?.warnings(target))
        })
        .flatten()
        .collect();
    autoscalers.chain(command).chain(of_changes).collect()
}
