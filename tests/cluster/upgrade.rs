//! `helm upgrade` from an earlier release of Pitstop, which `scripts/upgrade` has installed.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    canary::{Canary, Owner},
    floor::stays_taken_back_when_its_set_is_deleted,
    lab::{Kind, Lab, Pod, and, app_with, run, system},
    pulls::publish,
};

cluster_tests![holds_and_turns_outlast_an_upgrade_of_pitstop];

const ROLLOUTS: [(Owner, Kind); 4] = [
    (Owner::Policy, Kind::Deployment),
    (Owner::Policy, Kind::StatefulSet),
    (Owner::Policy, Kind::DaemonSet),
    (Owner::SidecarUpgrade, Kind::Deployment),
];
const MAY_STOP: &str = "example.com/may-stop";

async fn holds_and_turns_outlast_an_upgrade_of_pitstop() {
    let (canaries, turns, leftovers) = tokio::join!(
        join_all(ROLLOUTS.map(|(owner, kind)| Canary::start(owner, kind, json!({})))),
        join_all(ROLLOUTS.map(|(owner, kind)| MidTurn::start(owner, kind))),
        Leftovers::start(),
    );
    println!("each rollout is at its canary or in mid-turn");

    upgrade_pitstop().await;

    if let Some(leftovers) = &leftovers {
        leftovers.finish().await;
        println!(
            "the stand-in has left, the abort has lasted, and the prepared pods were upgraded"
        );
    }

    join_all(canaries.iter().map(async |canary| {
        canary.is_still_held().await;
        canary.lab.history().await.assert_in_place();
        canary.scale_to_one_and_back().await;
        canary.promote_and_finish_in_place().await;
    }))
    .await;
    println!("the holds stayed, and the promoted rollouts finished in place");
    join_all(turns.iter().map(MidTurn::finish)).await;
    println!("the turns went on, and their rollouts finished in place");
}

async fn upgrade_pitstop() {
    let image = std::env::var("UPGRADE_TO").expect("scripts/upgrade names the new image");
    let running = async || {
        let images = "jsonpath={.items[*].spec.containers[0].image}";
        system::kubectl(&format!("get pods -l app.kubernetes.io/component=server -o {images}"))
            .await
    };
    let before = running().await;
    assert!(!before.contains(&image), "{image} runs already");

    let tag = json!({"image": {"tag": image.rsplit(':').next()}});
    system::install(&and(system::installed_values().await.parse().unwrap(), tag).to_string()).await;
    assert_eq!(running().await, format!("{image} {image}"));
    println!("upgraded from {before} to {image}");
}

/// A rollout whose first pod is out of service, and waits for its `beforeStop` hook.
struct MidTurn {
    lab: Lab,
    owner: Owner,
}

impl MidTurn {
    async fn start(owner: Owner, kind: Kind) -> Self {
        let lab = Lab::empty(kind).await;
        let hooks = json!({"hooks": {"beforeStop": {"condition": MAY_STOP, "timeout": "1h"}}});
        owner.release(&lab, json!({}), hooks).await;
        owner.says(&lab, "Upgrading", "beforeStop").await;
        Self { lab, owner }
    }

    async fn finish(&self) {
        let Self { lab, owner } = self;
        let history = lab.history().await;
        assert_eq!(history.order_of(|pod| pod.has_turn()).len(), 1, "{}", history.timeline());
        assert!(history.states().all(|pod| !owner.has_upgraded(pod)), "{}", history.timeline());

        for _ in history.current() {
            let is_drained =
                |pod: &Pod| pod.is_gated() && pod.has_turn() && !owner.has_upgraded(pod);
            let pod = lab.pod_where("a drained pod", is_drained).await;
            lab.set_condition(pod.name(), MAY_STOP, true).await;
            lab.pod_where("its upgrade", |it| it.uid() == pod.uid() && owner.has_upgraded(it))
                .await;
        }
        owner.finishes_in_place(lab).await;
        let history = lab.history().await;
        // Where the earlier release had no stand-ins, the first pod is back in service until one covers for it.
        let gains_cover = matches!(owner, Owner::Policy) && lab.kind == Kind::Deployment;
        let first = history.order_of(|pod| pod.has_turn()).remove(0);
        for pod in history.current() {
            let most = 1 + usize::from(gains_cover && pod.name() == first);
            assert!((1..=most).contains(&history.drains(pod.name())), "{}", history.timeline());
        }
    }
}

/// What the earlier release has stored for a stand-in, an abort and prepared pods.
struct Leftovers {
    covered: Lab,
    aborted: Lab,
    prepared: Lab,
}

fn values(password: &str, level: &str) -> Value {
    json!({"env": [{"name": "DB_PASSWORD", "value": password}, {"name": "LEVEL", "value": level}]})
}

fn shows(pod: &Pod, value: &str) -> bool {
    pod.0["metadata"]["annotations"].as_object().into_iter().flatten().any(|(_, it)| it == value)
}

impl Leftovers {
    /// `None` if the earlier release has no such features.
    async fn start() -> Option<Self> {
        let definitions = system::kubectl(
            "get crd upgradeledgers.pitstop.dev upgradepolicies.pitstop.dev -o json",
        )
        .await;
        if !["standIns", "onFailure", "Rerun"].iter().all(|it| definitions.contains(it)) {
            println!("the earlier release has no stand-ins, aborts or prepared pods");
            return None;
        }
        let (covered, aborted, prepared) =
            tokio::join!(Self::cover(), Self::abort(), Self::prepare());
        Some(Self { covered, aborted, prepared })
    }

    async fn cover() -> Lab {
        let policy = json!({"updateStrategy": {"maxSurge": 1}, "drain": {"seconds": 3600}});
        let lab = Lab::start_with(Kind::Deployment, json!({"replicas": 1}), policy).await;
        lab.set_image("v2").await;
        lab.pod_where("the drain", Pod::is_gated).await;
        let stand_in = lab.pod_where("the stand-in", Pod::is_up).await;
        let ledger = lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await.remove(0);
        assert!(ledger["spec"]["standIns"].get(stand_in.uid()).is_some(), "{ledger}");
        println!("a stand-in on {} is listed", stand_in.tag());
        lab
    }

    async fn abort() -> Lab {
        let lab =
            Lab::start(Kind::Deployment, json!({"steps": [{"upgrade": 1, "approval": true}]}))
                .await;
        lab.set_image("v2").await;
        lab.says("Held", "waits for approval").await;
        let earlier =
            std::env::var("UPGRADE_FROM").expect("scripts/upgrade names the earlier program");
        run(&earlier, &format!("abort web -n {}", lab.namespace), "").await.assert_success();
        lab.says("Blocked", "was taken back").await;
        lab
    }

    async fn prepare() -> Lab {
        let lab = Lab::empty(Kind::StatefulSet).await;
        let image = json!({"image": publish(&lab, "v1").await});
        let data = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let script = "echo $DB_PASSWORD $(cat /www/index.html) >/data/made";
        let init = and(
            json!({"name": "migrate", "command": ["sh", "-c", script]}),
            values("of-init", "init"),
        );
        let [init, app] =
            [init, values("hunter2", "info")].map(|it| and(and(it, image.clone()), data.clone()));
        let pod = json!({"initContainers": [init], "volumes": [{"name": "data", "emptyDir": {}}]});
        let rules = json!([
            {"containers": ["app"], "field": "env", "treatAs": "Restart"},
            {"initContainers": ["migrate"], "treatAs": "Rerun"},
        ]);
        lab.apply(lab.kind.policy(json!({"changeRules": rules}))).await;
        lab.deploy(and(app_with(app), json!({"replicas": 2, "template": {"spec": pod}}))).await;
        lab.phase("Complete").await;
        lab.forget().await;
        let pods = lab.pods().await;
        assert!(pods.iter().all(|pod| shows(pod, "info")), "the pods are not prepared");
        println!(
            "prepared pods show their passwords: {}",
            shows(&pods[0], "hunter2") && shows(&pods[0], "of-init")
        );
        lab
    }

    async fn finish(&self) {
        tokio::join!(
            Self::finish_covered(&self.covered),
            stays_taken_back_when_its_set_is_deleted(&self.aborted),
            Self::finish_prepared(&self.prepared),
        );
    }

    async fn finish_covered(lab: &Lab) {
        lab.amend(json!({"drain": {"seconds": 1}})).await;
        lab.finishes_in_place_on("v2", 1).await.assert_restarts("app", 1);
        let history = lab.history_with_stand_ins().await;
        assert_eq!(history.most_down(), 0, "{}", history.timeline());
    }

    async fn finish_prepared(lab: &Lab) {
        let assert_seen = async |expected: &str| {
            for pod in lab.pods().await {
                assert_eq!(
                    lab.exec(pod.name(), "echo $DB_PASSWORD $LEVEL $(cat /data/made)").await,
                    expected
                );
            }
        };
        let init = json!({"name": "migrate", "image": publish(lab, "v2").await});
        lab.edit(json!({"template": {"spec": {"initContainers": [init]}}})).await;
        lab.finishes_in_place_on("v1", 1).await.assert_restarts("app", 1);
        assert_seen("hunter2 info of-init localhost:5000/app:v2").await;

        lab.edit_app(values("hunter2", "warn")).await;
        let pods = lab.finishes_on("v1").await;
        assert_seen("hunter2 warn of-init localhost:5000/app:v2").await;
        assert_eq!(lab.history().await.created().len(), 2);
        assert!(
            pods.iter().all(|pod| ["warn", "hunter2", "of-init"].iter().all(|it| !shows(pod, it)))
        );

        lab.forget().await;
        lab.edit_app(values("hunter2", "error")).await;
        lab.finishes_in_place_on("v1", 1).await.assert_restarts("app", 1);
        assert_seen("hunter2 error of-init localhost:5000/app:v2").await;
    }
}
