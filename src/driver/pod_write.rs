//! Sends the writes to one pod.

use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    bodies::{self, if_unchanged, params},
    derived,
    dry_run::Controller,
    error::ApplyError,
};
use crate::{
    api::Creation,
    change::runs::Run,
    cluster::{self, Raw, api},
    rollout::{PodEdit, PodWrite, ResourceEdit},
    snapshot::{Object, RefusalKind, Resource},
    template::Template,
    view::Pod,
};

/// Of a hook or a reload, this only records that the pod has answered.
pub(super) async fn write_pod(
    client: &Client,
    pod: &Pod,
    write: &PodWrite,
) -> Result<Option<Raw>, ApplyError> {
    let (pods, name) = (&api(client, Resource::Pods, &pod.meta.namespace), &pod.meta.name);
    let mark = async |turn, gate| {
        let body = bodies::conditions(pod, turn, gate, cluster::now());
        pods.patch_status(name, &params(), &Patch::Strategic(body)).await
    };
    let delete = async || Ok(pods.delete(name, &if_unchanged(&pod.meta)).await?.left());
    Ok(Some(match write {
        PodWrite::Mark { turn, gate, dry_run } => {
            if let Some(dry_run) = dry_run {
                let is_own_turn = turn.as_ref().is_none_or(|turn| turn.sidecar.is_none());

                dry_run_edit(pods, pod, dry_run, is_own_turn && pod.is_in_a_set()).await?;
            }
            mark(turn.as_ref(), *gate).await?
        }
        PodWrite::Hook { passed: turn, .. } | PodWrite::Act { started: turn, .. } => {
            mark(Some(turn), None).await?
        }
        PodWrite::Edit(edit)
        | PodWrite::Reload(_, edit)
        | PodWrite::ReloadConfig { begun: edit, .. } => {
            patch(pods, pod, edit, Route::of(edit), params()).await?
        }
        PodWrite::Resize(edits) => resize(pods, pod, edits, params()).await?,
        PodWrite::Rerun(Run { name: run, init, image }) => {
            let live = json!(pods.get(name).await?);
            let mut all = live["spec"]["initContainers"].as_array().into_iter().flatten();
            let init = all.find(|it| it["name"] == **init).ok_or(ApplyError::Stale)?;
            let mut body = bodies::unchanged(pod);
            body["spec"]["ephemeralContainers"] =
                json!([derived::rerun(init, run, image.as_deref())]);
            let patch = Patch::Strategic(body);
            let answer =
                pods.patch_subresource("ephemeralcontainers", name, &params(), &patch).await;
            answer.map_err(ApplyError::of_change)?
        }
        PodWrite::Replace { successor, .. } => {
            if let Some(successor) = successor {
                confirm_creatable(client, pod, successor).await?;
            }
            return delete().await;
        }
        PodWrite::Delete => return delete().await,
        PodWrite::Stop => {
            let mut body = bodies::unchanged(pod);
            body["spec"]["activeDeadlineSeconds"] = 1.into();
            pods.patch(name, &params(), &Patch::Strategic(body)).await?
        }
    }))
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Pod,
    /// It takes labels and annotations, and ignores whatever another webhook does to the spec.
    Status,
}

impl Route {
    fn of(edit: &PodEdit) -> Self {
        if edit.images.is_empty() && edit.owner.is_none() { Self::Status } else { Self::Pod }
    }
}

async fn patch(
    pods: &Api<Raw>,
    pod: &Pod,
    edit: &PodEdit,
    route: Route,
    params: PatchParams,
) -> Result<Raw, ApplyError> {
    let (name, body) = (&pod.meta.name, Patch::Strategic(bodies::edit(pod, edit)));
    let answer = match route {
        Route::Pod => pods.patch(name, &params, &body).await,
        Route::Status => pods.patch_status(name, &params, &body).await,
    };
    answer.map_err(ApplyError::of_change)
}

async fn resize(
    pods: &Api<Raw>,
    pod: &Pod,
    edits: &[ResourceEdit],
    params: PatchParams,
) -> Result<Raw, ApplyError> {
    let body = Patch::Strategic(bodies::resize(pod, edits));
    let answer = pods.patch_subresource("resize", &pod.meta.name, &params, &body).await;
    answer.map_err(ApplyError::of_change)
}

/// A pod that `moves` to another ReplicaSet is written to as a whole in the end, whatever the change.
async fn dry_run_edit(
    pods: &Api<Raw>,
    pod: &Pod,
    edit: &PodEdit,
    moves: bool,
) -> Result<(), ApplyError> {
    let route = if moves { Route::Pod } else { Route::of(edit) };
    let answer = patch(pods, pod, edit, route, params().dry_run()).await?;
    // Pitstop's own webhook refuses this too, but it fails open.
    let patched = answer.read(Resource::Pods).and_then(Object::into_pod);
    let rewritten = pod.long_running_containers().find(|it| {
        let after = patched.as_ref().and_then(|patched| patched.container(&it.name));
        !edit.images.contains_key(&*it.name) && after.is_some_and(|after| after.image != it.image)
    });
    if let Some(container) = rewritten {
        let why = format!(
            "another webhook changes the image of container {:?} on this write, which would restart it",
            container.name
        );
        return Err(ApplyError::Refused(RefusalKind::Impossible, why));
    }
    if !edit.resources.is_empty() {
        resize(pods, pod, &edit.resources, params().dry_run()).await?;
    }
    Ok(())
}

async fn confirm_creatable(
    client: &Client,
    pod: &Pod,
    successor: &Template,
) -> Result<(), ApplyError> {
    let Err(refusal) = Controller::of(client, pod).await?.create(successor).await? else {
        return Ok(());
    };
    let kind = match refusal.creation {
        Creation::Accepted | Creation::Unknown => return Ok(()),
        Creation::Refused => RefusalKind::Denied,
        Creation::Unavailable => RefusalKind::Unavailable,
    };
    Err(ApplyError::Refused(
        kind,
        format!("its successor could not be created: {}", refusal.message),
    ))
}
