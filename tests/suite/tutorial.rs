//! The tutorial's commands, run against the sandbox as they are written.

use std::time::{Duration, Instant};

use crate::demo::{Terminal, read_until};
use crate::harness::*;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// These change nothing, so they are repeated until the cluster has caught up, as a reader would repeat them.
const QUESTIONS: [&str; 6] =
    ["muster queue", "muster explain", "muster what-if", "muster history", "muster usage", "kubectl get"];

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether the output has these lines in their order. `...` stands for any text.
fn shows(output: &str, expected: &str) -> bool {
    let output = squeezed(output);
    let mut pieces = expected.lines().flat_map(|line| line.split("...")).map(squeezed);
    pieces.try_fold(&*output, |rest, piece| Some(rest.split_once(&piece)?.1)).is_some()
}

#[tokio::test]
async fn each_command_of_the_tutorial_prints_what_it_shows() {
    let footprint = Footprint::default();
    let mut sandbox = footprint.command(MUSTER).arg("sandbox").spawn().unwrap();
    let terminal = Terminal::set_up(&read_until(&mut sandbox, "Ctrl-C").await);
    let blocks = TUTORIAL.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 15, "{steps:?}");
    for step in steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let is_question = QUESTIONS.iter().any(|it| command.starts_with(it));
        let deadline = Instant::now() + Duration::from_secs(if is_question { 60 } else { 0 });
        loop {
            let output = terminal.output(command).await;
            let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
            if matches!(output.status.code(), Some(0 | 3)) && shows(&printed, expected) {
                break;
            }
            assert!(Instant::now() < deadline, "$ {command}\n{printed}\nThe tutorial shows:\n{expected}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
    Footprint::signal(&sandbox, libc::SIGINT);
    assert!(sandbox.wait().await.unwrap().success());
    footprint.vanishes().await;
}
