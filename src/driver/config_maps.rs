//! Reads the ConfigMaps of a rollout's target. They are not watched, since a cluster has many and they can be large.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::json;

use crate::{
    api::{Rights, SeenConfigMap},
    cluster::ErrorKind,
    view::{ConfigMapUse, is_object_name},
};

/// Bounds the reads that one template can cause.
const MOST_READS: usize = 100;

pub(super) async fn read(
    client: &Client,
    namespace: &str,
    uses: &[ConfigMapUse],
    rights: Rights,
) -> kube::Result<Vec<SeenConfigMap>> {
    let (api, mut seen) = (Api::<ConfigMap>::namespaced(client.clone(), namespace), Vec::new());
    for (index, used) in uses.iter().enumerate() {
        if index == MOST_READS {
            // One entry stands for the rest, so that the ledger stays small.
            let read_once_by =
                uses[index..].iter().flat_map(|it| it.read_once_by.clone()).collect();
            seen.push(SeenConfigMap { read_once_by, ..used.unread() });
            break;
        } else if !rights.pod_config_maps {
            seen.push(used.unread());
            continue;
        }
        // A volume may name anything, and the name becomes part of a path.
        let answer =
            if is_object_name(&used.name) { api.get_opt(&used.name).await } else { Ok(None) };
        match answer {
            Ok(object) => seen.push(used.seen(object.map(|it| json!(it)).as_ref())),
            Err(error) if ErrorKind::of(&error) == ErrorKind::Forbidden => seen.push(used.unread()),
            Err(error) => return Err(error),
        }
    }
    Ok(seen)
}
