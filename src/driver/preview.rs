//! Finds out what a new pod of the target would be, before any pod stops.

use kube::{Client, api::Patch};
use serde_json::json;

use super::{
    bodies::{self, params},
    config_maps,
    dry_run::{Answer, Controller, Lack, NotCreated},
    quota,
};
use crate::{
    api::{Creation, Preview, Rights},
    change::{Change, Created, Difference},
    cluster::{self, api, first_line},
    rollout::{PodEdit, engine::record},
    snapshot::Resource,
    template::Template,
    view::{ConfigMapUse, Pod, Record, Revision},
};

/// One is enough to decide, and the ledger should stay small.
const MOST_DIFFERENCES: usize = 10;

/// Fails only if the API server does not answer, or `like` has gone.
pub(super) async fn preview(
    client: &Client,
    like: &Pod,
    old: &Template,
    target: &Revision,
    change: &Change,
    rights: Rights,
) -> kube::Result<Preview> {
    let mut preview = Preview { target: target.id.clone(), ..Preview::default() };
    let mut uses = ConfigMapUse::all_in(&target.template);
    match Controller::of(client, like).await {
        Ok(controller) => {
            let runs = DryRuns { client, controller, like, old, target: &target.template, change };
            runs.fill_in(&mut preview, &mut uses).await?;
        }
        Err(kube::Error::Api(status)) if !status.is_not_found() => {
            (preview.old, preview.new) = (Creation::Unavailable, Creation::Unavailable);
            preview.message = first_line(&status);
        }
        Err(error) => return Err(error),
    }
    let config_maps = config_maps::read(client, &like.meta.namespace, &uses, rights).await?;
    Ok(Preview { at: cluster::now(), config_maps, ..preview })
}

struct DryRuns<'a> {
    client: &'a Client,
    controller: Controller,
    like: &'a Pod,
    old: &'a Template,
    target: &'a Template,
    change: &'a Change,
}

impl DryRuns<'_> {
    /// One after the other, so that a time which an injector writes cannot differ for the target alone.
    async fn fill_in(
        &self,
        preview: &mut Preview,
        uses: &mut Vec<ConfigMapUse>,
    ) -> kube::Result<()> {
        let old = self.controller.create(self.old).await?;
        let new = self.controller.create(self.target).await?;
        preview.old = old.as_ref().map_or_else(|it| it.creation, |_| Creation::Accepted);
        preview.new = Creation::Accepted;
        if let Err(refusal) = &new {
            note(preview, refusal.clone());
        }
        let new = match self.past_quota(new, self.target).await? {
            Ok(new) => new,
            Err(refusal) => {
                note(preview, refusal);
                return Ok(());
            }
        };
        *uses = ConfigMapUse::with_injected(self.target, new.template());
        (preview.pull_secrets, preview.qos_class) = (new.pull_secrets(), new.qos_class);
        let compared = match self.past_quota(old, self.old).await? {
            Ok(old) => self.differences(&old, new).await?,
            Err(refusal) if refusal.creation == Creation::Unavailable => Err(refusal),
            Err(_) => return Ok(()),
        };
        match compared {
            Ok(found) => {
                preview.differences =
                    found.iter().take(MOST_DIFFERENCES).map(ToString::to_string).collect();
                preview.past_quota = if preview.new == Creation::Accepted {
                    preview.old != Creation::Accepted
                } else {
                    let namespace = &self.like.meta.namespace;
                    quota::allows_a_successor(self.client, namespace, &preview.message).await?
                };
            }
            Err(refusal) => note(preview, refusal),
        }
        Ok(())
    }

    /// The pod of `template`, even if a quota was all that refused it in `answer`.
    async fn past_quota(&self, answer: Answer, template: &Template) -> kube::Result<Answer> {
        match answer {
            Err(refusal) if refusal.lacks == Some(Lack::Quota) => {
                self.controller.echo(template).await
            }
            answer => Ok(answer),
        }
    }

    async fn pod_of(&self, template: &Template) -> kube::Result<Answer> {
        self.past_quota(self.controller.create(template).await?, template).await
    }

    async fn differences(
        &self,
        old: &Created,
        mut new: Created,
    ) -> kube::Result<Result<Vec<Difference>, NotCreated>> {
        let Self { change, target, .. } = self;
        // What follows from a silent difference is as silent as that.
        let outcome = change.outcome(self.old, target);
        if outcome != **target {
            new = match self.pod_of(&outcome).await? {
                Ok(pod) => pod,
                // No controller would create this pod, so its refusal says nothing of the target's.
                Err(refusal) if refusal.creation == Creation::Refused => {
                    return Ok(Err(NotCreated { creation: Creation::Unknown, ..refusal }));
                }
                Err(refusal) => return Ok(Err(refusal)),
            };
        }
        let mut found = old.differences(&new, change, target);
        if !found.is_empty() {
            match self.pod_of(self.old).await? {
                Ok(again) => found = old.without_noise(&again, found),
                Err(refusal) if refusal.creation == Creation::Unavailable => {
                    return Ok(Err(refusal));
                }
                Err(_) => {}
            }
        }
        if !found.is_empty()
            && found.iter().all(Difference::is_in_metadata)
            && let Some(patched) = self.patched().await
        {
            found = new.left_in(&patched, found);
        }
        Ok(Ok(found))
    }

    /// The running pod, as other webhooks would leave it once its images are patched.
    async fn patched(&self) -> Option<Created> {
        let Self { like, change, target, .. } = self;
        let (labels, annotations) = (change.labels.clone(), change.annotations.clone());
        let mut edit = PodEdit { labels, annotations, ..PodEdit::default() };
        let mut record = Record::default();
        for name in &change.images {
            record::note_replacement(&mut record, like.container(name)?, cluster::now());
            edit.images.insert(name.clone(), target.image(name)?.into());
        }
        if edit.images.is_empty() {
            return None;
        }
        let mut body = bodies::edit(like, &PodEdit { record: Some(record), ..edit });
        body["metadata"].as_object_mut()?.remove("resourceVersion");
        let pods = api(self.client, Resource::Pods, &like.meta.namespace);
        let answer =
            pods.patch(&like.meta.name, &params().dry_run(), &Patch::Strategic(body)).await;
        Some(Created::new(&json!(answer.ok()?)))
    }
}

fn note(preview: &mut Preview, refusal: NotCreated) {
    (preview.new, preview.message) = (refusal.creation, refusal.message);
}
