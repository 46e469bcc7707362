//! What a receiver is sent.

use serde_json::{Value, json};

use crate::api::{Event, Notice};

/// A notice, with the workload or SidecarUpgrade that it is about.
#[derive(Clone)]
pub struct Addressed {
    pub kind: String,
    /// Empty for a SidecarUpgrade.
    pub namespace: String,
    pub name: String,
    pub notice: Notice,
}

impl Addressed {
    fn subject(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }

    fn next_command(&self) -> String {
        let command = match self.notice.event {
            Event::Started => "status --watch",
            Event::AwaitingApproval => "promote",
            Event::Blocked => "status",
            Event::RolledBack | Event::Complete => "history",
        };
        let namespace = if self.namespace.is_empty() {
            String::new()
        } else {
            format!(" -n {}", self.namespace)
        };
        format!("pitstop {command} {}{namespace}", self.subject())
    }

    pub fn cloud_event(&self) -> Value {
        let Self { kind, namespace, name, notice } = self;
        let Notice { id, event, at, revision, images, cause, .. } = notice;
        json!({
            "specversion": "1.0", "id": id, "source": "pitstop.dev", "type": format!("dev.pitstop.release.{event:?}"),
            "subject": self.subject(), "time": at, "datacontenttype": "application/json",
            "data": {
                "kind": kind, "namespace": namespace, "name": name, "revision": revision, "images": images,
                "cause": cause, "command": self.next_command(),
            },
        })
    }

    fn paragraph(&self) -> String {
        let Notice { id, event, images, cause, .. } = &self.notice;
        let what = match event {
            Event::Started => "has started a release",
            Event::AwaitingApproval => "waits for approval",
            Event::Blocked => "is blocked",
            Event::RolledBack => "has been rolled back",
            Event::Complete => "has completed a release",
        };
        let whose = code(format!("{}/{}", self.namespace, self.name).trim_start_matches('/'));
        let images = code(&Vec::from_iter(images.values().map(String::as_str)).join(" "));
        let (cause, next, id) = (code(cause), code(&self.next_command()), code(id));
        format!(
            "{} {whose} {what}\nRelease: {images} ({id})\nCause: {cause}\nNext: {next}",
            self.kind
        )
    }
}

/// Mattermost finds no mention or link in code. Slack finds them between angle brackets, wherever those are.
fn code(text: &str) -> String {
    let plain = text.chars().map(|it| match it {
        '`' => '\'',
        '<' => '‹',
        '>' => '›',
        _ if it.is_control() => ' ',
        _ => it,
    });
    format!("`{}`", if text.is_empty() { "-".into() } else { String::from_iter(plain) })
}

pub fn slack_message(all: &[&Addressed]) -> Value {
    let text = Vec::from_iter(all.iter().map(|it| it.paragraph())).join("\n\n");
    json!({"text": text, "parse": "none", "unfurl_links": false})
}

#[test]
fn a_tenants_words_stay_text() {
    let notice = Notice {
        id: "web-1.Blocked.0".into(),
        receiver: "chat".into(),
        event: Event::Blocked,
        at: jiff::Timestamp::UNIX_EPOCH,
        revision: "web-1".into(),
        images: [("app".into(), "app:v2".into())].into(),
        cause: "x`\n\n@all <!channel> [a](https://b)".into(),
    };
    let addressed = Addressed {
        kind: "Deployment".into(),
        namespace: "shop".into(),
        name: "web".into(),
        notice,
    };
    let expected = "Deployment `shop/web` is blocked\nRelease: `app:v2` (`web-1.Blocked.0`)\n\
        Cause: `x'  @all ‹!channel› [a](https://b)`\nNext: `pitstop status deployment/web -n shop`";
    assert_eq!(slack_message(&[&addressed])["text"], expected);
    assert_eq!(addressed.cloud_event()["type"], "dev.pitstop.release.Blocked");
}
