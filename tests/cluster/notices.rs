//! What a team learns without watching: notices, windows, the history and warnings.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Path, routing::post};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    faults::kill_leader,
    lab::{Kind::Deployment, Lab, SYSTEM, run},
};

cluster_tests![a_closed_window_holds_a_release_and_the_history_names_who_passed_it];

const OUTAGE: Duration = Duration::from_mins(1);

async fn a_closed_window_holds_a_release_and_the_history_names_who_passed_it() {
    let in_tokyo = |hours: i64| {
        (Timestamp::now() + SignedDuration::from_hours(9 + hours)).strftime("%H:00").to_string()
    };
    let window = json!({"start": in_tokyo(3), "end": in_tokyo(5), "timeZone": "Asia/Tokyo"});
    let lab = Lab::start(
        Deployment,
        json!({"windows": [window], "updateStrategy": {"maxUnavailable": 1}}),
    )
    .await;
    lab.set_image("v2").await;
    lab.says("Held", "the next window opens at").await;
    let status = lab.pitstop("status web").await.stdout;
    assert!(
        status.contains("Held, waiting for a window") && status.contains("revision 1 (app:v1)"),
        "{status}"
    );
    lab.kubectl("delete upgradepolicy web --dry-run=server")
        .await
        .assert_warns("Deployment \"web\" has a held or failed release");
    let foreseen =
        run(env!("CARGO_BIN_EXE_pitstop"), &format!("hand-back --dry-run -n {SYSTEM}"), "")
            .await
            .stdout;
    assert!(
        foreseen.contains(&format!("release of Deployment {}/web", lab.namespace)),
        "{foreseen}"
    );

    lab.pitstop("promote web --full").await;
    lab.finishes_in_place_on("v2", 1).await;
    let user = lab.kubectl("auth whoami -o jsonpath={.status.userInfo.username}").await.stdout;
    let history = lab.pitstop("history web").await.stdout;
    for text in [&format!("promoted by {user} at"), "changed spec.containers[app].image", "\n  2 "]
    {
        assert!(history.contains(text), "{history}");
    }
}

pub async fn on_host_notices_outlast_a_killed_leader_and_a_receiver_that_is_down() {
    let policy = json!({
        "updateStrategy": {"maxUnavailable": 1}, "steps": [{"upgrade": 1, "approval": true}], "onFailure": "Rollback",
        "notify": [{"receiver": "chat"}, {"receiver": "events", "events": ["AwaitingApproval", "RolledBack", "Complete"]}],
    });
    let lab = Lab::start(Deployment, policy).await;
    lab.set_image("v2").await;
    lab.says("Held", "approval").await;
    println!("{}", lab.pitstop("status web").await.stdout);
    tokio::join!(tokio::time::sleep(OUTAGE), async {
        kill_leader(&lab).await;
        lab.pitstop("promote web").await;
        lab.finishes_in_place_on("v2", 1).await;
        lab.phase("Complete").await;
        lab.set_image("crash").await;
        lab.says("Blocked", "was taken back").await;
    });

    let received = Arc::new(Mutex::new(Vec::<(String, Value)>::new()));
    let all = received.clone();
    let take = move |Path(receiver): Path<String>, body: String| async move {
        all.lock().push((receiver, body.parse().unwrap()))
    };
    let listener = tokio::net::TcpListener::bind("10.96.0.1:9092").await.unwrap();
    tokio::spawn(
        axum::serve(listener, Router::new().route("/{receiver}", post(take))).into_future(),
    );
    let is_empty = async || {
        lab.list("pitstop.dev/v1alpha1", "UpgradeLedger").await[0]["spec"]["notices"]["due"][0]
            .is_null()
    };
    lab.until("every notice to be taken", is_empty).await;

    let field = |receiver: &str, key: &str| {
        Vec::from_iter(
            received
                .lock()
                .iter()
                .filter(|it| it.0 == receiver)
                .map(|it| it.1[key].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(
        field("events", "type"),
        ["AwaitingApproval", "Complete", "RolledBack"]
            .map(|it| format!("dev.pitstop.release.{it}"))
    );
    let chat = field("chat", "text").join("\n\n");
    for text in ["` waits for approval", "pitstop promote deployment/web", "has been rolled back"] {
        assert_eq!(chat.matches(text).count(), 1, "{chat}");
    }
    let (status, history) =
        (lab.pitstop("status web").await.stdout, lab.pitstop("history web").await.stdout);
    println!("{chat}\n{status}\n{history}");
    assert!(status.contains(" back, 0 down") && status.contains("revision 2 (app:v2)"), "{status}");
}
