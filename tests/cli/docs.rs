//! What the docs show has to work.

use std::{path::Path, process::Command};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{
    pages::{blocks, manifests, pages},
    pitstop, run_command,
};

#[test]
fn every_manifest_passes_validate() {
    let all = manifests();
    assert!(all.len() > 40, "only {} were found", all.len());
    for (path, manifest) in all {
        // Argo CD's ConfigMap is not Pitstop's to judge.
        if manifest.contains("pitstop.dev/v1alpha1") {
            let run = pitstop("validate -f -", &manifest);
            assert!(
                run.code == 0 && run.stdout.contains("allowed"),
                "{path:?}: {manifest}\n{run:#?}"
            );
        }
    }
}

/// The arguments of each `pitstop` in a line of shell.
fn commands(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let parts = words.split(|it| ["|", "&&", "||"].contains(&&**it));
    parts.filter_map(|it| it.strip_prefix(&["pitstop".into()])).map(<[_]>::to_vec).collect()
}

/// With no cluster and no files, a command that has been parsed can only fail in another way.
fn parse_error(arguments: &[String]) -> Option<String> {
    let (folder, mut command) =
        (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_pitstop")));
    let arguments = arguments.iter().map(|it| it.replace("[NAME]", "web").replace("NAME", "web"));
    let run = run_command(command.args(arguments).current_dir(&folder), "");
    run.stderr.contains("For more information, try '--help'").then_some(run.stderr)
}

#[test]
fn every_command_is_parsed() {
    assert!(parse_error(&commands("ls | pitstop status --wach")[0]).is_some());
    let mut count = 0;
    for (path, page) in pages() {
        let in_blocks = blocks(&page).into_iter().flat_map(|(language, text)| {
            let lines = text
                .lines()
                .filter_map(|it| it.strip_prefix("$ ").or((language == "sh").then_some(it)));
            Vec::from_iter(lines.map(|it| (it.to_owned(), true)))
        });
        // The changelog also names what is gone.
        let in_sentences = Parser::new(&page).filter_map(|event| match event {
            Event::Code(code) if code.contains(' ') && path != Path::new("CHANGELOG.md") => {
                Some((code.to_string(), false))
            }
            _ => None,
        });
        for (line, is_whole) in in_blocks.chain(in_sentences) {
            for arguments in commands(&line) {
                let error = parse_error(&arguments)
                    .filter(|it| is_whole || !it.contains("required arguments were not provided"));
                assert_eq!(error, None, "{path:?}: {line}");
                count += 1;
            }
        }
    }
    assert!(count > 60, "only {count} were found");
}

/// As GitHub makes them from the headings.
fn anchors(page: &str) -> Vec<String> {
    let (mut all, mut heading) = (Vec::new(), None);
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
            Event::Text(text) | Event::Code(text) => heading.iter_mut().for_each(|it| *it += &text),
            Event::End(TagEnd::Heading(_)) => all.extend(heading.take()),
            _ => {}
        }
    }
    let is_dropped = |it: char| !it.is_alphanumeric() && !"-_ ".contains(it);
    all.iter().map(|it| it.to_lowercase().replace(is_dropped, "").replace(' ', "-")).collect()
}

#[test]
fn no_link_is_dead() {
    let (mut dead, mut count) = (Vec::new(), 0);
    for (path, page) in pages() {
        for event in Parser::new_ext(&page, Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor =
                || anchors(&std::fs::read_to_string(&target).unwrap()).contains(&anchor.into());
            let is_there = target.exists() && (anchor.is_empty() || has_anchor());
            if !is_there && !dest_url.starts_with("https://") {
                dead.push(format!("{}: {dest_url}", path.display()));
            }
            count += 1;
        }
    }
    assert!(dead.is_empty() && count > 100, "of {count}: {dead:#?}");
}
