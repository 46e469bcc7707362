//! Makes the dry runs of a SidecarUpgrade's injected containers.

use kube::Client;
use serde_json::Value;

use super::dry_run::{self, Lack, NotCreated};
use crate::{
    api::Creation,
    cluster::{self, api},
    rollout::sidecar::{Trial, TrialPod},
    snapshot::{Resource, TrialOutcome, Tried},
};

enum Answer {
    Accepted,
    /// The same pod is accepted without the containers.
    RefusedForThem(String),
    RefusedAnyway(String),
}

pub(super) async fn run(client: &Client, trial: Trial) -> ((String, String), Tried) {
    let outcome = outcome(client, &trial).await.unwrap_or_else(TrialOutcome::Unavailable);
    (trial.key, Tried { version: trial.version, at: cluster::now(), outcome })
}

/// The error says why the API server gave no verdict.
async fn outcome(client: &Client, trial: &Trial) -> Result<TrialOutcome, String> {
    let (mut accepted, mut refusals) = (None, Vec::new());
    for pod in &trial.pods {
        let needs_restricted = matches!(accepted, Some(TrialOutcome::AcceptedIfRestricted(_)));
        if accepted.is_some() && (!pod.is_real || (needs_restricted && !pod.is_restricted)) {
            continue;
        }
        match answer(client, trial, pod).await? {
            Answer::RefusedForThem(why) if pod.is_real => return Ok(TrialOutcome::Refused(why)),
            Answer::RefusedForThem(why) | Answer::RefusedAnyway(why) => refusals.push(why),
            Answer::Accepted => {
                accepted.get_or_insert(match refusals.first() {
                    Some(why) if pod.is_restricted => {
                        TrialOutcome::AcceptedIfRestricted(why.clone())
                    }
                    _ => TrialOutcome::Accepted,
                });
            }
        }
    }
    let why = refusals.pop().unwrap_or("the injected containers clash with each other".into());
    Ok(accepted.unwrap_or(TrialOutcome::Refused(why)))
}

async fn answer(client: &Client, trial: &Trial, pod: &TrialPod) -> Result<Answer, String> {
    let Some(with) = refusal(client, trial, &pod.with).await? else { return Ok(Answer::Accepted) };
    let why = without_name(with.message);
    Ok(match refusal(client, trial, &pod.without).await? {
        None => Answer::RefusedForThem(why),
        // A quota is asked last, so all else has passed.
        Some(_) if with.lacks == Some(Lack::Quota) => Answer::Accepted,
        Some(_) => Answer::RefusedAnyway(why),
    })
}

async fn refusal(
    client: &Client,
    trial: &Trial,
    pod: &Value,
) -> Result<Option<NotCreated>, String> {
    let answer = dry_run::create(&api(client, Resource::Pods, &trial.key.0), pod, None).await;
    let Err(refusal) = answer.map_err(|error| error.to_string())? else { return Ok(None) };
    let is_early = trial.is_new_namespace && refusal.lacks == Some(Lack::ServiceAccount);
    if is_early || refusal.creation == Creation::Unavailable {
        Err(refusal.message)
    } else {
        Ok(Some(refusal))
    }
}

/// The pod has a new name each time, and the status should not change with it.
fn without_name(message: String) -> String {
    let Some((before, rest)) = message.split_once("\"pitstop-trial-") else { return message };
    format!("{before}{}", rest.split_once('"').map_or(rest, |(_, after)| after.trim_start()))
}
